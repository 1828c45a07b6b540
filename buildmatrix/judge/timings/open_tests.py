"""Tells the scheduler which benchmarks are still open, by the same rule that gives the verdicts afterwards."""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from buildmatrix import metrics
from buildmatrix.judge.budgets import budget_for, threshold_for
from buildmatrix.judge.delta import Reason, Verdict
from buildmatrix.judge.rules.sequential import Series, decide, first_verdicts, margin_of
from buildmatrix.judge.timings.deltas import count_comparisons, log_ratios
from buildmatrix.judge.variants.cells import CellIndex
from buildmatrix.results.folder import Run
from buildmatrix.results.records import CellStatus, Process

BASE_RETRIES = 2  # of a test that ran on a base, and then failed there
BLOCKS_NEAR_THRESHOLD = 10  # after these, a change that sits at the threshold is left, unless a gate hangs on it
_PASSING_FAILURES = ("timeout", "crashed", "oom", "error")  # those that the machine may have caused


class OpenTest(NamedTuple):
    """One metric of one benchmark that is undecided between two variants."""

    name: str
    excess: float | None  # the factor by which it reads over its budget; None if it doesn't, or has none


class _Candidate(NamedTuple):
    name: str
    series: Series
    has_budget: bool


class OpenTests(CellIndex):
    """The cells of a run that is still being measured."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._ids = {entry.key: entry.id for entry in run.manifest.entries}
        self._bases = {base for base, _ in run.manifest.pairs}
        self._comparisons: int | None = None
        super().__init__(run.processes)

    def add(self, process: Process) -> None:
        """Add the cells of one more process, which may bring new comparisons."""
        super().add(process)
        self._comparisons = None

    def may_run(self, key: str, test: str) -> bool:
        """Return whether a test is worth running on a variant: it never failed, or is a base's and may be retried."""
        cells = self.cells(key, test)
        failures = [cell.status for cell in cells if cell.status != "ok"]
        if not failures:
            return True
        return cells[0].status == "ok" and self.may_retry(key, failures)

    def may_retry(self, key: str, failures: Sequence[CellStatus]) -> bool:
        """Return whether to try again what once worked and then ended in these statuses.

        Only a base is retried: its failure loses a comparison, while head's is a finding.
        """
        is_passing = all(status in _PASSING_FAILURES for status in failures)
        return key in self._bases and is_passing and len(failures) <= BASE_RETRIES

    def is_compared(self, base: str, head: str, test: str) -> bool:
        """Return whether the test is one that both sides have run, and can run again, for a verdict."""
        can_run = all(self.has_cell(key, test) and self.may_run(key, test) for key in (base, head))
        return can_run and not self.is_reference(head, test) and not self.have_parameters_moved(base, head, test)

    def undecided(self, base: str, head: str) -> list[OpenTest]:
        """Return each metric of each benchmark that another block could still settle."""
        budgets = self._run.manifest.budgets
        variant = self._ids[head]
        floors = {metric: self._run.origin.floor(metric) for metric in metrics.budgetable_per_benchmark()}
        timed_apart: list[OpenTest] = []  # as in two shards, so that no block has both sides yet
        candidates: list[_Candidate] = []
        for test in self.tests(head):
            if not self.is_compared(base, head, test):
                continue
            blocks = self.in_same_blocks(base, head, test)
            for metric, floor in floors.items():
                if ratios := log_ratios(blocks, metric, floor):
                    threshold = threshold_for(budgets, metric, test, variant)
                    has_budget = budget_for(budgets, metric, test, variant) is not None
                    if has_budget or abs(median(ratios)) > threshold:
                        candidates.append(_Candidate(test, Series(ratios, threshold), has_budget))
                elif metric == "runtime" and self.values(base, test, metric) and self.values(head, test, metric):
                    timed_apart.append(OpenTest(test, excess=None))
        return timed_apart + [OpenTest(each.name, _excess(each)) for each in self._worth_another_block(candidates)]

    def _worth_another_block(self, candidates: list[_Candidate]) -> list[_Candidate]:
        if self._comparisons is None:
            self._comparisons = count_comparisons(self._run, self)
        verdicts = first_verdicts([each.series for each in candidates], self._comparisons)
        kept: list[_Candidate] = []
        dispensable: list[_Candidate] = []
        for candidate, (verdict, blocks) in zip(candidates, verdicts, strict=True):
            if verdict is not Verdict.INCONCLUSIVE:
                continue
            can_fail_a_gate = candidate.has_budget and self._run.manifest.kind == "gate"
            if can_fail_a_gate or blocks < BLOCKS_NEAR_THRESHOLD:
                kept.append(candidate)
            else:
                dispensable.append(candidate)
        decisions = zip(dispensable, decide([each.series for each in dispensable], self._comparisons), strict=True)
        return kept + [each for each, decision in decisions if decision.reason is not Reason.NEAR_THRESHOLD]


def _excess(candidate: _Candidate) -> float | None:
    over = median(candidate.series.log_ratios) - margin_of(candidate.series.threshold)
    return math.exp(over) if candidate.has_budget and over > 0 else None
