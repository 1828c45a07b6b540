"""Picks out what would fail a gate, in a form that can be looked for again between any two commits."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta, Reason, Verdict
from buildmatrix.judge.hazards.hazard import Hazard
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.search.culprits import Step
from buildmatrix.judge.search.searches import Signal, has_moved, is_worth_following, signal_of
from buildmatrix.metrics import METRICS, Scope, budget_key
from buildmatrix.results.nights import Commit, SignalCause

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


@dataclass(frozen=True)
class TracedRegression:
    """A regression, and where it came from."""

    regression: Regression
    cause: SignalCause
    good: str  # the last commit that is known to be without it
    bad: str  # the first that is known to have it
    commit: Commit | None = None  # set if one commit brought it
    evidence: Step | None = None  # of `good` and `bad`
    tools: list[str] = field(default_factory=list)  # how they changed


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


def moves_in(comparison: Comparison, metrics: Collection[str]) -> Regressions:
    """Return all that fails a gate, and what else has moved in either direction: of these metrics, or of any."""
    found = {signal_of(delta): Regression(delta) for delta in comparison.deltas if has_moved(delta)}
    found |= regressions_in(comparison)
    return {s: one for s, one in found.items() if not metrics or {s.metric, budget_key(s.metric)} & set(metrics)}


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


def shown_in(found: Regressions, wanted: Regressions) -> Regressions:
    """Return those of some regressions that were found too, with the figures that were found."""
    return {s: found[s] for s in wanted if s in found and found[s].is_loss == wanted[s].is_loss}


def leanings_in(comparison: Comparison, wanted: Regressions) -> set[Signal]:
    """Return the regressions that a comparison leans towards without deciding."""
    undecided = {signal_of(delta): delta for delta in comparison.deltas if delta.verdict is Verdict.INCONCLUSIVE}
    return {
        signal
        for signal, delta in undecided.items()
        if signal in wanted and delta.reads_lower == wanted[signal].delta.reads_lower
        if is_worth_following(delta, delta.budget or 0)
    }


def searched_together(regressions: Regressions) -> list[Regressions]:
    """Group regressions by what they need, since a commit with a broken suite or variant still serves for the rest."""
    groups: dict[tuple[str, Scope], Regressions] = defaultdict(dict)
    for signal, regression in regressions.items():
        groups[signal.variant, METRICS[signal.metric].scope][signal] = regression
    # Those that need no timing are the cheapest, so they go first.
    return [groups[key] for key in sorted(groups, key=lambda key: key[1] is Scope.BENCHMARK)]


def can_tell(comparison: Comparison, wanted: Regressions, broken_in_the_end: Collection[str]) -> bool:
    """Return whether both sides work well enough to show or rule out each of some regressions.

    A variant that is broken at the end of the search, and has moved all the same, may be so here too.
    """
    if all(regression.delta.reason is Reason.VARIANT_GONE for regression in wanted.values()):
        return True  # the recipes show that
    variants = {signal.variant for signal in wanted}
    outcomes = [outcome for outcome in comparison.outcomes.values() if outcome.entry.id in variants]
    if (failed_variants(comparison) & variants).difference(broken_in_the_end) or not all(
        o.good_build for o in outcomes
    ):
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
