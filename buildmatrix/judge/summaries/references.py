"""Pairs each benchmark with the reference in its group, which does the same work in plain PyTorch."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from buildmatrix import metrics
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.variants.cells import CellIndex


class AgainstReference(NamedTuple):
    """One benchmark of one variant, beside its reference. The values are by metric."""

    key: str
    name: str
    reference: str
    values: dict[str, float | None]
    reference_values: dict[str, float | None]


def against_references(comparison: Comparison) -> Iterator[AgainstReference]:
    """Yield each benchmark that has a reference, for the variants on the head side that work."""
    index = comparison.measurements
    compared = metrics.budgetable_per_benchmark()
    for key, outcome in comparison.outcomes.items():
        if outcome.entry.side != "head" or outcome.status != "ok":
            continue
        for test, reference in _with_references(index, key):
            values = {metric: index.typical(key, test, metric) for metric in compared}
            values["runtime"] = index.typical_beside(key, test, reference)
            reference_values = {metric: index.typical(key, reference, metric) for metric in compared}
            yield AgainstReference(key, test, reference, values, reference_values)


def _with_references(index: CellIndex, key: str) -> Iterator[tuple[str, str]]:
    groups = defaultdict(list)
    for test in index.tests(key):
        if index.typical(key, test, "runtime") and (group := index.cells(key, test)[0].group):
            groups[group].append(test)
    for tests in groups.values():
        if reference := next((test for test in tests if index.is_reference(key, test)), None):
            yield from ((test, reference) for test in tests if not index.is_reference(key, test))
