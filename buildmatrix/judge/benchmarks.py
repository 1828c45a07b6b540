"""Deltas of runtime, first-call time, rates and memory. The scheduler asks the same code what is still open."""

import math
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from statistics import median

from buildmatrix.judge.budgets import budget_for, threshold_for
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.sequential import Decision, Series, decide, first_verdicts
from buildmatrix.judge.unpaired import decide_by_threshold, decide_unpaired
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Cell, Process

METRICS = ("runtime", "first_call", "cpu_memory", "gpu_memory")
# Differences below these are the allocator's or the scheduler's doing.
_FLOORS = {"runtime": 0.0, "first_call": 2e-3, "cpu_memory": 2 << 20, "gpu_memory": 1 << 16, "throughput": 0.0}
_TINY = 1e-15
_FAILURES = {
    "incorrect": "wrong answer",
    "error": "raised an error",
    "crashed": "crashed",
    "oom": "out of memory",
    "timeout": "time limit",
}
_OPPOSITES = {"worse": "better", "better": "worse"}


def describe_problem(cell: Cell) -> str:
    if cell.status == "skipped":
        return f"not measured: {cell.reason}"
    return f"{_FAILURES[cell.status]} ({cell.reason})" if cell.reason else _FAILURES[cell.status]


def _log_ratio(base: float, head: float, floor: float) -> float:
    if -floor <= head - base <= floor:
        return 0.0
    least = floor / 2 or _TINY
    return math.log((head if head > least else least) / (base if base > least else least))


def _settle(delta: Delta, decision: Decision) -> None:
    """So that ratio is head over base."""
    delta.verdict, delta.samples, delta.ratio, delta.low, delta.high = decision
    base, head = float(delta.base or 0), float(delta.head or 0)
    if delta.metric == "runtime":
        # Head's own median would hold the machine's drift, which taking turns has just removed.
        delta.head = base * decision.ratio
        return
    delta.ratio = head / base if base else None
    # The interval is of values raised to the metric's floor.
    if not (delta.ratio and decision.low and decision.high and decision.low <= delta.ratio <= decision.high):
        delta.low = delta.high = None


