"""Picks the deltas that are worth telling, and puts together those that share a cause."""

import math
from collections import defaultdict
from typing import NamedTuple

from buildmatrix.judge.budgets import threshold_for
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import TOTAL, Delta, Verdict
from buildmatrix.judge.pairs import Pair
from buildmatrix.metrics import CALL_TIMES, METRICS, Scope

_GRAVEST_FIRST = (Verdict.MISSING, Verdict.WORSE, Verdict.INCONCLUSIVE, Verdict.BETTER)
_RANKS = {verdict: rank for rank, verdict in enumerate(_GRAVEST_FIRST)}


class Gravity(NamedTuple):
    """A key that sorts the gravest delta first."""

    is_allowed: bool
    rank: int
    negated_size: float


AFTER_EVERY_DELTA = Gravity(is_allowed=True, rank=len(_RANKS) + 1, negated_size=0)


class SummarisedChange(NamedTuple):
    """One name that moved in one metric and direction, for one cause."""

    pair: Pair  # the closest to the baseline, which shows the cause most cleanly
    delta: Delta  # that pair's
    members: list[tuple[Pair, Delta]]  # every pair that shares the change


def worst_first(delta: Delta) -> Gravity:
    """Return a key that sorts by what fails the run, then by verdict, then by the size of the change."""
    if delta.ratio:
        size = abs(math.log(delta.ratio))
    elif delta.is_worse_or_better:
        size = math.inf  # from nothing, or to nothing
    else:
        size = 0
    return Gravity(not delta.over_budget or delta.accepted, _RANKS.get(delta.verdict, len(_RANKS)), -size)


def leans_worse(delta: Delta) -> bool:
    """Return whether the delta is worse or, where it is undecided, reads so."""
    if delta.is_worse_or_better:
        return delta.verdict is Verdict.WORSE
    return delta.reads_lower if METRICS[delta.metric].higher_is_better else (delta.ratio or 1) > 1


def notable_changes(comparison: Comparison) -> list[list[SummarisedChange]]:
    """Return a list of changes for each metric and direction in which something moved, each with its gravest first."""
    kinds: dict[tuple[str, bool], dict[object, list[tuple[Pair, Delta]]]] = {
        (name, is_worse): defaultdict(list)
        for name, metric in METRICS.items()
        if metric.verbs
        for is_worse in (True, False)
    }
    for pair in comparison.pairs:
        verdicts = {(delta.metric, delta.name): delta.verdict for delta in pair.deltas}
        for delta in pair.deltas:
            if delta.is_worse_or_better and METRICS[delta.metric].verbs and not _is_echo(delta, verdicts):
                cause = tuple((axis, pair.head.entry.axes[axis]) for axis in delta.axes) or id(pair)
                kinds[delta.metric, leans_worse(delta)][delta.name, cause].append((pair, delta))
    return [
        [_change_of(members) for members in sorted(groups.values(), key=_gravest)]
        for groups in kinds.values()
        if groups
    ]


def _is_echo(delta: Delta, verdicts: dict[tuple[str, str], Verdict]) -> bool:
    """Return whether a wider delta says much the same: the whole build's for one file's, or runtime for first call."""
    metric = METRICS[delta.metric]
    if delta.over_budget:
        return False
    if metric.scope is Scope.BUILD and delta.name != TOTAL:
        return verdicts.get((metric.name, TOTAL)) is delta.verdict
    return metric.echoes is not None and verdicts.get((metric.echoes, delta.name)) is delta.verdict


def _gravest(members: list[tuple[Pair, Delta]]) -> Gravity:
    return min(worst_first(delta) for _, delta in members)


def _change_of(members: list[tuple[Pair, Delta]]) -> SummarisedChange:
    pair, delta = min(members, key=lambda member: (_axes_apart(member[0]), worst_first(member[1])))
    return SummarisedChange(pair, delta, members)


def _axes_apart(pair: Pair) -> int:
    return len([axis for axis, label in pair.head.entry.axes.items() if pair.base.entry.axes.get(axis) != label])


def undecided(comparison: Comparison) -> list[Delta]:
    """Return what was left unchecked without failing the run, or a matrix's undecided times, the gravest first."""
    if comparison.judges:
        found = [delta for delta in comparison.account.unchecked if delta.verdict is not Verdict.MISSING]
    else:
        found = [d for d in comparison.deltas if d.metric in CALL_TIMES and d.verdict is Verdict.INCONCLUSIVE]
    return sorted(found, key=worst_first)


def reads_over_threshold(comparison: Comparison, delta: Delta) -> bool:
    """Return whether a delta's ratio, were it confirmed, would be called worse."""
    if not (delta.ratio and leans_worse(delta)):
        return False
    threshold = threshold_for(comparison.run.manifest.budgets, delta.metric, delta.name, delta.variant)
    return abs(math.log(delta.ratio)) > math.log1p(threshold)


def lost_results(comparison: Comparison) -> list[tuple[Pair, Delta]]:
    """Return the benchmarks and artifacts that base has and head lacks, with those that were accepted last."""
    lost = [
        (pair, delta)
        for pair in comparison.pairs
        for delta in pair.deltas
        if delta.verdict is Verdict.MISSING and delta.metric != "device_code"
    ]
    return sorted(lost, key=lambda member: member[1].accepted)
