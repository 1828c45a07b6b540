"""Decides what to measure next, from a run's records. It starts no process and reads no clock."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto

from buildmatrix.execute.timing.spending import Spending
from buildmatrix.judge.timings.identical import is_identical_pair
from buildmatrix.judge.timings.open_tests import OpenTest, OpenTests
from buildmatrix.judge.variants.cells import WHOLE_SUITE
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Process

LEAST_BLOCKS = 5  # for what is not compared: references, and variants with no base
MOST_PROCESSES = 8  # alive at once; each holds torch and a GPU context
OVERTIME_BLOCKS = 8  # for each comparison that reads over its budget when time runs out
FAR_OVER_BUDGET = 1.2  # a factor; what reads this far over gets its overtime however long the blocks take
MAKE_UP_BLOCKS = 2  # for a test that a variant was meant to run, and that has no cell

Pair = tuple[str, str]  # the keys of base and head
# The tests that are wanted of some variants in one block: the two of a pair, or one alone.
_Needs = dict[tuple[str, ...], set[str]]


class Grounds(Enum):
    """What entitles a block to run. Only BUDGET depends on time being left."""

    NEWCOMER = auto()  # one of its variants has had no process yet
    MAKE_UP = auto()  # a test has no cell
    BUDGET = auto()
    FAIR_SHARE = auto()  # slow tests used up the budget before the quick ones had their half
    OVERTIME = auto()


@dataclass(frozen=True)
class BlockPlan:
    """The variants of one block, and the tests that all of them run.

    They run the same tests, so that none meets a benchmark with a different heap or cache.
    """

    variants: list[str]
    tests: frozenset[str] | None  # None for all that the processes collect
    grounds: Grounds


class Agenda:
    """What these variants of a run still need. With `only`, a variant's first process runs just those tests."""

    def __init__(self, run: Run, variants: Iterable[str], time_budget: float, only: set[str] | None = None) -> None:
        self._run = run
        self._variants = list(variants)
        self._first_tests = frozenset(only) if only else None
        self._seen = OpenTests(run)
        self._spending = Spending(run.processes, time_budget)
        self._identical = {pair for pair in run.manifest.pairs if is_identical_pair(run, *pair)}
        self._made_up: Counter[str] = Counter()  # rounds, by variant

    def add(self, process: Process) -> None:
        """Add a finished process to the run, and take it into account."""
        self._run.processes.append(process)
        self._seen.add(process)
        self._spending.add(process)

    def next_round(self) -> list[BlockPlan]:
        """Return the blocks to run next, or none when all is decided or no more time is due."""
        if plans := self._for_newcomers() or self._for_missing_cells():
            return plans
        undecided = self._undecided()
        needs = self._needs(undecided)
        if self._spending.has_time_left:
            return _plans(self._shared_fairly(needs), Grounds.BUDGET)
        quick = _tests_of(needs) - self._spending.slow_among(_tests_of(needs))
        if quick and self._spending.is_owed_time(quick):
            return _plans({members: tests & quick for members, tests in needs.items()}, Grounds.FAIR_SHARE)
        return _plans(self._suspects(undecided), Grounds.OVERTIME)

    def may_start(self, plan: BlockPlan) -> bool:
        """Return whether a block of the present round may still run."""
        return plan.grounds is not Grounds.BUDGET or self._spending.has_time_left

    def has_open_tests(self) -> bool:
        """Return whether more time would be put to use."""
        return bool(_tests_of(self._needs(self._undecided())))

    def has_started(self, key: str) -> bool:
        """Return whether the variant has had a process."""
        return any(process.variant == key for process in self._run.processes)

    def next_block_number(self) -> int:
        """Return the number of the next block. They count from 1, and go on counting in a resumed run."""
        return max((process.block for process in self._run.processes), default=0) + 1

    def tests_to_run(self, plan: BlockPlan, key: str, collected: list[str]) -> list[str]:
        """Return the collected tests that a variant runs in a block, without those that it has failed for good."""
        planned = [test for test in collected if plan.tests is None or test in plan.tests]
        return [test for test in planned if self._seen.may_run(key, test)]

    def _for_newcomers(self) -> list[BlockPlan]:
        """Return blocks that give each variant its first process, beside the other side of its pairs."""
        newcomers = [key for key in self._usable() if not self.has_started(key)]
        members = [pair for pair in self._pairs() if pair[0] in newcomers or pair[1] in newcomers]
        groups = _groups([*members, *[(key,) for key in newcomers]])
        return [BlockPlan(_variants_of(group), self._first_tests, Grounds.NEWCOMER) for group in groups]

    def _for_missing_cells(self) -> list[BlockPlan]:
        """Return blocks for the tests that a variant was meant to run and never did, and count them as tried."""
        missing: dict[str, set[str]] = defaultdict(set)
        for process in self._run.processes:
            key = process.variant
            missing[key].update(test for test in process.collected if not self._seen.has_cell(key, test))
        keys = [key for key in self._usable() if missing[key] and self._made_up[key] < MAKE_UP_BLOCKS]
        self._made_up.update(keys)
        needs: _Needs = {pair: {test for key in pair if key in keys for test in missing[key]} for pair in self._pairs()}
        needs.update({(key,): missing[key] for key in keys})
        return _plans(needs, Grounds.MAKE_UP)

    def _usable(self) -> list[str]:
        """Return the variants that can run the suite at all."""
        return [key for key in self._variants if self._can_start_the_suite(key)]

    def _can_start_the_suite(self, key: str) -> bool:
        failures = [cell.status for cell in self._seen.cells(key, WHOLE_SUITE) if cell.status != "ok"]
        if not failures:
            return True
        once_could = self._seen.tests(key)[0] != WHOLE_SUITE
        return once_could and self._seen.may_retry(key, failures)

    def _pairs(self) -> list[Pair]:
        usable = set(self._usable())
        return [pair for pair in self._run.manifest.pairs if set(pair) <= usable and pair not in self._identical]

    def _undecided(self) -> dict[Pair, list[OpenTest]]:
        return {pair: self._seen.undecided(*pair) for pair in self._pairs()}

    def _needs(self, undecided: dict[Pair, list[OpenTest]]) -> _Needs:
        """Return the benchmarks that need another block: the undecided, and the seldom timed that get no verdict."""
        needs: _Needs = {pair: {test.name for test in tests} for pair, tests in undecided.items()}
        for key in self._usable():
            pairs = [pair for pair in undecided if key in pair]
            needs[key,] = {
                test
                for test in self._seen.tests(key)
                if self._is_seldom_timed(key, test) and not any(self._seen.is_compared(*pair, test) for pair in pairs)
            }
        return needs

    def _is_seldom_timed(self, key: str, test: str) -> bool:
        cells = self._seen.cells(key, test)
        return len(cells) < LEAST_BLOCKS and all(cell.runtime is not None for cell in cells)

    def _shared_fairly(self, needs: _Needs) -> _Needs:
        """Return the needs without the slow tests, for as long as those are ahead of the rest in time taken."""
        slow = self._spending.slow_among(_tests_of(needs))
        if not self._spending.have_had_their_half(slow):
            return needs
        return {members: tests - slow for members, tests in needs.items()}

    def _suspects(self, undecided: dict[Pair, list[OpenTest]]) -> _Needs:
        """Return the benchmarks that read over their budget, and have overtime left."""
        late_blocks = self._spending.late_blocks
        # In a matrix, which fails nothing, a small change is not worth running late for.
        is_any_excess_enough = self._run.manifest.kind == "gate" and self._spending.has_overtime_left
        least_excess = 1.0 if is_any_excess_enough else FAR_OVER_BUDGET
        late: dict[str, list[Process]] = defaultdict(list)
        for process in self._run.processes:
            if process.block in late_blocks:
                late[process.variant].append(process)
        suspects: _Needs = {}
        for (base, head), tests in undecided.items():
            over = {test.name for test in tests if test.excess and test.excess >= least_excess}
            suspects[base, head] = {test for test in over if _tries(late[head], test) < OVERTIME_BLOCKS}
        return suspects


