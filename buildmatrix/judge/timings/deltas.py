"""Turns the cells of two variants into deltas: one for each benchmark and metric, or one that says why not."""

import math
from functools import cache
from operator import attrgetter
from statistics import median

from buildmatrix.judge.budgets import budget_for, threshold_for, with_a_budget
from buildmatrix.judge.delta import Basis, Delta, Reason, Side, Verdict
from buildmatrix.judge.rules.sequential import Decision, Series, by_direction_alone, decide
from buildmatrix.judge.rules.unpaired import decide_by_threshold, decide_unpaired, usual_spread
from buildmatrix.judge.timings.answers import answer_deltas
from buildmatrix.judge.variants.cells import CellIndex
from buildmatrix.judge.variants.conditions import are_different_machines
from buildmatrix.metrics import CALL_TIMES, METRICS
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Cell

_TINY = 1e-15  # stands in for zero, which has no logarithm
_OPPOSITES = {Verdict.WORSE: Verdict.BETTER, Verdict.BETTER: Verdict.WORSE}


def log_ratios(blocks: list[tuple[Cell, Cell]], metric: str, floor: float) -> list[float]:
    """Return the logarithm of head over base, for each block in which both sides have the metric."""
    read = attrgetter(metric)
    return [
        _log_ratio(before, after, floor)
        for old, new in blocks
        if (before := read(old)) is not None and (after := read(new)) is not None
    ]


def _log_ratio(base: float, head: float, floor: float) -> float:
    if -floor <= head - base <= floor:
        return 0.0
    # Values near zero are raised, or a small difference would make a huge ratio. max() is too slow here.
    least = floor / 2 or _TINY
    return math.log((head if head > least else least) / (base if base > least else least))


def count_comparisons(run: Run, index: CellIndex) -> int:
    """Return the number of series that could fail a gate, and at least 1. They share its chance of a false alarm."""
    budgets = run.manifest.budgets
    budgeted = with_a_budget(budgets, run.origin.metrics)
    ids = {entry.key: entry.id for entry in run.manifest.entries}
    count = 0
    for base, head in run.manifest.pairs:
        for test in index.tests(head):
            if not index.has_cell(base, test) or index.is_reference(head, test):
                continue
            first = index.cells(head, test)[0]
            for metric in budgeted:
                if getattr(first, metric) is not None and budget_for(budgets, metric, test, ids[head]) is not None:
                    count += 1
    return max(1, count)


