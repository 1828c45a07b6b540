"""Tells the scheduler which benchmarks are still open, by the same rule that gives the verdicts afterwards."""

from statistics import median

from buildmatrix import metrics
from buildmatrix.judge.budgets import budget_for, threshold_for
from buildmatrix.judge.cells import CellIndex
from buildmatrix.judge.delta import Verdict
from buildmatrix.judge.rules.sequential import Series, first_verdicts
from buildmatrix.judge.timings.deltas import count_comparisons, log_ratios
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Process


class OpenTests(CellIndex):
    """The cells of a run that is still being measured."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._ids = {entry.key: entry.id for entry in run.manifest.entries}
        self._comparisons: int | None = None
        super().__init__(run.processes)

    def add(self, process: Process) -> None:
        """Add the cells of one more process, which may bring new comparisons."""
        super().add(process)
        self._comparisons = None

    def open_tests(self, base: str, head: str) -> set[str]:
        """Return the benchmarks about which another block could still settle something."""
        budgets = self._run.manifest.budgets
        variant = self._ids[head]
        floors = {metric: self._run.origin.floor(metric) for metric in metrics.budgetable_per_benchmark()}
        timed_apart: set[str] = set()  # in two shards, so that no block has both sides yet
        names: list[str] = []
        series: list[Series] = []
        for test in self.tests(head):
            if not (self.has_run(base, test) and self.has_run(head, test)) or self.is_reference(head, test):
                continue
            blocks = self.in_same_blocks(base, head, test)
            for metric, floor in floors.items():
                if ratios := log_ratios(blocks, metric, floor):
                    threshold = threshold_for(budgets, metric, test, variant)
                    if budget_for(budgets, metric, test, variant) is not None or abs(median(ratios)) > threshold:
                        names.append(test)
                        series.append(Series(ratios, threshold))
                elif metric == "runtime" and self.values(base, test, metric) and self.values(head, test, metric):
                    timed_apart.add(test)
        if self._comparisons is None:
            self._comparisons = count_comparisons(self._run, self)
        verdicts = zip(names, first_verdicts(series, self._comparisons), strict=True)
        return timed_apart | {test for test, (verdict, _) in verdicts if verdict is Verdict.INCONCLUSIVE}
