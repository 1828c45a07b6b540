"""The hazards that head has and its base had not."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from buildmatrix.binary.alternatives import alternatives_in
from buildmatrix.binary.coverage import Running, gpus_to_watch, running_on
from buildmatrix.binary.facts import Binary, version_key
from buildmatrix.binary.nvidia.drivers import driver_for
from buildmatrix.hazard_kinds import NEEDING_SYMBOLS, HazardKind
from buildmatrix.judge.artifacts import match_artifacts
from buildmatrix.judge.flags import FlagChange
from buildmatrix.judge.hazards.hazard import NEW_FILE, Hazard
from buildmatrix.judge.hazards.kernels import harms_between
from buildmatrix.judge.hazards.lost_kernels import lost_kernel_hazards
from buildmatrix.judge.hazards.of_files import gathered, host_hazards
from buildmatrix.judge.hazards.symbols import symbol_changes
from buildmatrix.judge.hazards.wheels import out_of_reach
from buildmatrix.matrix.gpus import capability_of
from buildmatrix.results.records import Build

_COMES_WITH_LIBC = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|util|gcc_s)\.so")
_FEWEST_STRAY_EXPORTS = 2
_FEWEST_STRAY_EXPORTS_IF_STRIPPED = 10
_MORE_THAN_A_COMPILER_ADDS = 100
_FLAGS_THAT_CAUSE = {
    HazardKind.DEVICE_DEBUG: r"^-G$|device-debug",
    HazardKind.LINE_INFO: r"lineinfo|line-info",
    HazardKind.FLUSH_TO_ZERO: r"-ffast-math|-Ofast|unsafe-math|daz-ftz",
    HazardKind.EXEC_STACK: r"execstack",
    HazardKind.RPATH: r"rpath",
    HazardKind.MISSING_LIBRARY: r"rpath",
    HazardKind.EXPORTED_SYMBOLS: r"visibility|version-script|exclude-libs",
    HazardKind.DRIVER: r"compress",
    HazardKind.PLATFORM_TAG: r"Py_LIMITED_API|page-size",
    HazardKind.TORCH_VERSION: r"TORCH_TARGET_VERSION|TORCH_STABLE_ONLY|GLIBCXX_USE_CXX11_ABI",
    HazardKind.CXX_RUNTIME: r"static|libstdc\+\+|exclude-libs|version-script",
    HazardKind.LOST_EXPORTS: r"visibility|version-script|exclude-libs|whole-archive",
    HazardKind.OPENMP: r"openmp",
    HazardKind.ASSERTS: r"NDEBUG",
    HazardKind.FAST_MATH: r"use_fast_math|-ftz|prec-(div|sqrt)",
}

FilePair = tuple[Binary | None, Binary]


def can_show_hazards(build: Build) -> bool:
    """Return whether a build's record has what hazards are read from. Those of the first release have not."""
    return all(file.traits for file in build.artifacts if file.processors or file.targets)


def has_symbols(build: Build) -> bool:
    """Return whether a build's record has its files' symbols. Those of earlier releases have not."""
    return all(file.symbols for file in build.binary.each_file if file.exports is not None)


def new_hazards(base: Build, head: Build, gpus: list[str], flags: list[FlagChange]) -> list[Hazard]:
    """Return the hazards that head brings, each with the changes of flags that may have caused it."""
    if not (can_show_hazards(base) and can_show_hazards(head)):
        return []
    files = paired_files(base.binary.each_file, head.binary.each_file)
    found = [
        *_on_the_host(base, head, files),
        *_new_libraries(base, head, files),
        *_stray_exports(files, flags, base, head),
    ]
    found += [*lost_kernel_hazards(base, head, files), *symbol_changes(files, flags)]
    if not has_symbols(base):  # so it cannot be said what is new
        found = [h for h in found if h.kind not in NEEDING_SYMBOLS and h.about in ("", "versions")]
    # A runtime that is linked in brings thousands of exports with it.
    with_a_runtime = {hazard.file for hazard in found if hazard.kind is HazardKind.CXX_RUNTIME}
    found = [h for h in found if not (h.kind is HazardKind.EXPORTED_SYMBOLS and h.file in with_a_runtime)]
    told = {hazard.file for hazard in found if hazard.kind is HazardKind.MISSING_LIBRARY}
    found += [hazard for hazard in _newly_out_of_reach(base, head, files) if hazard.file not in told]
    for gpu in gpus or gpus_to_watch([base.binary, head.binary]):
        found += _on_a_gpu(base.binary, head.binary, gpu)
    for hazard in found:
        hazard.flags = [(change.flag, change.is_gained) for change in flags if _may_cause(change, hazard)]
    return found


