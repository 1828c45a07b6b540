"""All the hazards that built files have, with nothing to compare them with."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from buildmatrix.binary.alternatives import alternatives_in
from buildmatrix.binary.coverage import cover_of, gpus_to_watch, running_on
from buildmatrix.binary.facts import Binary
from buildmatrix.hazard_kinds import ALWAYS_FAILING, HazardKind
from buildmatrix.judge.hazards.hazard import Harm, Hazard
from buildmatrix.judge.hazards.kernels import harms_in
from buildmatrix.judge.hazards.symbols import symbol_hazards
from buildmatrix.judge.hazards.tags import broken_promises
from buildmatrix.judge.hazards.wheels import outside_paths, wheel_hazards
from buildmatrix.matrix.gpus import capability_of
from buildmatrix.results.records import Build
from buildmatrix.worker.compiler_command import in_effect, leaves, read, tool_of

_FOR_THIS_PROCESSOR = ("-march=native", "-mcpu=native")


def hazards_of(binary: Binary, gpus: list[str]) -> list[Hazard]:
    """Return every hazard of one file, the gravest first."""
    found = list(host_hazards(Build(variant="", status="ok", artifacts=[binary])))
    for file in (file for group in alternatives_in(binary) for file in group):
        for gpu in gpus or gpus_to_watch([binary]):
            harms = harms_in(running_on(file, gpu), capability_of(gpu), set(cover_of(file, gpu).hollow))
            found += gathered(harms, file.name, gpu)
    for hazard in found:
        hazard.fails = hazard.kind in ALWAYS_FAILING
    return sorted(found, key=lambda hazard: hazard.rank)


def gathered(harms: Iterable[tuple[HazardKind, Harm]], file: str, gpu: str) -> list[Hazard]:
    """Return one hazard for each kind among the harms of one file on one GPU."""
    by_kind = defaultdict(list)
    for kind, harm in harms:
        by_kind[kind].append(harm)
    return [Hazard(kind, file, gpu, sorted(each, key=lambda harm: -harm.gravity)) for kind, each in by_kind.items()]


def host_hazards(build: Build) -> Iterator[Hazard]:
    """Yield the hazards of a build that are the same on every GPU."""
    for artifact in build.artifacts:
        yield from wheel_hazards(artifact, build.found_only_here)
        yield from broken_promises(artifact)
        yield from symbol_hazards(artifact)
        for file in artifact.each_file:
            yield from _of_file(file)
    if sources := _built_for_this_processor(build):
        files = [file.name for file in build.binary.each_file if file.processors]
        name = files[0] if len(files) == 1 else next(iter(sources))
        yield Hazard(HazardKind.NATIVE_CPU, name, subjects=list(sources), cause=next(iter(sources.values())))


def _of_file(file: Binary) -> Iterator[Hazard]:
    if traits := file.traits:
        present = {
            HazardKind.DEVICE_DEBUG: traits.has_device_debug,
            HazardKind.LINE_INFO: traits.has_line_info,
            HazardKind.EXEC_STACK: traits.has_executable_stack,
            HazardKind.FLUSH_TO_ZERO: traits.flushes_to_zero,
        }
        yield from (Hazard(kind, file.name) for kind, is_present in present.items() if is_present)
    if paths := outside_paths(file):
        yield Hazard(HazardKind.RPATH, file.name, subjects=list(dict.fromkeys(paths)))


def _built_for_this_processor(build: Build) -> dict[str, str]:
    """Return the flag of each source file that was compiled for the build machine's own processor."""
    found: dict[str, str] = {}
    for command in build.commands:
        if command.exit_code == 0 and any("=native" in word for word in command.arguments):
            settings = in_effect(leaves(read(command.arguments, tool_of(command.role))))
            for flag in (setting.spelling for setting in settings if setting.spelling in _FOR_THIS_PROCESSOR):
                found |= dict.fromkeys(command.sources, flag)
    return found
