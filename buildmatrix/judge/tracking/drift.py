"""Keeps count of creep when the reference moves for some other reason.

Say size has crept by 1.5% when a slowdown moves the reference. That 1.5% is stored with the night that it counts from.
Once it and a later night's ratio together pass the budget, that night is measured beside the earlier one. So a stored
figure decides only when to look, and never raises a signal.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.search.regressions import all_of, failed_variants, is_among
from buildmatrix.judge.search.searches import Signal, signal_of
from buildmatrix.judge.tracking.renames import under_new_name
from buildmatrix.metrics import METRICS, Scope, Unit
from buildmatrix.results.nights import Drift


@dataclass(frozen=True)
class Recheck:
    """Tonight's commit beside an earlier reference."""

    since: str  # that night's id
    watched: Collection[Signal]
    comparison: Comparison


def under_tonights_names(drift: list[Drift], former_ids: Mapping[str, str], renames: Mapping[str, str]) -> list[Drift]:
    """Return a reference's drift for tonight's variants. `former_ids` gives the id that each had in the reference."""
    return [
        item.model_copy(update={"variant": variant, "name": item.name and under_new_name(item.name, renames)})
        for variant, former in former_ids.items()
        for item in drift
        if item.variant == former
    ]


def due_for_a_recheck(owed: list[Drift], tonight: Comparison, raised: Collection[Signal]) -> dict[str, set[Signal]]:
    """Return what to measure beside each earlier night: what may be over budget since then, or was never compared."""
    deltas, alike = _budgeted(tonight), _running_alike(tonight)
    working = {pair.head.entry.id for pair in tonight.pairs if pair.head.good_build} - failed_variants(tonight)
    due = defaultdict(set)
    for item in owed:
        signal = _signal(item)
        delta = deltas.get(signal)
        if item.variant not in working or signal in raised:
            continue
        if item.metric is None:
            due[item.since].add(signal)
        elif delta and delta.head is not None:
            total = _since_then(item, delta, alike)
            if total is None or total > 1 + (delta.budget or 0):
                due[item.since].add(signal)
    return due


def fills_a_gap(owed: list[Drift], rechecks: list[Recheck]) -> bool:
    """Return whether something that the reference had no result for was measured beside an earlier one."""
    watched = {(recheck.since, signal) for recheck in rechecks for signal in recheck.watched}
    return any(item.ratio is None and (item.since, _signal(item)) in watched for item in owed)


def still_unchecked(tonight: Comparison, rechecks: list[Recheck]) -> list[Delta]:
    """Return tonight's unchecked comparisons, less those that an earlier reference answered."""
    answered = {signal_of(delta) for recheck in rechecks for delta in recheck.comparison.deltas if delta.basis}
    whole = [(r.comparison, signal.variant) for r in rechecks for signal in r.watched if not signal.metric]
    replaced = {variant for _, variant in whole}
    left = [d for d in tonight.account.unchecked if signal_of(d) not in answered and d.variant not in replaced]
    return left + [d for recheck, variant in whole for d in recheck.account.unchecked if d.variant == variant]


def carried_over(
    owed: list[Drift], tonight: Comparison, reference: str, rechecks: list[Recheck], settled: Collection[Signal]
) -> list[Drift]:
    """Return the drift for tonight to keep as the new reference. What is `settled` counts from tonight."""
    deltas, alike = _budgeted(tonight), _running_alike(tonight)
    kept = {_signal(item): item for item in _drift_in(tonight, reference)}
    # What is known of one benchmark goes further back than what is owed for its whole variant, so it comes last.
    for item in sorted(owed, key=lambda item: item.metric is not None):
        signal = _signal(item)
        if recheck := next((r for r in rechecks if r.since == item.since and signal in r.watched), None):
            measured = [found for found in _drift_in(recheck.comparison, item.since) if found.ratio]
            kept |= {_signal(found): found for found in measured if is_among(_signal(found), [signal])}
        else:
            total = _since_then(item, deltas.get(signal), alike) if item.metric else None
            kept[signal] = item.model_copy(update={"ratio": total})
    return [item for signal, item in kept.items() if signal not in settled and (item.ratio is None or item.ratio > 1)]


def _drift_in(comparison: Comparison, since: str) -> Iterator[Drift]:
    failed = failed_variants(comparison)
    for pair in comparison.pairs:
        if pair.head.entry.id in failed or (pair.base.build and not pair.base.build.is_final):
            yield Drift(since=since, variant=pair.head.entry.id)
    for delta in _budgeted(comparison).values():
        is_new = delta.base is None and delta.head is not None
        if not is_new:
            yield Drift(since=since, variant=delta.variant, metric=delta.metric, name=delta.name, ratio=delta.ratio)


def _budgeted(comparison: Comparison) -> dict[Signal, Delta]:
    """Return the deltas that can creep, of the variants that work on both sides."""
    failed = failed_variants(comparison)
    pairs = [p for p in comparison.pairs if p.is_built and p.head.entry.id not in failed]
    deltas = [delta for pair in pairs for delta in pair.deltas if delta.budget is not None]
    return {signal_of(delta): delta for delta in deltas if METRICS[delta.metric].unit is not Unit.TEXT}


def _running_alike(comparison: Comparison) -> set[str]:
    return {pair.head.entry.id for pair in comparison.pairs if pair.runs_alike}


def _since_then(item: Drift, tonight: Delta | None, running_alike: set[str]) -> float | None:
    """Return an estimate of tonight's ratio to the night that some drift counts from."""
    if item.variant in running_alike and item.metric and METRICS[item.metric].scope is Scope.BENCHMARK:
        return item.ratio
    return item.ratio * tonight.ratio if item.ratio and tonight and tonight.ratio else None


def _signal(item: Drift) -> Signal:
    return Signal(item.variant, item.metric, item.name or "") if item.metric else all_of(item.variant)