class BenchmarkJudge:
    """Judges the benchmarks of any pair of a finished run. `base` and `head` are keys of variants."""

    def __init__(self, run: Run, index: CellIndex) -> None:
        self._run = run
        self._origin = run.origin
        self._budgets = run.manifest.budgets
        self._ids = {entry.key: entry.id for entry in run.manifest.entries}
        self._index = index
        self._comparisons = count_comparisons(run, index)
        self._usual_spread = cache(self._find_usual_spread)

    def deltas(self, base: str, head: str) -> list[Delta]:
        """Return the deltas of every test that either side has, apart from references and harmless plain tests."""
        index = self._index
        tests = index.known_tests(base, head) if self._origin.holds_only_results else index.tests_to_compare(base, head)
        found: dict[str, list[Delta]] = {}
        places: list[tuple[str, int]] = []  # in `found`, of the deltas that wait for their series
        waiting: list[Series] = []  # judged together, which is far quicker
        for test in tests:
            found[test] = []
            for delta, series in self._measured(base, head, test):
                if series:
                    places.append((test, len(found[test])))
                    waiting.append(series)
                found[test].append(delta)
        for (test, position), decision in zip(places, decide(waiting, self._comparisons), strict=True):
            told = by_direction_alone(decision) if self._run.manifest.kind == "run" else decision
            found[test][position] = _settled(found[test][position], told)
        whole = [delta for test, deltas in found.items() for delta in self._completed(base, head, test, deltas)]
        if self._origin.has_builds:
            whole += answer_deltas(self._run, index, base, head, self._ids[head])
        return _without_restatements(whole)

    def _measured(self, base: str, head: str, test: str) -> list[tuple[Delta, Series | None]]:
        """Return a delta for each metric that both sides have. One that comes with a series is yet to be judged."""
        index = self._index
        if index.have_parameters_moved(base, head, test):
            return []
        blocks = index.in_same_blocks(base, head, test)
        if index.problem(base, test) or index.problem(head, test):
            blocks = [(old, new) for old, new in blocks if old.status == new.status == "ok"]
        found: list[tuple[Delta, Series | None]] = []
        for metric in self._origin.metrics:
            old, new = index.typical_reading(base, test, metric), index.typical_reading(head, test, metric)
            if old is None or new is None:
                continue
            delta = Delta(self._ids[head], metric, test, old, new, Verdict.INCONCLUSIVE)
            threshold = threshold_for(self._budgets, metric, test, delta.variant)
            if ratios := log_ratios(blocks, metric, self._origin.floor(metric)):
                found.append((delta, Series(ratios, threshold)))
            else:
                values = index.readings(base, test, metric), index.readings(head, test, metric)
                usual = self._usual_spread(base, head, metric)
                found.append((self._judged_unpaired(delta, *values, threshold, usual), None))
        return found

    def _find_usual_spread(self, base: str, head: str, metric: str) -> float:
        sides = (self._index.values(key, test, metric) for key in (base, head) for test in self._index.tests(key))
        return usual_spread(_logs(side, self._origin.floor(metric)) for side in sides if len(side) > 1)

    def _judged_unpaired(
        self, delta: Delta, old: list[float], new: list[float], threshold: float, usual: float
    ) -> Delta:
        floor = self._origin.floor(delta.metric)
        before, after = median(old), median(new)
        verdict = Verdict.INCONCLUSIVE
        reason: Reason | None = Reason.TOO_FEW_PROCESSES
        low = high = None
        if len(old) > 1 or len(new) > 1:
            decision = decide_unpaired(_logs(old, floor), _logs(new, floor), threshold, self._comparisons, usual)
            if floor and abs(after - before) <= floor and decision.verdict is not Verdict.SAME:
                verdict = Verdict.SAME
            else:
                verdict, reason = decision.verdict, decision.reason
                low, high = decision.low, decision.high
        elif self._origin.single_values_decide:
            verdict = decide_by_threshold(_log_ratio(before, after, floor), threshold)
        return delta._replace(
            verdict=_in_direction_of(delta.metric, verdict),
            ratio=after / before if before > _TINY else None,
            low=low,
            high=high,
            samples=min(len(old), len(new)),
            basis=_basis_of(verdict),
            reason=reason if verdict is Verdict.INCONCLUSIVE else None,
        )

    def _completed(self, base: str, head: str, test: str, deltas: list[Delta]) -> list[Delta]:
        """Return a test's deltas with what went wrong in its other processes, or one that says why it has none.

        The blocks before a failure count. But a test that fails on head is never called the same, or better.
        """
        problem, side = self._problem(base, head, test)
        if problem:
            if self._index.problem(head, test):
                is_comparable = not are_different_machines(self._run, base, head)
                deltas = [delta for delta in deltas if delta.verdict is Verdict.WORSE and is_comparable]
            deltas = [d._replace(reason=Reason.TEST_PROBLEM, problem=problem, problem_side=side) for d in deltas]
        metric = self._origin.metric_by_name.get(test, "runtime")
        if any(delta.metric == metric for delta in deltas):
            return deltas
        if deltas and self._origin.holds_only_results and not problem:
            return deltas
        verdict, reason = self._why_not_compared(base, head, test)
        old, new = self._index.typical(base, test, metric), self._index.typical(head, test, metric)
        if reason is Reason.PARAMETERS_MOVED:
            old = new = None  # they are times of unlike things
        gap = Delta(self._ids[head], metric, test, old, new, verdict, reason=reason)
        if problem and reason is not Reason.NOT_IN_NEW_RESULTS:
            gap = gap._replace(reason=Reason.TEST_PROBLEM, problem=problem, problem_side=side)
        return [gap, *deltas]

    def _problem(self, base: str, head: str, test: str) -> tuple[Cell | None, Side | None]:
        """Return what kept a test from a result, and on which side. Of two problems, it is head's."""
        find = self._index.obstacle if self._origin.has_test_ids else self._index.problem
        old, new = find(base, test), find(head, test)
        if new:
            return new, "both" if old and old.status == new.status else "head"
        return old, "base" if old else None

    def _why_not_compared(self, base: str, head: str, test: str) -> tuple[Verdict, Reason]:
        """Return the verdict on a test that lacks a value on a side, and the reason if no cell gives a better one."""
        index = self._index
        if self._origin.holds_only_results and not index.has_cell(head, test):
            return Verdict.MISSING, Reason.NOT_IN_NEW_RESULTS
        if not (index.has_tests(base) and index.has_tests(head)):
            return Verdict.NOT_MEASURED, Reason.NOT_RUN
        if index.has_run(base, test) and index.problem(head, test):
            return Verdict.MISSING, Reason.TEST_PROBLEM
        if index.has_run(base, test) and not index.expects(head, test):
            return Verdict.MISSING, Reason.LEFT_THE_SUITE
        if not index.expects(base, test):
            is_new = index.has_run(head, test) and not index.obstacle(base, test)
            if is_new or self._origin.holds_only_results:
                return Verdict.ADDED, Reason.NEW_TEST
        if index.have_parameters_moved(base, head, test):
            return Verdict.NOT_MEASURED, Reason.PARAMETERS_MOVED
        if index.has_cell(base, test) and index.has_cell(head, test):
            return Verdict.NOT_MEASURED, Reason.NOT_RECORDED
        return Verdict.NOT_MEASURED, Reason.NOT_RUN


