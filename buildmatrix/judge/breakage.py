"""Finds what is broken in a variant of head that built, and was whole on the base.

Each of these can be a project's normal state, so it fails only the change that brings it in.
"""

from collections.abc import Iterator
from dataclasses import replace

from buildmatrix.judge.artifacts import match_artifacts
from buildmatrix.judge.outcomes import Outcome
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Build, Status

_REGISTERS_ITSELF = ("libc10.so", "libtorch.so", "libtorch_cpu.so")  # a library of torch operators exports nothing


def with_new_breakage(run: Run, base: Outcome, head: Outcome) -> Outcome:
    """Return head's outcome, as a failure if it has broken something that worked on the base."""
    old, new = base.good_build, head.good_build
    if not (old and new) or head.has_failed:
        return head
    found = [*_ignored_compiles(old, new), *_broken_artifacts(old, new), *_crashes_at_exit(run, base, head)]
    if not found:
        return head
    status, reason = found[0]
    return replace(head, status=status, reason=reason)


def _ignored_compiles(base: Build, head: Build) -> Iterator[tuple[Status, str]]:
    def compiled(build: Build) -> set[str]:
        return {source for command in build.commands if command.exit_code == 0 for source in command.sources}

    failed = {source for command in head.commands if command.exit_code for source in command.sources}
    for source in sorted((failed & compiled(base)) - compiled(head)):
        yield "failed", f"{source} no longer compiles, and the build goes on without it; see the log."


def _broken_artifacts(base: Build, head: Build) -> Iterator[tuple[Status, str]]:
    for name, old, new in match_artifacts(base.artifacts, head.artifacts):
        if not (old and new):
            continue
        lost = head.missing_libraries.get(new.name)
        if lost and base.missing_libraries.get(old.name) == []:
            yield "unloadable", f"{name} does not find {', '.join(lost)}; link it with an rpath from $ORIGIN."
        if old.exports and new.exports == 0 and not set(new.needs.libraries) & set(_REGISTERS_ITSELF):
            yield "unloadable", f"{name} no longer exports any function; check its visibility and its version script."


def _crashes_at_exit(run: Run, base: Outcome, head: Outcome) -> Iterator[tuple[Status, str]]:
    def endings(outcome: Outcome) -> list[bool]:
        seen = [process.exits_cleanly for process in run.processes if process.variant == outcome.entry.key]
        return [ending for ending in seen if ending is not None]

    before, after = endings(base), endings(head)
    if before and after and all(before) and not any(after):
        advice = "check static destructors, and what the suite checks as its session ends"
        yield "failed", f"The suite's process fails or crashes as it exits, which the base's does not; {advice}."
