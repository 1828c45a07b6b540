"""An index of a run's cells. A cell is one test's result in one process; `key` is always a variant's key."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter
from statistics import median

from buildmatrix.results.records import Cell, CellStatus, Process

_FAILURES: dict[CellStatus, str] = {
    "incorrect": "wrong answer",
    "error": "raised an error",
    "crashed": "crashed",
    "oom": "out of memory",
    "timeout": "time limit",
}


def describe_problem(cell: Cell) -> str:
    """Return, in a few words, why a cell that is not ok has no result."""
    if cell.status == "skipped":
        return f"not measured: {cell.reason}"
    return f"{_FAILURES[cell.status]} ({cell.reason})" if cell.reason else _FAILURES[cell.status]


class CellIndex:
    """Finds a run's cells by variant, test and block."""

    def __init__(self, processes: Iterable[Process]) -> None:
        self._cells: dict[str, dict[str, dict[int, Cell]]] = defaultdict(dict)
        self._problems: dict[str, dict[str, Cell]] = defaultdict(dict)
        self._references: dict[str, set[str]] = defaultdict(set)
        self._typical: dict[tuple[str, str], dict[str, float | None]] = defaultdict(dict)
        for process in processes:
            self.add(process)

    def add(self, process: Process) -> None:
        """Add the cells of one more process."""
        cells = self._cells[process.variant]
        problems = self._problems[process.variant]
        for test, cell in process.cells.items():
            cells.setdefault(test, {})[process.block] = cell
            if cell.status != "ok":
                problems.setdefault(test, cell)
            if cell.reference:
                self._references[process.variant].add(test)
        self._typical.clear()

    def tests(self, key: str) -> list[str]:
        """Return the tests that have a cell, in the order in which they first ran."""
        return list(self._cells[key])

    def has_tests(self, key: str) -> bool:
        """Return whether the variant has any cell."""
        return bool(self._cells[key])

    def has_cell(self, key: str, test: str) -> bool:
        """Return whether the test has a cell, of any status."""
        return test in self._cells[key]

    def has_run(self, key: str, test: str) -> bool:
        """Return whether the test ran, and never failed or was skipped."""
        return test in self._cells[key] and test not in self._problems[key]

    def cells(self, key: str, test: str) -> list[Cell]:
        """Return the test's cells, one for each block that it ran in."""
        return list(self._cells[key].get(test, {}).values())

    def problem(self, key: str, test: str) -> Cell | None:
        """Return the test's first cell that is not ok, if it has one."""
        return self._problems[key].get(test)

    def problems(self, key: str) -> dict[str, Cell]:
        """Return the first cell that is not ok of each test that has one."""
        return self._problems[key]

    def is_reference(self, key: str, test: str) -> bool:
        """Return whether the test times plain PyTorch, for others to be held against."""
        return test in self._references[key]

    def values(self, key: str, test: str, metric: str) -> list[float]:
        """Return the metric's value in each block. A test with a problem in any block has no values."""
        if not self.has_run(key, test):
            return []
        return [value for value in map(attrgetter(metric), self._cells[key][test].values()) if value is not None]

    def typical(self, key: str, test: str, metric: str) -> float | None:
        """Return the median of the metric's values, or None if there are none."""
        known = self._typical[key, metric]
        if test not in known:
            values = self.values(key, test, metric)
            known[test] = median(values) if values else None
        return known[test]

    def typical_beside(self, key: str, test: str, other: str) -> float | None:
        """Return the test's median time in the processes that timed the other test too."""
        blocks = self._cells[key][other]
        times = [cell.runtime for block, cell in self._cells[key][test].items() if block in blocks and cell.runtime]
        return median(times) if times else self.typical(key, test, "runtime")

    def in_same_blocks(self, base: str, head: str, test: str) -> list[tuple[Cell, Cell]]:
        """Return base's and head's cell of each block that has both."""
        old = self._cells[base].get(test, {})
        return [(old[block], cell) for block, cell in self._cells[head].get(test, {}).items() if block in old]