def paired_files(base: list[Binary], head: list[Binary]) -> list[FilePair]:
    """Return each of head's files, after the base's that it stands for. Two lone files pair whatever their names."""
    if len(base) == len(head) == 1:
        return [(base[0], head[0])]
    return [(match.base, match.head) for match in match_artifacts(base, head) if match.head]


def what_runs(
    base: Binary, head: Binary, gpu: str
) -> Iterator[tuple[FilePair, dict[str, Running], dict[str, Running]]]:
    """Yield each file of head's that has kernels, with what a GPU ran of it on the base and what it runs now."""
    old_files = [file for group in alternatives_in(base) for file in group]
    groups = alternatives_in(head)
    one_of_several = {file.name for group in groups if len(group) > 1 for file in group}
    old = {file.name: running_on(file, gpu) for file in old_files}
    anywhere = {name: code for running in old.values() for name, code in running.items()}
    for partner, file in paired_files(old_files, [file for group in groups for file in group]):
        before, now = old[partner.name] if partner else {}, running_on(file, gpu)
        if file.name not in one_of_several:  # its kernels may have moved here from another file
            before = {name: anywhere[name] for name in now.keys() & anywhere.keys()} | before
        is_new_code = partner is None and file.name not in one_of_several
        if before or is_new_code:
            yield (partner, file), before, now


def _on_a_gpu(base: Binary, head: Binary, gpu: str) -> Iterator[Hazard]:
    for (partner, file), before, now in what_runs(base, head, gpu):
        yield from gathered(harms_between(before, now, capability_of(gpu)), file.name, gpu)
        needed, needs = partner and driver_for(partner, gpu), driver_for(file, gpu)
        if needed and needs and needs.rank > needed.rank:
            yield Hazard(HazardKind.DRIVER, file.name, gpu, before=str(needed), after=str(needs), cause=needs.cause)


def _on_the_host(base: Build, head: Build, files: list[FilePair]) -> Iterator[Hazard]:
    known = {(hazard.kind, hazard.file, hazard.about): hazard for hazard in host_hazards(base)}
    old_names = {file.name: partner.name for partner, file in files if partner}
    for hazard in host_hazards(head):
        old = known.get((hazard.kind, old_names.get(hazard.file, ""), hazard.about))
        if hazard.kind is HazardKind.NATIVE_CPU:
            old = next((each for each in known.values() if each.kind is hazard.kind), None)
        if hazard.kind is HazardKind.DUPLICATE_FILES:  # they need not hold code, and their names have versions
            had = [each for each in known.values() if each.kind is hazard.kind]
            old = next((each for each in had if _stem(each.file) == _stem(hazard.file)), None)
        if old is None or _has_grown(old, hazard):
            yield hazard


def _newly_out_of_reach(base: Build, head: Build, files: list[FilePair]) -> Iterator[Hazard]:
    """Yield each file that newly fails to find a library of its own wheel. A new file counts if another needs it."""
    old, new = (
        {file.name: out_of_reach(wheel, file) for wheel in build.artifacts for file in wheel.files}
        for build in (base, head)
    )
    needed = {name for file in head.binary.files for name in file.needs.libraries}
    for partner, file in files:
        used_to_load = old.get(partner.name) == [] if partner else PurePosixPath(file.name).name in needed
        if used_to_load and (lost := new.get(file.name)):
            yield Hazard(HazardKind.MISSING_LIBRARY, file.name, subjects=lost, before="found")


