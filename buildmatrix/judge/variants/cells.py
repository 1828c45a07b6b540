"""An index of a run's cells. A cell is one test's result in one process; `key` is always a variant's key."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter
from statistics import median
from typing import Any, TypeVar

from buildmatrix.results.records import Cell, CellStatus, Process

T = TypeVar("T")

_MANY_BLOCKS = 50
WHOLE_SUITE = "."  # in place of a test's name, for a cell about the suite itself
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


def _lies_in(test: str, place: str) -> bool:
    """Return whether a test is part of a file, a folder or the whole suite."""
    return place == WHOLE_SUITE or test.startswith((f"{place}::", f"{place}/"))


def _agreed_parameters(cells: list[Cell]) -> str | None:
    digests = {cell.parameters for cell in cells if cell.parameters}
    return digests.pop() if len(digests) == 1 else None


class CellIndex:
    """Finds a run's cells by variant, test and block."""

    def __init__(self, processes: Iterable[Process]) -> None:
        self._cells: dict[str, dict[str, dict[int, Cell]]] = defaultdict(dict)
        self._problems: dict[str, dict[str, Cell]] = defaultdict(dict)
        self._references: dict[str, set[str]] = defaultdict(set)
        self._typical: dict[tuple[str, str], dict[str, float | None]] = defaultdict(dict)
        self._expected: dict[str, dict[str, None]] = defaultdict(dict)  # each is a set that keeps its order
        self._benchmarks: set[str] = set()
        self._is_plain: dict[str, bool] = {}
        self._summaries: dict[tuple[object, str, str], Any] = {}
        self._blocked_places: dict[str, dict[str, Cell]] = defaultdict(dict)  # the problems of files and folders
        for process in processes:
            self.add(process)

    def add(self, process: Process) -> None:
        """Add the cells of one more process."""
        cells = self._cells[process.variant]
        problems = self._problems[process.variant]
        for test, cell in process.cells.items():
            cells.setdefault(test, {})[process.block] = cell
            if cell.is_benchmark:
                self._benchmarks.add(test)
            if cell.status != "ok":
                problems.setdefault(test, cell)
                if not self.is_test(test):
                    self._blocked_places[process.variant].setdefault(test, cell)
            if cell.reference:
                self._references[process.variant].add(test)
        self.expect(process.variant, process.collected)
        self._typical.clear()
        self._is_plain.clear()
        self._summaries.clear()

    def is_test(self, name: str) -> bool:
        """Return whether a name is a test's, and not a file's or the suite's. A command's results may have any."""
        return "::" in name or name in self._benchmarks

    def expect(self, key: str, tests: Iterable[str]) -> None:
        """Note tests that the variant is known to have, with or without a cell."""
        self._expected[key].update(dict.fromkeys(tests))

    def expects(self, key: str, test: str) -> bool:
        """Return whether the variant is known to have the test, whether or not it has a cell."""
        return test in self._expected[key] or test in self._cells[key]

    def known_tests(self, base: str, head: str) -> list[str]:
        """Return the tests that either side has a cell for, or was meant to run."""
        return list(
            dict.fromkeys([*self._cells[base], *self._cells[head], *self._expected[base], *self._expected[head]])
        )

    def tests_to_compare(self, base: str, head: str) -> list[str]:
        """Return the tests of a suite that a pair must account for: all but references and harmless plain tests.

        A file that could not be imported stands for its tests, unless the other side names them.
        """
        known = self.known_tests(base, head)
        return [test for test in known if not self._needs_no_comparison(base, head, test, known)]

    def _needs_no_comparison(self, base: str, head: str, test: str, known: list[str]) -> bool:
        if not self.is_test(test):
            is_blocked_on_both = self.problem(base, test) and self.problem(head, test)
            return not is_blocked_on_both and any(self.is_test(other) and _lies_in(other, test) for other in known)
        if test in self._references[base] or test in self._references[head]:
            # A side that ran it without the mark times the project's own code.
            return not any(self.has_run(key, test) and not self.is_reference(key, test) for key in (base, head))
        if not self._times_nothing(test):
            return False
        problem = self.problem(head, test)
        if problem and problem.status == "skipped":
            return problem.skip == "expected failure" or not self.has_run(base, test)
        return self.has_run(head, test)

    def _times_nothing(self, test: str) -> bool:
        """Return whether the test is known to be no benchmark, from the cells of any variant."""
        if test not in self._is_plain:
            by_variant = [tests[test].values() for tests in self._cells.values() if test in tests]
            is_timed = any(cell.runtime is not None or cell.is_benchmark for cells in by_variant for cell in cells)
            self._is_plain[test] = not is_timed and any(
                cell.status == "ok" or cell.is_benchmark is False for cells in by_variant for cell in cells
            )
        return self._is_plain[test]

    def obstacle(self, key: str, test: str) -> Cell | None:
        """Return the test's own problem, or else that of its file or of the whole suite."""
        places = self._blocked_places[key].items()
        return self.problem(key, test) or next((cell for place, cell in places if _lies_in(test, place)), None)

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

    def summarised(self, key: str, test: str, summarise: Callable[[list[Cell]], T]) -> T:
        """Return what a function makes of the test's cells. It is kept for a baseline, about which every pair asks."""
        if len(self._cells[key].get(test, ())) < _MANY_BLOCKS:
            return summarise(self.cells(key, test))
        if (summarise, key, test) not in self._summaries:
            self._summaries[summarise, key, test] = summarise(self.cells(key, test))
        summary: T = self._summaries[summarise, key, test]
        return summary

    def problem(self, key: str, test: str) -> Cell | None:
        """Return the test's first cell that is not ok, if it has one."""
        return self._problems[key].get(test)

    def problems(self, key: str) -> dict[str, Cell]:
        """Return the first cell that is not ok of each test that has one."""
        return self._problems[key]

    def have_parameters_moved(self, base: str, head: str, test: str) -> bool:
        """Return whether a name such as test[cfg0] stands for unlike parameters, because their list has shifted."""
        old, new = self._parameters(base, test), self._parameters(head, test)
        if old is None or new is None or old == new:
            return False
        function = test.partition("[")[0]
        return self._has_parameters(head, function, old) or self._has_parameters(base, function, new)

    def _parameters(self, key: str, test: str) -> str | None:
        """Return the digest of a test's positional parameters, if the variant's processes agree on one."""
        return self.summarised(key, test, _agreed_parameters)

    def _has_parameters(self, key: str, function: str, digest: str) -> bool:
        tests = (test for test in self._cells[key] if test.startswith(f"{function}["))
        return any(self._parameters(key, test) == digest for test in tests)

    def is_reference(self, key: str, test: str) -> bool:
        """Return whether the test times plain PyTorch, for others to be held against."""
        return test in self._references[key]

    def values(self, key: str, test: str, metric: str) -> list[float]:
        """Return the metric's value in each block. A test with a problem in any block has no values."""
        if not self.has_run(key, test):
            return []
        return [value for value in map(attrgetter(metric), self._cells[key][test].values()) if value is not None]

    def readings(self, key: str, test: str, metric: str) -> list[float]:
        """Return the metric's value in each block in which the test went well, whatever it did in the others."""
        cells = [cell for cell in self.cells(key, test) if cell.status == "ok"]
        return [value for value in map(attrgetter(metric), cells) if value is not None]

    def typical_reading(self, key: str, test: str, metric: str) -> float | None:
        """Return the median of the metric's readings, or None if there are none."""
        if test not in self._problems[key]:
            return self.typical(key, test, metric)
        readings = self.readings(key, test, metric)
        return median(readings) if readings else None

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