def _tries(processes: list[Process], test: str) -> int:
    """Return how many processes ran a test, or timed nothing, as one does that no longer collects what it is asked."""
    return sum(1 for each in processes if test in each.cells or not any(cell.runtime for cell in each.cells.values()))


def _tests_of(needs: _Needs) -> set[str]:
    return {test for tests in needs.values() for test in tests}


def _plans(needs: _Needs, grounds: Grounds) -> list[BlockPlan]:
    """Return blocks that meet the needs. Variants of which nothing is wanted are left out."""
    plans = []
    for group in _groups([members for members, tests in needs.items() if tests]):
        tests = frozenset(test for members in group for test in needs[members])
        plans.append(BlockPlan(_variants_of(group), tests, grounds))
    return plans


def _groups(wanted: list[tuple[str, ...]]) -> list[list[tuple[str, ...]]]:
    """Pack pairs and lone variants into blocks. A pair shares one, so a baseline may be in several."""
    groups: list[list[tuple[str, ...]]] = []
    for members in wanted:
        holder = next((group for group in groups if set(members) <= set(_variants_of(group))), None)
        if holder is not None:
            holder.append(members)
        elif groups and len(_variants_of([*groups[-1], members])) <= MOST_PROCESSES:
            groups[-1].append(members)
        else:
            groups.append([members])
    return groups


def _variants_of(group: list[tuple[str, ...]]) -> list[str]:
    return list(dict.fromkeys(key for members in group for key in members))
