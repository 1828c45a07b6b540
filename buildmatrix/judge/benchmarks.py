"""Deltas of runtime, first-call time and memory. The scheduler asks the same code what is still open."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import median

from buildmatrix.judge.budgets import budget_for, threshold_for
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.sequential import decide, first_verdict
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Cell

METRICS = ("runtime", "first_call", "cpu_memory", "gpu_memory")
# Differences below these are the allocator's or the scheduler's doing.
FLOORS = {"runtime": 0.0, "first_call": 2e-3, "cpu_memory": 2 << 20, "gpu_memory": 1 << 16}
_FAILURES = {
    "incorrect": "wrong answer",
    "error": "raised an error",
    "crashed": "crashed",
    "oom": "out of memory",
    "timeout": "time limit",
}


def describe_problem(cell: Cell) -> str:
    if cell.status == "skipped":
        return f"not measured: {cell.reason}"
    return f"{_FAILURES[cell.status]} ({cell.reason})" if cell.reason else _FAILURES[cell.status]


def log_ratio(metric: str, base: float, head: float) -> float:
    floor = FLOORS[metric]
    return 0.0 if abs(head - base) <= floor else math.log(max(head, floor / 2, 1e-12) / max(base, floor / 2, 1e-12))


class Measurements:
    """A run's cells, by variant, test and block."""

    def __init__(self, run: Run) -> None:
        self._manifest = run.manifest
        self._ids = {entry.key: entry.id for entry in run.manifest.entries}
        self._cells: dict[str, dict[str, dict[int, Cell]]] = defaultdict(dict)
        for process in run.processes:
            for test, cell in process.cells.items():
                self._cells[process.variant].setdefault(test, {})[process.block] = cell
        self._comparisons = max(1, sum(1 for _ in self._gated_series()))

    def tests(self, key: str) -> list[str]:
        return list(self._cells[key])

    def cells(self, key: str, test: str) -> list[Cell]:
        return list(self._cells[key].get(test, {}).values())

    def problem(self, key: str, test: str) -> Cell | None:
        return next((cell for cell in self.cells(key, test) if cell.status != "ok"), None)

    def problems(self, key: str) -> dict[str, Cell]:
        return {test: cell for test in self.tests(key) if (cell := self.problem(key, test))}

    def is_reference(self, key: str, test: str) -> bool:
        return any(cell.reference for cell in self.cells(key, test))

    def values(self, key: str, test: str, metric: str) -> list[float]:
        cells = [] if self.problem(key, test) else self.cells(key, test)
        return [value for cell in cells if (value := getattr(cell, metric)) is not None]

    def typical(self, key: str, test: str, metric: str) -> float | None:
        values = self.values(key, test, metric)
        return median(values) if values else None

    def _log_ratios(self, base: str, head: str, test: str, metric: str) -> list[float]:
        old, new = self._cells[base].get(test, {}), self._cells[head].get(test, {})
        pairs = [(getattr(old[block], metric), getattr(new[block], metric)) for block in new if block in old]
        return [log_ratio(metric, a, b) for a, b in pairs if a is not None and b is not None]

    def _gated_series(self) -> Iterator[tuple[str, str, str]]:
        for base, head in self._manifest.pairs:
            for test in self.tests(head):
                for metric in METRICS:
                    is_gated = budget_for(self._manifest.budgets, metric, test, self._ids[head]) is not None
                    if is_gated and not self.is_reference(head, test) and self._log_ratios(base, head, test, metric):
                        yield head, test, metric

    def is_open(self, base: str, head: str, test: str) -> bool:
        """Whether another block could still settle something about this benchmark."""
        if self.problem(base, test) or self.problem(head, test) or self.is_reference(head, test):
            return False
        for metric in ("runtime", "cpu_memory", "gpu_memory"):
            if ratios := self._log_ratios(base, head, test, metric):
                arguments = self._manifest.budgets, metric, test, self._ids[head]
                matters = budget_for(*arguments) is not None or abs(median(ratios)) > threshold_for(*arguments)
                if matters and first_verdict(ratios, threshold_for(*arguments), self._comparisons)[0] == "inconclusive":
                    return True
        return False

    def deltas(self, base: str, head: str) -> Iterator[Delta]:
        for test in dict.fromkeys([*self.tests(base), *self.tests(head)]):
            if not (self.is_reference(base, test) or self.is_reference(head, test)):
                yield from self._test_deltas(base, head, test)

    def _test_deltas(self, base: str, head: str, test: str) -> Iterator[Delta]:
        variant = self._ids[head]
        old, new = self.typical(base, test, "runtime"), self.typical(head, test, "runtime")
        base_ran, head_ran = (bool(self.cells(k, test)) and not self.problem(k, test) for k in (base, head))
        if not (base_ran and head_ran):
            problem = self.problem(head, test) or self.problem(base, test)
            note = describe_problem(problem) if problem else None
            both_started = self.tests(base) and self.tests(head)
            verdict = "not_measured" if not both_started else "missing" if base_ran else "added" if head_ran else None
            if verdict == "missing":
                note = note or "no longer in the suite, or its file cannot be imported"
            yield Delta(variant, "runtime", test, old, new, verdict or "not_measured", note=note)
            return
        for metric in METRICS:
            old, new = self.typical(base, test, metric), self.typical(head, test, metric)
            if old is None or new is None:
                continue
            threshold = threshold_for(self._manifest.budgets, metric, test, variant)
            if ratios := self._log_ratios(base, head, test, metric):
                verdict, blocks, ratio, low, high = decide(ratios, threshold, self._comparisons)
                yield Delta(variant, metric, test, old, new, verdict, ratio, low, high, blocks)
            else:
                yield self._unpaired(Delta(variant, metric, test, old, new, "inconclusive"), base, head, threshold)

    def _unpaired(self, delta: Delta, base: str, head: str, threshold: float) -> Delta:
        """Two runs that never took turns. Drift cannot be ruled out, so only a clean separation counts."""
        old, new = self.values(base, delta.name, delta.metric), self.values(head, delta.name, delta.metric)
        least, most = log_ratio(delta.metric, max(old), min(new)), log_ratio(delta.metric, min(old), max(new))
        centre, margin = log_ratio(delta.metric, median(old), median(new)), math.log1p(threshold)
        delta.ratio, delta.low, delta.high = math.exp(centre), math.exp(least), math.exp(most)
        delta.samples = min(len(old), len(new))
        if delta.samples >= 3:
            if least > margin:
                delta.verdict = "worse"
            elif most < -margin:
                delta.verdict = "better"
            elif -margin <= least and most <= margin:
                delta.verdict = "same"
        return delta