class Measurements:
    """A run's cells, by variant, test and block."""

    def __init__(self, run: Run) -> None:
        self._manifest, self._imported = run.manifest, run.imported
        self._metrics = ("runtime", "throughput", "cpu_memory", "gpu_memory") if run.imported else METRICS
        self._floors = _FLOORS | ({"runtime": run.imported.resolution} if run.imported else {})
        self._ids = {entry.key: entry.id for entry in run.manifest.entries}
        self._cells: dict[str, dict[str, dict[int, Cell]]] = defaultdict(dict)
        self._problems: dict[str, dict[str, Cell]] = defaultdict(dict)
        self._references: dict[str, set[str]] = defaultdict(set)
        self._typical: dict[tuple[str, str], dict[str, float | None]] = defaultdict(dict)
        self._comparison_count: int | None = None
        for process in run.processes:
            self.add(process)

    def add(self, process: Process) -> None:
        key, block = process.variant, process.block
        cells, problems = self._cells[key], self._problems[key]
        for test, cell in process.cells.items():
            cells.setdefault(test, {})[block] = cell
            if cell.status != "ok":
                problems.setdefault(test, cell)
            if cell.reference:
                self._references[key].add(test)
        self._typical.clear()
        self._comparison_count = None

    def tests(self, key: str) -> list[str]:
        return list(self._cells[key])

    def cells(self, key: str, test: str) -> list[Cell]:
        return list(self._cells[key].get(test, {}).values())

    def problem(self, key: str, test: str) -> Cell | None:
        return self._problems[key].get(test)

    def problems(self, key: str) -> dict[str, Cell]:
        return self._problems[key]

    def is_reference(self, key: str, test: str) -> bool:
        return test in self._references[key]

    def values(self, key: str, test: str, metric: str) -> list[float]:
        if test in self._problems[key] or test not in self._cells[key]:
            return []
        return [value for value in map(attrgetter(metric), self._cells[key][test].values()) if value is not None]

    def typical(self, key: str, test: str, metric: str) -> float | None:
        known = self._typical[key, metric]
        if test not in known:
            values = self.values(key, test, metric)
            known[test] = median(values) if values else None
        return known[test]

    def typical_beside(self, key: str, test: str, other: str) -> float | None:
        """Its time in the processes that timed the other test too."""
        blocks = self._cells[key][other]
        times = [cell.runtime for block, cell in self._cells[key][test].items() if block in blocks and cell.runtime]
        return median(times) if times else self.typical(key, test, "runtime")

    def _has_run(self, key: str, test: str) -> bool:
        return test in self._cells[key] and test not in self._problems[key]

    def _turns(self, base: str, head: str, test: str) -> list[tuple[Cell, Cell]]:
        """The two sides' cells of each block that had both."""
        old = self._cells[base].get(test, {})
        return [(old[block], cell) for block, cell in self._cells[head].get(test, {}).items() if block in old]

    def _log_ratios(self, turns: list[tuple[Cell, Cell]], metric: str) -> list[float]:
        read, floor = attrgetter(metric), self._floors[metric]
        return [
            _log_ratio(a, b, floor)
            for old, new in turns
            if (a := read(old)) is not None and (b := read(new)) is not None
        ]

    @property
    def _comparisons(self) -> int:
        """The series that could fail a gate, which share its chance of a false alarm."""
        if self._comparison_count is None:
            budgets = self._manifest.budgets
            metrics = {budget.metric for budget in budgets}.intersection(self._metrics)
            self._comparison_count = sum(
                getattr(next(iter(cells.values())), metric) is not None
                and budget_for(budgets, metric, test, self._ids[head]) is not None
                for base, head in self._manifest.pairs
                for test, cells in self._cells[head].items()
                if test in self._cells[base] and not self.is_reference(head, test)
                for metric in metrics
            )
        return max(1, self._comparison_count)

    def open_tests(self, base: str, head: str) -> set[str]:
        """The benchmarks about which another block could still settle something."""
        unmet, names, series = set(), [], []
        for test in self._cells[head]:
            if not (self._has_run(base, test) and self._has_run(head, test)) or self.is_reference(head, test):
                continue
            turns = self._turns(base, head, test)
            for metric in ("runtime", "cpu_memory", "gpu_memory"):
                arguments = self._manifest.budgets, metric, test, self._ids[head]
                if ratios := self._log_ratios(turns, metric):
                    if budget_for(*arguments) is not None or abs(median(ratios)) > threshold_for(*arguments):
                        names.append(test)
                        series.append(Series(ratios, threshold_for(*arguments)))
                elif metric == "runtime" and self.values(base, test, metric) and self.values(head, test, metric):
                    unmet.add(test)  # timed apart, in two shards
        verdicts = zip(names, first_verdicts(series, self._comparisons), strict=True)
        return unmet | {test for test, (verdict, _) in verdicts if verdict == "inconclusive"}

    def deltas(self, base: str, head: str) -> list[Delta]:
        found: list[Delta] = []
        paired: list[tuple[Delta, Series]] = []
        for test in {**self._cells[base], **self._cells[head]}:
            if not (self.is_reference(base, test) or self.is_reference(head, test)):
                found += self._test_deltas(base, head, test, paired)
        decisions = decide([series for _, series in paired], self._comparisons)
        for (delta, _), decision in zip(paired, decisions, strict=True):
            _settle(delta, decision)
        return found

    def _test_deltas(self, base: str, head: str, test: str, paired: list[tuple[Delta, Series]]) -> Iterator[Delta]:
        """Those of processes that took turns are left in `paired`, to be judged together."""
        timed, turns = None, self._turns(base, head, test)
        for metric in self._metrics:
            if (new := self.typical(head, test, metric)) is None or (old := self.typical(base, test, metric)) is None:
                continue
            delta = Delta(self._ids[head], metric, test, old, new, "inconclusive")
            threshold = threshold_for(self._manifest.budgets, metric, test, delta.variant)
            if ratios := self._log_ratios(turns, metric):
                paired.append((delta, Series(ratios, threshold)))
            else:
                self._judge_unpaired(delta, self.values(base, test, metric), self.values(head, test, metric), threshold)
            # A rate beside a time is mostly that time again.
            if not (metric == "throughput" and timed and timed.verdict == delta.verdict):
                yield delta
            timed = timed or delta
        if not timed and (self._imported or not (self._has_run(base, test) and self._has_run(head, test))):
            yield self._gap(base, head, test)

    def _gap(self, base: str, head: str, test: str) -> Delta:
        metric = self._imported.metrics.get(test, "runtime") if self._imported else "runtime"
        old, new = self.typical(base, test, metric), self.typical(head, test, metric)
        problem = self.problem(head, test) or self.problem(base, test)
        delta = Delta(self._ids[head], metric, test, old, new, "not_measured")
        delta.note = describe_problem(problem) if problem else None
        base_ran, head_ran = self._has_run(base, test), self._has_run(head, test)
        if self._imported:
            if test not in self._cells[head]:
                delta.verdict, delta.note = "missing", None
            elif test not in self._cells[base]:
                delta.verdict = "added"
            elif base_ran and not head_ran:
                delta.verdict = "missing"
        elif self._cells[base] and self._cells[head] and (base_ran or head_ran):
            delta.verdict = "missing" if base_ran else "added"
            if base_ran:
                delta.note = delta.note or "no longer in the suite, or its file cannot be imported"
        return delta

    def _judge_unpaired(self, delta: Delta, old: list[float], new: list[float], threshold: float) -> None:
        floor, before, after = self._floors[delta.metric], median(old), median(new)
        if len(old) == len(new) == 1:
            if self._imported:
                delta.verdict = decide_by_threshold(_log_ratio(before, after, floor), threshold)
        else:
            logs = ([math.log(max(value, floor / 2, _TINY)) for value in side] for side in (old, new))
            decision = decide_unpaired(next(logs), next(logs), threshold, self._comparisons)
            delta.verdict, delta.low, delta.high = decision.verdict, decision.low, decision.high
            if floor and abs(after - before) <= floor and delta.verdict != "same":
                delta.verdict, delta.low, delta.high = "same", None, None
        delta.samples, delta.ratio = min(len(old), len(new)), after / before if before > _TINY else None
        if delta.metric == "throughput":
            delta.verdict = _OPPOSITES.get(delta.verdict, delta.verdict)