def _basis_of(verdict: Verdict) -> Basis | None:
    return None if verdict is Verdict.INCONCLUSIVE else Basis.MEASURED


def _logs(values: list[float], floor: float) -> list[float]:
    return [math.log(max(value, floor / 2, _TINY)) for value in values]


def _in_direction_of(metric: str, verdict: Verdict) -> Verdict:
    """Return the metric's verdict, given that of a rule, to which higher is always worse."""
    return _OPPOSITES.get(verdict, verdict) if METRICS[metric].higher_is_better else verdict


def _settled(delta: Delta, decision: Decision) -> Delta:
    """Return the delta with the decision in it, such that its ratio is its head over its base."""
    base, head = float(delta.base or 0), delta.head
    verdict = _in_direction_of(delta.metric, decision.verdict)
    ratio: float | None = decision.ratio
    low, high = decision.low, decision.high
    if delta.metric in CALL_TIMES:
        # Head's own median would hold the machine's drift, which taking turns has just removed.
        head = base * decision.ratio
    else:
        ratio = float(head or 0) / base if base else None
        # The interval is of values raised to the metric's floor, so it may not hold the plain ratio.
        if not (ratio and low and high and low <= ratio <= high):
            low = high = None
    return delta._replace(
        head=head,
        verdict=verdict,
        ratio=ratio,
        low=low,
        high=high,
        samples=decision.blocks,
        basis=_basis_of(verdict),
        reason=decision.reason,
    )


def _without_restatements(deltas: list[Delta]) -> list[Delta]:
    """Drop the deltas that say another's verdict again, as a rate does beside a time."""
    restated = {metric.restates for metric in METRICS.values()}
    verdicts = {(delta.metric, delta.name): delta.verdict for delta in deltas if delta.metric in restated}
    return [d for d in deltas if verdicts.get((METRICS[d.metric].restates or "", d.name)) is not d.verdict]
