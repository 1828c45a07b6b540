"""Finds every commit between two that moved a metric."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from pathlib import Path

from buildmatrix.execute.commits.ancestry import describe, line_of_descent
from buildmatrix.execute.commits.measurer import Measurer, Point
from buildmatrix.execute.commits.tracer import Tracer
from buildmatrix.execute.experiments.commit_recipe import repository_for
from buildmatrix.judge.search.culprits import Bisection, Culprit
from buildmatrix.judge.search.regressions import TracedRegression, moves_in
from buildmatrix.results.nights import SignalCause


def search_commits(measurer: Measurer, metrics: Collection[str], result: Bisection) -> None:
    """Search between the result's two ends, and add the culprits to it."""
    good, bad = map(Point, result.ends)
    find = partial(moves_in, metrics=metrics)
    ends = measurer.measure("ends", good, bad, profile=False)
    moved = find(ends.comparison)
    result.steps = measurer.steps
    result.note_ends(ends.step, [one.delta for one in moved.values()])
    tracer = Tracer(measurer, find)
    by_range: dict[tuple[str, str], list[TracedRegression]] = defaultdict(list)
    for trace in tracer.trace(good, bad, ends, moved):
        if trace.cause is SignalCause.CREEP:
            delta, span = trace.regression.delta, f"{trace.good[:12]}..{trace.bad[:12]}"
            result.notes.append(
                f"In {span}, the {delta.metric} of {delta.name} moved, and no one commit is shown to have done it."
            )
        else:
            by_range[trace.good, trace.bad].append(trace)
    repository = repository_for(measurer.terms.checkout)
    result.culprits = [_culprit(repository, traces) for traces in by_range.values()]
    result.skipped = tracer.unusable


def _culprit(repository: Path, traces: list[TracedRegression]) -> Culprit:
    last = traces[-1]  # its step has the times, if any has
    assert last.evidence
    parent, *candidates = (describe(repository, commit) for commit in line_of_descent(repository, last.good, last.bad))
    deltas = [trace.regression.delta for trace in traces]
    return Culprit(deltas, last.evidence, last.evidence.comparison.pairs, parent, candidates)