def _has_grown(old: Hazard, new: Hazard) -> bool:
    if new.kind is HazardKind.MISSING_LIBRARY:
        return bool(set(map(_stem, new.subjects)) - set(map(_stem, old.subjects)))
    if new.kind is HazardKind.TORCH_VERSION:
        return bool(set(new.versions) - set(old.versions))
    if new.kind is HazardKind.DUPLICATE_FILES:
        return len(new.subjects) > len(old.subjects)
    if new.about == "abi3":
        return bool(set(new.subjects) - set(old.subjects))
    if new.about == "versions":
        had, has = (dict(subject.split("_") for subject in hazard.subjects) for hazard in (old, new))
        return any(version_key(version) > version_key(had.get(family, "0")) for family, version in has.items())
    return False  # a search path names its build's folder, so two of them always differ


def _stem(library: str) -> str:
    return PurePosixPath(library).name.partition(".so")[0]


def _new_libraries(base: Build, head: Build, files: list[FilePair]) -> Iterator[Hazard]:
    own = {PurePosixPath(name).name for file in head.artifacts for name in (file.name, *file.packed_sizes)}
    for partner, file in files:
        had = (partner or base.binary).needs.libraries
        gained = [n for n in file.needs.libraries if n not in had and n not in own and not _COMES_WITH_LIBC.match(n)]
        if gained:
            yield Hazard(HazardKind.NEW_LIBRARY, file.name, subjects=gained, cause=None if partner else NEW_FILE)


def _stray_exports(files: list[FilePair], flags: list[FlagChange], base: Build, head: Build) -> Iterator[Hazard]:
    """Yield each file that exports what it used to keep to itself. New functions that it exports are no hazard."""
    # Compilers differ in which of their own helpers they export, which harms nobody.
    has_one_compiler = base.tools.get("compiler") == head.tools.get("compiler")
    has_lost_its_flag = any(change.flag.endswith("-fvisibility=hidden") and not change.is_gained for change in flags)
    for old, new in files:
        if not (old and old.traits and new.traits) or old.exports is None or new.exports is None:
            continue
        gained = new.exports - old.exports
        if old.traits.private_symbols and new.traits.private_symbols:
            given_up = old.traits.private_symbols - new.traits.private_symbols
            shows_it = gained >= max(_FEWEST_STRAY_EXPORTS, old.exports / 2) and 2 * given_up >= gained
        else:
            has_more_code = new.parts.get("host code", 0) > 1.5 * old.parts.get("host code", 0)
            shows_it = gained >= max(_FEWEST_STRAY_EXPORTS_IF_STRIPPED, old.exports) and not has_more_code
        shows_it &= has_one_compiler or gained >= _MORE_THAN_A_COMPILER_ADDS
        if shows_it or (has_lost_its_flag and gained > 0):
            yield Hazard(HazardKind.EXPORTED_SYMBOLS, new.name, before=f"{old.exports:,}", after=f"{new.exports:,}")


def _may_cause(change: FlagChange, hazard: Hazard) -> bool:
    if hazard.is_left_out:
        return hazard.cause in change.files and change.flag.startswith(("-D", "-U"))
    if hazard.harms and hazard.kind not in _FLAGS_THAT_CAUSE:
        return any(file.endswith(".cu") for file in change.files) and not change.flag.startswith(("-Xcompiler", "-W"))
    if hazard.kind is HazardKind.NEW_LIBRARY:
        return change.is_gained and change.flag in [f"-l{_stem(name).removeprefix('lib')}" for name in hazard.subjects]
    return hazard.kind in _FLAGS_THAT_CAUSE and bool(re.search(_FLAGS_THAT_CAUSE[hazard.kind], change.flag))
