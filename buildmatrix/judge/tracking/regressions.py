"""Picks out what would fail a gate, in a form that can be looked for again between any two commits."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from buildmatrix.judge.bisect.searches import Signal, is_worth_following, signal_of
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta, Reason, Verdict
from buildmatrix.judge.hazards.hazard import Hazard
from buildmatrix.judge.pairs import Pair
from buildmatrix.metrics import METRICS, Scope

HAZARD = "hazard"  # the metric of a signal whose name is a kind of hazard


@dataclass(frozen=True)
class Regression:
    """A delta that is over its budget, or the failing hazards of one kind."""

    delta: Delta
    hazards: list[Hazard] = field(default_factory=list)

    @property
    def is_loss(self) -> bool:
        """Return whether a variant, a file or a result is gone."""
        return self.delta.verdict is Verdict.MISSING

    @property
    def is_lost_benchmark(self) -> bool:
        """Return whether a benchmark no longer gives a result."""
        return self.is_loss and METRICS[self.delta.metric].scope is Scope.BENCHMARK

    @property
    def is_noisy(self) -> bool:
        """Return whether measuring again could give another verdict."""
        metric = METRICS[self.delta.metric]
        return not metric.is_exact or metric.scope is Scope.BENCHMARK


Regressions = dict[Signal, Regression]


def all_of(variant: str) -> Signal:
    """Return the signal that stands for everything about a variant."""
    return Signal(variant, "", "")


def is_among(signal: Signal, watched: Collection[Signal]) -> bool:
    """Return whether a signal is watched, by itself or with all of its variant."""
    return signal in watched or all_of(signal.variant) in watched


def failed_variants(comparison: Comparison) -> set[str]:
    """Return the ids of head's variants that are broken. Their numbers mean nothing, so they raise no signal."""
    return {outcome.entry.id for outcome in comparison.failures}


def pair_of(comparison: Comparison, variant: str) -> Pair | None:
    """Return the pair of a variant, if both sides have it."""
    return next((pair for pair in comparison.pairs if pair.head.entry.id == variant), None)


def regressions_in(comparison: Comparison) -> Regressions:
    """Return what head newly does that fails a gate."""
    found = [Regression(delta) for delta in comparison.violations if not was_too_big_already(delta)]
    failed = failed_variants(comparison)
    return {signal_of(r.delta): r for r in [*found, *_hazards_in(comparison)] if r.delta.variant not in failed}


def was_too_big_already(delta: Delta) -> bool:
    """Return whether a size fails only by a max_size that the base is over too."""
    if delta.max_size is None or not isinstance(delta.base, int) or delta.base <= delta.max_size:
        return False
    return delta.budget is None or (delta.ratio or 1) <= 1 + delta.budget


def _hazards_in(comparison: Comparison) -> Iterator[Regression]:
    by_variant = {pair.head.entry.id: pair.hazards for pair in comparison.pairs}
    by_variant |= {comparison.outcomes[key].entry.id: own for key, own in comparison.own_hazards.items()}
    for variant, hazards in by_variant.items():
        failing = [hazard for hazard in hazards if hazard.fails]
        for kind in dict.fromkeys(hazard.kind for hazard in failing):
            delta = Delta(variant, HAZARD, kind, None, None, Verdict.WORSE)
            yield Regression(delta, [hazard for hazard in failing if hazard.kind == kind])


def shown_in(comparison: Comparison, wanted: Regressions) -> Regressions:
    """Return those of some regressions that a comparison has too, with its own figures."""
    found = regressions_in(comparison)
    return {s: found[s] for s in wanted if s in found and found[s].is_loss == wanted[s].is_loss}


def leads_in(comparison: Comparison, wanted: Regressions) -> frozenset[Signal]:
    """Return the regressions that a comparison shows, or that it leans towards without deciding."""
    undecided = [d for d in comparison.deltas if d.verdict is Verdict.INCONCLUSIVE and not d.reads_lower]
    leaning = {signal_of(d) for d in undecided if signal_of(d) in wanted and is_worth_following(d, d.budget or 0)}
    return frozenset(leaning | shown_in(comparison, wanted).keys())


def searched_together(regressions: Regressions) -> list[Regressions]:
    """Group regressions by what they need, since a commit with a broken suite or variant still serves for the rest."""
    groups: dict[tuple[str, Scope], Regressions] = defaultdict(dict)
    for signal, regression in regressions.items():
        groups[signal.variant, METRICS[signal.metric].scope][signal] = regression
    # Those that need no timing are the cheapest, so they go first.
    return [groups[key] for key in sorted(groups, key=lambda key: key[1] is Scope.BENCHMARK)]


def can_tell(comparison: Comparison, wanted: Regressions) -> bool:
    """Return whether both sides work well enough to show or rule out each of some regressions."""
    if all(regression.delta.reason is Reason.VARIANT_GONE for regression in wanted.values()):
        return True  # the recipes show that
    variants = {signal.variant for signal in wanted}
    outcomes = [outcome for outcome in comparison.outcomes.values() if outcome.entry.id in variants]
    if any(outcome.status not in ("ok", "incorrect") for outcome in outcomes) or failed_variants(comparison) & variants:
        return False
    deltas = {signal_of(delta): delta for delta in comparison.deltas}
    at_base = {outcome.entry.id for outcome in outcomes if outcome.entry.side == "base"}

    def is_judged(signal: Signal) -> bool:
        if (pair := pair_of(comparison, signal.variant)) is None:
            return signal.variant not in at_base
        if METRICS[signal.metric].scope is Scope.BUILD or pair.runs_alike:
            return True
        return signal in deltas and deltas[signal].has_both_sides

    return all(regression.is_loss or is_judged(signal) for signal, regression in wanted.items())
