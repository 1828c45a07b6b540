"""The hazards that show in what a file imports and exports."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from buildmatrix.binary.facts import Binary, Symbols
from buildmatrix.binary.names import stable_name
from buildmatrix.binary.torch_fit import missing_stable_functions, required_torch
from buildmatrix.hazard_kinds import HazardKind
from buildmatrix.judge.flags import FlagChange
from buildmatrix.judge.hazards.hazard import Hazard

# Only a whole runtime has these. A sanitizer or an allocator stands in for a few others.
_OF_A_CXX_RUNTIME = ("__gxx_personality_v0", "_ZNSt6locale7classicEv", "_ZNSt3__16locale7classicEv")
_A_CXX_RUNTIME = re.compile(r"lib(stdc\+\+|c\+\+(abi)?|supc\+\+)[-.]")
_NO_API = re.compile(r"__device_stub__|^_(init|fini)$|^_ZGTt")  # the compiler's and the linker's own
_STARTS_THREADS = ("GOMP_parallel", "GOMP_teams", "__kmpc_fork_")
_PATCH_RELEASES = 10  # that a minor version of torch may have had


@dataclass(frozen=True)
class SymbolChange:
    """One file's symbols on both sides."""

    file: str
    old: Symbols
    new: Symbols
    elsewhere: set[str]  # what head's other files export
    flags: list[FlagChange]


def _lost_exports(change: SymbolChange) -> Hazard | None:
    """Fewer exports. A renamed one is not lost, and neither is one that another file has taken over."""
    kept = {*map(stable_name, [*change.new.exports, *change.new.weak_exports]), *change.elsewhere}
    old, new = ([name for name in side.exports if not _NO_API.search(name)] for side in (change.old, change.new))
    lost = [name for name in old if stable_name(name) not in kept]
    if not (lost and len(new) < len(old) and change.new.is_library) or _exports_a_runtime(change.old):
        return None
    return Hazard(HazardKind.LOST_EXPORTS, change.file, subjects=lost, before=f"{len(old):,}", after=f"{len(new):,}")


def _lost_openmp(change: SymbolChange) -> Hazard | None:
    """A file that starts no threads any more, or that runs fewer of its loops in parallel."""
    had, has = (
        any(name.startswith(_STARTS_THREADS) for name in [*side.imports, *side.versioned_imports])
        for side in (change.old, change.new)
    )
    before, after = change.old.parallel_regions, change.new.parallel_regions
    lost = sorted(Counter(before or []) - Counter(after or [])) if after is not None else []
    has_lost_its_flag = any("openmp" in each.flag and not each.is_gained for each in change.flags)
    has_lost_its_flag &= not any("openmp" in each.flag and each.is_gained for each in change.flags)
    if before is None or after is None:
        is_partly_lost = has_lost_its_flag
    else:
        still_there = {*change.new.exports, *change.new.weak_exports} - set(after)
        is_partly_lost = len(after) < len(before) and (has_lost_its_flag or not still_there.isdisjoint(lost))
    if had and (not has or is_partly_lost):
        return Hazard(HazardKind.OPENMP, change.file, subjects=list(filter(None, lost)), about="some" if has else "all")
    return None


_RULES: tuple[Callable[[SymbolChange], Hazard | None], ...] = (_lost_exports, _lost_openmp)


def symbol_changes(files: list[tuple[Binary | None, Binary]], flags: list[FlagChange]) -> Iterator[Hazard]:
    """Yield what each of head's files has lost against the base's."""
    exported = {stable_name(name) for _, file in files if file.symbols for name in file.symbols.exports}
    for old, new in files:
        if old and old.symbols and new.symbols and (old.symbols != new.symbols or len(files) == 1):
            change = SymbolChange(new.name, old.symbols, new.symbols, exported, flags)
            yield from filter(None, (rule(change) for rule in _RULES))


def lost_torches(files: list[tuple[Binary | None, Binary]]) -> Iterator[Hazard]:
    """Yield each file that has ceased to load on a version of torch that both sides were held against."""
    for old, new in files:
        good = [version for version, fit in old.torch.items() if not fit.missing] if old else []
        if versions := [version for version in good if version in new.torch and new.torch[version].missing]:
            subjects = list(dict.fromkeys(name for version in versions for name in new.torch[version].missing))
            yield Hazard(HazardKind.TORCH_VERSION, new.name, subjects=subjects, versions=versions)


def _exports_a_runtime(symbols: Symbols) -> bool:
    return symbols.is_library and not set(_OF_A_CXX_RUNTIME).isdisjoint([*symbols.exports, *symbols.weak_exports])


def symbol_hazards(artifact: Binary) -> Iterator[Hazard]:
    """Yield the hazards in the symbols of a library, or of a wheel's files."""
    for file in artifact.each_file:
        if (
            file.symbols
            and _exports_a_runtime(file.symbols)
            and not _A_CXX_RUNTIME.match(PurePosixPath(file.name).name)
        ):
            count = len(file.symbols.exports) + len(file.symbols.weak_exports)
            yield Hazard(HazardKind.CXX_RUNTIME, file.name, after=f"{count:,}")
        if (admitted := required_torch(artifact)) is not None:
            lacking = {
                version: symbols
                for version, symbols in _missing_by_version(file, artifact).items()
                if admitted.contains(version, prereleases=True) or _admits_a_build_of(admitted, version)
            }
            if versions := sorted(lacking, key=Version):
                subjects = list(dict.fromkeys(name for version in versions for name in lacking[version]))
                yield Hazard(
                    HazardKind.TORCH_VERSION, file.name, subjects=subjects, versions=versions, cause=f"torch{admitted}"
                )


def _admits_a_build_of(admitted: SpecifierSet, version: str) -> bool:
    """Return whether a requirement pins this version with a label, as in ==2.10.0+cu128."""
    return any(each.operator.startswith("==") and each.version.partition("+")[0] == version for each in admitted)


def _missing_by_version(file: Binary, artifact: Binary) -> dict[str, list[str]]:
    """Return the symbols that a file is known to lack, on each version that lacks any."""
    missing = {}
    admitted = required_torch(artifact) or SpecifierSet()
    for first, names in missing_stable_functions(file, artifact.each_file).items():
        # The oldest that is admitted stands for its minor version, since patch releases add no function.
        patches = [f"{first.rpartition('.')[0]}.{patch}" for patch in range(_PATCH_RELEASES)]
        missing[next(iter(admitted.filter(patches)), first)] = names
    # A library of CUDA's may come with another build of the same version.
    tried = {version: [name for name in fit.missing if ".so" not in name] for version, fit in file.torch.items()}
    return {version: names for version, names in (missing | tried).items() if names}
