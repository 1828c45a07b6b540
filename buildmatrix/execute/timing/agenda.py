"""Decides what to measure next, from a run's records alone. It starts no process and reads no clock."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from buildmatrix.execute.timing.driver import WHOLE_SUITE
from buildmatrix.judge.timings.open_tests import OpenTests
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Process

LEAST_BLOCKS = 5  # for what is not compared: references, and variants with no base
MOST_PROCESSES = 8  # alive at once; each holds torch and a GPU context


@dataclass(frozen=True)
class BlockPlan:
    """The variants of one block, and the tests that all of them run.

    They run the same tests, so that none meets a benchmark with a different heap or cache.
    """

    variants: list[str]
    tests: frozenset[str] | None  # None for all that the processes collect
    has_newcomer: bool  # one of the variants has had no process yet


class Agenda:
    """What these variants of a run still need. With `only`, a variant's first process runs just those tests."""

    def __init__(self, run: Run, variants: Iterable[str], time_budget: float, only: set[str] | None = None) -> None:
        self._run = run
        self._variants = list(variants)
        self._time_budget = time_budget
        self._first_tests = frozenset(only) if only else None
        self._seen = OpenTests(run)

    def add(self, process: Process) -> None:
        """Add a finished process to the run, and take it into account."""
        self._run.processes.append(process)
        self._seen.add(process)

    def next_round(self) -> list[BlockPlan]:
        """Return blocks that give a process to each variant that needs one, whatever the time budget."""
        started = {process.variant for process in self._run.processes}
        needs = {key: tests for key, tests in self._open_tests().items() if tests or key not in started}
        plans = []
        for group in _groups(list(needs), self._run.manifest.pairs):
            if started.issuperset(group):
                tests = frozenset(test for key in group for test in needs[key])
                plans.append(BlockPlan(group, tests, has_newcomer=False))
            else:
                plans.append(BlockPlan(group, self._first_tests, has_newcomer=True))
        return plans

    def may_start(self, plan: BlockPlan) -> bool:
        """Return whether the time budget allows a block. Every variant gets one process, whatever the budget."""
        seconds_by_block = {process.block: process.block_seconds for process in self._run.processes}
        return plan.has_newcomer or sum(seconds_by_block.values()) < self._time_budget

    def next_block_number(self) -> int:
        """Return the number of the next block. They count from 1, and go on counting in a resumed run."""
        return max((process.block for process in self._run.processes), default=0) + 1

    def tests_to_run(self, plan: BlockPlan, key: str, collected: list[str]) -> list[str]:
        """Return the collected tests that a variant runs in a block. One that it failed or skipped is not retried."""
        planned = [test for test in collected if plan.tests is None or test in plan.tests]
        return [test for test in planned if not self._seen.problem(key, test)]

    def _open_tests(self) -> dict[str, set[str]]:
        """Return the benchmarks that need another block, for each variant that can run the suite at all."""
        usable = [key for key in self._variants if not self._seen.problem(key, WHOLE_SUITE)]
        needs = {key: self._seldom_timed(key) for key in usable}
        for base, head in self._run.manifest.pairs:
            if base in needs and head in needs:
                undecided = self._seen.open_tests(base, head)
                needs[base] |= undecided
                needs[head] |= undecided
        return needs

    def _seldom_timed(self, key: str) -> set[str]:
        counts = {test: len(self._seen.values(key, test, "runtime")) for test in self._seen.tests(key)}
        return {test for test, blocks in counts.items() if 0 < blocks < LEAST_BLOCKS}


def _groups(variants: list[str], pairs: list[tuple[str, str]]) -> Iterator[list[str]]:
    """Split variants into blocks. The two sides of a pair share one, so a baseline may be in several."""
    together = [[base, head] for base, head in pairs if base in variants and head in variants]
    alone = [[key] for key in variants if not any(key in pair for pair in together)]
    group: list[str] = []
    for members in together + alone:
        if len({*group, *members}) > MOST_PROCESSES:
            yield group
            group = []
        group += [key for key in members if key not in group]
    if group:
        yield group
