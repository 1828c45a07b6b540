"""Adds up where a run's measuring time went, from its records, so that a resumed run finds the same sums."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median

from buildmatrix.results.records import Process

SLOW_FACTOR = 10  # a slow test takes this many times as long as the quickest that is open


class Spending:
    """The seconds that a run's blocks took, held against its time budget."""

    def __init__(self, processes: Iterable[Process], budget: float) -> None:
        self._budget = budget
        self._by_block: dict[int, float] = {}
        self._by_test: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))  # and then by block
        self._in_tests: dict[int, float] = defaultdict(float)  # by block
        for process in processes:
            self.add(process)

    def add(self, process: Process) -> None:
        """Count one more process."""
        self._by_block[process.block] = process.block_seconds
        for test, cell in process.cells.items():
            self._by_test[test][process.block] += cell.duration
            self._in_tests[process.block] += cell.duration

    @property
    def has_time_left(self) -> bool:
        """Return whether the budget allows another block."""
        return self._total < self._budget

    @property
    def late_blocks(self) -> set[int]:
        """Return the blocks that began after the budget was spent."""
        late = set()
        spent = 0.0
        for block in sorted(self._by_block):
            if spent >= self._budget:
                late.add(block)
            spent += self._by_block[block]
        return late

    @property
    def has_overtime_left(self) -> bool:
        """Return whether the late blocks have taken less than a second budget."""
        return sum(self._by_block[block] for block in self.late_blocks) < self._budget

    def slow_among(self, tests: set[str]) -> set[str]:
        """Return the tests that would hold the others up. One that costs less than starting a block holds up none."""
        costs = {test: median(self._by_test[test].values()) for test in tests if test in self._by_test}
        if not costs:
            return set()
        start_up = median(seconds - self._in_tests[block] for block, seconds in self._by_block.items())
        limit = max(start_up, SLOW_FACTOR * min(costs.values()))
        return {test for test, cost in costs.items() if cost > limit}

    def have_had_their_half(self, slow: set[str]) -> bool:
        """Return whether these tests have taken more than half of the time so far."""
        return self._spent_on(slow) > self._total / 2

    def is_owed_time(self, tests: set[str]) -> bool:
        """Return whether slower tests have left these less than half of the budget."""
        slower = self.slow_among(set(self._by_test)) - tests
        return bool(slower) and self._total - self._spent_on(slower) < self._budget / 2

    @property
    def _total(self) -> float:
        return sum(self._by_block.values())

    def _spent_on(self, tests: set[str]) -> float:
        return sum(sum(self._by_test[test].values()) for test in tests)
