"""Reads back that a build holds device code for the asked targets, and that its own compilers made that code."""

import filecmp
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from buildmatrix.binary.facts import Binary
from buildmatrix.execute.building.advice import Adviser
from buildmatrix.execute.job import Job
from buildmatrix.matrix.archs import in_order
from buildmatrix.results.records import Build, Command
from buildmatrix.worker.building.wrappers.targets import is_special
from buildmatrix.worker.compiler_command import compiles_device_code, read, target_options, targets_of, tool_of

_MOST_FLAGS_BLAMED = 4


@dataclass(frozen=True)
class DeviceCode:
    """What is known of a build's device code, besides its record."""

    folder: Path  # of its artifacts
    stubbed: dict[str, list[str]] = field(default_factory=dict)  # in a probe: what each file would have held
    ran_device_compiler: bool = False

    def targets_in(self, files: list[Binary]) -> set[str]:
        """Return the targets of these files. A link by nvcc adds an empty image for its default, which is left out."""
        real = {target: code for file in files for target, code in file.targets.items() if code.kernels}
        stubbed = {target for file in files for target in self.stubbed.get(file.name, [])}
        if real or stubbed or self.stubbed:
            return set(real) | stubbed
        return {target for file in files for target in file.targets}


def target_mismatches(job: Job, build: Build, code: DeviceCode, adviser: Adviser) -> Iterator[str]:
    """Yield a sentence if the device code is not what was asked for. Doubts are added to the build's notes."""
    asked = {str(target) for target in job.variant.targets}
    found = code.targets_in(build.artifacts)
    if not found:
        if job.wants_device_code:
            yield no_device_code(job, adviser)
        return
    if not asked:
        return
    if origin := _foreign_origin(job, build, code):
        advice = adviser.to_compile_it_here()
        yield f"Asked for {_listed(asked)}, but no compiler of this build made {origin}; {advice}."
        return
    compiles = [command for command in build.commands if command.role == "nvcc" and command.sources]
    kept = set(filter(is_special, found - asked)) if job.spec.impose_archs else set()
    _note_replaced_targets(job, build, compiles, kept)
    standing_for = {target[:-1] for target in kept}
    if found - kept <= asked and all(target in found or target.rstrip("af") in standing_for for target in asked):
        return
    used = [targets_of(command.arguments) - kept for command in compiles]
    if asked < found and used and all(targets == asked for targets in used):
        build.notes.append(f"A prebuilt library in the link adds {_listed(found - asked - kept)}.")
        return
    cause = _cause(build, compiles, asked)
    yield f"Asked for {_listed(asked)} but found {_listed(found)}: {cause}; {adviser.to_get_the_targets()}."


def no_device_code(job: Job, adviser: Adviser) -> str:
    """Return the sentence for a build that has no device code."""
    asked = _listed({str(target) for target in job.variant.targets}) or "a CUDA build"
    return f"Asked for {asked}, but there is no device code; {adviser.to_get_device_code()}."


def stopped_for_its_targets(job: Job, build: Build, command: Command, adviser: Adviser) -> str:
    """Return the sentence for a build that was stopped at an nvcc command."""
    asked = {str(target) for target in job.variant.targets}
    own = ", ".join(sorted(targets_of(command.arguments)))
    found = f" but found {own}:" if own else ", but"
    return f"Asked for {_listed(asked)}{found} {_cause(build, [command], asked)}; {adviser.to_get_the_targets()}."


def _cause(build: Build, compiles: list[Command], asked: set[str]) -> str:
    used = [target_options(command.arguments) for command in compiles]
    blamed = dict.fromkeys(flag for flags in used for flag in flags if not targets_of([flag]) <= asked)
    if blamed:
        package = next(filter(None, map(build.packages_by_target.get, sorted(targets_of(list(blamed)) - asked))), None)
        who = f"find_package({package})" if package else "the project"
        return f"{who} passes {' '.join(list(blamed)[:_MOST_FLAGS_BLAMED])}"
    if used and not all(used):
        return "nvcc was given no targets, and used its default"
    return "the project chooses its own targets"


def _foreign_origin(job: Job, build: Build, code: DeviceCode) -> str | None:
    """Return the device code that the build downloaded or copied, in words, or None if there is none."""
    if not (code.ran_device_compiler or any(map(_made_device_code, build.commands))):
        return "its device code"
    for file in build.artifacts:
        if not file.kernels_by_targets:
            continue
        as_large = (item for item in job.source.files.items() if item[1].size == file.size and item[1].kind != "link")
        copies = (name for name, committed in as_large if filecmp.cmp(committed.path, code.folder / file.name, False))
        if name := next(copies, None):
            # A committed file may be made again, with the same bytes.
            outputs = [word for command in build.commands for word in command.arguments]
            if name != file.name or not (file.is_loose or any(map(name.endswith, outputs))):
                return f"{file.name}, which is a copy of {name}"
    return None


def _made_device_code(command: Command) -> bool:
    if command.exit_code:
        return False
    is_nvcc_half = any(".cudafe1." in source for source in command.sources)  # an unwrapped nvcc's call to the host's
    arguments = read(command.arguments, tool_of(command.role))
    return is_nvcc_half or compiles_device_code(arguments) or (command.role == "nvcc" and _takes_ptx(command))


def _takes_ptx(command: Command) -> bool:
    return any(word.endswith((".ptx", ".cuh")) for word in command.arguments)


def _note_replaced_targets(job: Job, build: Build, compiles: list[Command], kept: set[str]) -> None:
    own = sorted({target for command in compiles for target in command.replaced_targets})
    if own and job.spec.impose_archs:
        build.notes.append(
            f"project.impose_archs put the variant's targets in place of the project's {', '.join(own)}."
        )
    elif own:
        build.notes.append(f"The project chose {', '.join(own)} for the GPU that it saw, and got the variant's list.")
    if kept:
        build.notes.append(f"With project.impose_archs, files keep their special targets: {_listed(kept)}.")


def _listed(targets: set[str]) -> str:
    return ", ".join(in_order(targets))
