"""Compares a build with a night's record, for when that night's build cannot be made again.

Size and GPU cover are exact and the same on any machine, so a record can stand for a build.
Times cannot be compared in this way.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from buildmatrix.binary.coverage import RANK, cover_of
from buildmatrix.judge.budgets import budget_for
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.costs.sizes import has_outgrown
from buildmatrix.judge.delta import TOTAL, Delta, Verdict
from buildmatrix.judge.search.regressions import Regression
from buildmatrix.results.nights import TrackedVariant
from buildmatrix.results.records import Budget, Build


def rebuilt(comparison: Comparison, then: Mapping[str, TrackedVariant]) -> dict[str, Build]:
    """Return tonight's builds of the reference that its record has too. `then` is that record, by tonight's ids."""
    builds = {pair.head.entry.id: pair.base.good_build for pair in comparison.pairs}
    return {variant: build for variant, build in builds.items() if build and variant in then and then[variant].size}


def without_their_reference(comparison: Comparison, then: Mapping[str, TrackedVariant]) -> dict[str, Build]:
    """Return head's builds of the variants whose reference has a record, and no longer builds."""
    orphans = [p for p in comparison.pairs if p.base.build and p.base.build.is_final and not p.base.good_build]
    builds = {pair.head.entry.id: pair.head.good_build for pair in orphans if pair.head not in comparison.failures}
    return {variant: build for variant, build in builds.items() if build and variant in then and then[variant].size}


def worse_than_recorded(variant: str, then: TrackedVariant, now: Build, budgets: list[Budget]) -> Iterator[Regression]:
    """Yield what is worse in a build than in an earlier night's record."""
    size, aliases = now.binary.size, [artifact.name for artifact in now.artifacts if len(now.artifacts) == 1]
    budget = budget_for(budgets, "size", TOTAL, variant, aliases)
    old = replace(now.binary, size=then.size or 0, parts=then.size_parts)
    if then.size and budget is not None and has_outgrown(old, now.binary, budget):
        yield Regression(Delta(variant, "size", TOTAL, then.size, size, Verdict.WORSE, size / then.size, budget=budget))
    for gpu, before in then.cover.items():
        after = cover_of(now.binary, gpu).level
        if before in RANK and RANK[after] < RANK[before]:
            yield Regression(Delta(variant, "coverage", gpu, before, after, Verdict.WORSE))


def tool_differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return each tool or package whose version differs, as "gcc 12.2 → 13.1"."""
    names = sorted(name for name in {*old, *new} if old.get(name) != new.get(name))
    return [f"{name} {old.get(name, 'none')} → {new.get(name, 'none')}" for name in names]
