"""What each choice in a matrix costs, read from the two variants that differ in it alone."""

from typing import NamedTuple

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import TOTAL, Delta, Verdict
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.variants.labels import Choice, choices_of
from buildmatrix.metrics import CALL_TIMES, METRICS


class Effect(NamedTuple):
    """What a choice does to one number."""

    ratio: float
    verdict: Verdict


class AxisEffect(NamedTuple):
    """What one label does in place of the baseline's. It is several, where no two variants tell them apart."""

    choices: tuple[Choice, ...]
    pair: Pair  # whose head has them
    build_time: Effect | None
    size: Effect | None
    benchmarks: list[Effect]
    cover: dict[str, Verdict]  # the GPUs that are not shown to be served the same


def axis_effects(comparison: Comparison) -> list[AxisEffect]:
    """Return an effect for each label that is not the baseline's, in the order of the variants."""
    by_choices = {choices_of(pair.head.entry, pair.base.entry): pair for pair in comparison.pairs}
    nearest_first = sorted(by_choices, key=lambda choices: (not by_choices[choices].is_built, len(choices)))
    having: dict[Choice, list[tuple[Choice, ...]]] = {choice: [] for choices in by_choices for choice in choices}
    for choices in nearest_first:
        for choice in choices:
            having[choice].append(choices)
    effects: dict[tuple[Choice, ...], AxisEffect] = {}
    for choice, candidates in having.items():
        for choices in candidates:
            others = tuple(each for each in choices if each != choice)
            twin = by_choices.get(others)
            if not others or (twin and twin.is_built):
                effects[choice,] = _effect_of((choice,), by_choices[choices], twin if others else None)
                break
        else:
            effects[candidates[0]] = _effect_of(candidates[0], by_choices[candidates[0]], None)
    return list(effects.values())


def _effect_of(choices: tuple[Choice, ...], pair: Pair, twin: Pair | None) -> AxisEffect:
    theirs = {(delta.metric, delta.name): delta for delta in twin.deltas} if twin else {}

    def effect(delta: Delta | None) -> Effect | None:
        if not (delta and delta.ratio):
            return None
        if twin is None:
            return Effect(delta.ratio, delta.verdict)
        other = theirs.get((delta.metric, delta.name))
        return _between(other, delta) if other and other.ratio else None

    # A benchmark counts once: by its runtime, unless only its device time moved.
    benchmarks: dict[str, Effect] = {}
    for delta in sorted(pair.of(*CALL_TIMES), key=lambda delta: delta.metric != "runtime"):
        if (found := effect(delta)) and (delta.name not in benchmarks or _says_more(found, benchmarks[delta.name])):
            benchmarks[delta.name] = found
    cover: dict[str, Verdict] = {
        delta.name: delta.verdict
        for delta in pair.of("coverage")
        if delta.verdict is not Verdict.SAME
        if delta.head is None or delta.head != getattr(theirs.get(("coverage", delta.name)), "head", None)
    }
    totals = (effect(pair.delta(metric, TOTAL)) for metric in ("build_time", "size"))
    return AxisEffect(choices, pair, next(totals), next(totals), list(benchmarks.values()), cover)


def _says_more(effect: Effect, other: Effect) -> bool:
    moved = (Verdict.WORSE, Verdict.BETTER)
    return effect.verdict in moved and other.verdict not in moved


def _between(old: Delta, new: Delta) -> Effect:
    """Return what sets two variants apart, given how each stands to the baseline. Their intervals must not overlap."""
    assert old.ratio and new.ratio
    ratio, margin = new.ratio / old.ratio, 1 + METRICS[new.metric].notable
    if METRICS[new.metric].is_exact:
        low = high = ratio
    elif old.low and old.high and new.low and new.high:
        low, high = new.low / old.high, new.high / old.low
    else:
        return Effect(ratio, Verdict.INCONCLUSIVE)
    if low > 1 and ratio > margin:
        return Effect(ratio, Verdict.WORSE)
    if high < 1 and ratio < 1 / margin:
        return Effect(ratio, Verdict.BETTER)
    is_same = old.verdict is new.verdict is Verdict.SAME or 1 / margin <= low <= high <= margin
    return Effect(ratio, Verdict.SAME if is_same else Verdict.INCONCLUSIVE)
