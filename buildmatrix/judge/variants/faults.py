"""What is broken in a variant. It has a set of faults, so that one which the base has too cannot hide a new one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto

from buildmatrix.judge.artifacts import match_artifacts
from buildmatrix.judge.variants.cells import WHOLE_SUITE, CellIndex, describe_problem
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Build, Status

_REGISTERS_ITSELF = ("libc10.so", "libtorch.so", "libtorch_cpu.so")  # a library of torch operators exports nothing


class FaultKind(Enum):
    """The ways in which a variant can be broken."""

    NO_BUILD = auto()
    NO_SUITE = auto()  # not one test runs
    TEST_FILE = auto()  # it cannot be imported
    WRONG_ANSWER = auto()
    IGNORED_COMPILE = auto()
    LOST_LIBRARY = auto()
    NO_EXPORTS = auto()
    CRASH_AT_EXIT = auto()
    CRASH = auto()  # of a test that only fails on the base

    @property
    def leaves_nothing_to_judge(self) -> bool:
        """Return whether it fails a gate even where the base has it too."""
        return self in (FaultKind.NO_BUILD, FaultKind.NO_SUITE)


@dataclass(frozen=True)
class Fault:
    """One broken thing. Two faults are the same if their kinds and subjects are, whatever their words."""

    kind: FaultKind
    subject: str
    status: Status = field(compare=False)
    reason: str | None = field(compare=False)


def faults_of_the_suite(index: CellIndex, key: str) -> Iterator[Fault]:
    """Yield a variant's wrong answers, and then the files that it cannot import."""
    problems = index.problems(key)
    for test, cell in problems.items():
        if cell.status == "incorrect":
            yield Fault(FaultKind.WRONG_ANSWER, test, "incorrect", f"{test} gives a wrong answer: {cell.reason}")
    runs_a_test = any(map(index.is_test, index.tests(key)))
    for name, cell in problems.items():
        if not index.is_test(name) and cell.status != "skipped":
            kind = FaultKind.TEST_FILE if runs_a_test and name != WHOLE_SUITE else FaultKind.NO_SUITE
            yield Fault(kind, name, "failed", f"The suite cannot run ({name}): {describe_problem(cell)}")


def breakage(run: Run, keys: tuple[str, str], base: Build, head: Build) -> list[Fault]:
    """Return what head has broken that worked on the base. Each of these can be a project's normal state."""
    crashes = [*_crashes_of_failing_tests(run, *keys), *_crashes_at_exit(run, *keys)]
    return [*_ignored_compiles(base, head), *_broken_artifacts(base, head), *crashes]


def _ignored_compiles(base: Build, head: Build) -> Iterator[Fault]:
    def compiled(build: Build) -> set[str]:
        return {source for command in build.commands if command.exit_code == 0 for source in command.sources}

    failed = {source for command in head.commands if command.exit_code for source in command.sources}
    for source in sorted((failed & compiled(base)) - compiled(head)):
        reason = f"{source} no longer compiles, and the build goes on without it; see the log."
        yield Fault(FaultKind.IGNORED_COMPILE, source, "failed", reason)


def _broken_artifacts(base: Build, head: Build) -> Iterator[Fault]:
    for name, old, new in match_artifacts(base.artifacts, head.artifacts):
        if not (old and new):
            continue
        had_lost = base.missing_libraries.get(old.name)
        lost = [library for library in head.missing_libraries.get(new.name, []) if library not in (had_lost or [])]
        if lost and had_lost is not None:
            reason = f"{name} does not find {', '.join(lost)}; link it with an rpath from $ORIGIN."
            yield Fault(FaultKind.LOST_LIBRARY, name, "unloadable", reason)
        if old.exports and new.exports == 0 and not set(new.needs.libraries) & set(_REGISTERS_ITSELF):
            reason = f"{name} no longer exports any function; check its visibility and its version script."
            yield Fault(FaultKind.NO_EXPORTS, name, "unloadable", reason)


def _crashes_of_failing_tests(run: Run, base: str, head: str) -> Iterator[Fault]:
    """Yield the new crashes that no delta shows, since the base has no result to lose."""
    old, new = ([item for p in run.processes if p.variant == key for item in p.cells.items()] for key in (base, head))
    failing = {test for test, cell in old if cell.status in ("error", "incorrect")}
    failing -= {test for test, cell in old if cell.status == "crashed"}
    for test, cell in {test: cell for test, cell in new if cell.status == "crashed" and test in failing}.items():
        yield Fault(
            FaultKind.CRASH, test, "failed", f"{test} only fails on the base, and now {describe_problem(cell)}."
        )


def _crashes_at_exit(run: Run, base: str, head: str) -> Iterator[Fault]:
    def endings(key: str) -> list[bool]:
        seen = [process.exits_cleanly for process in run.processes if process.variant == key]
        return [ending for ending in seen if ending is not None]

    before, after = endings(base), endings(head)
    if before and after and all(before) and not any(after):
        advice = "check static destructors, and what the suite checks as its session ends"
        reason = f"The suite's process fails or crashes as it exits, which the base's does not; {advice}."
        yield Fault(FaultKind.CRASH_AT_EXIT, WHOLE_SUITE, "failed", reason)
