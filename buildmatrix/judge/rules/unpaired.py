"""The verdict rule for two sets of processes that did not take turns.

It is Yuen's test on the logarithms: Welch's, with a fifth trimmed from each end, so that one stalled
process neither raises an alarm nor hides one. Drift cannot be ruled out, so the whole interval must
be past the threshold. That test can say little of two or three processes, so a gap between the sides
that dwarfs all the noise in sight decides too.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from statistics import NormalDist, median

from buildmatrix.judge.delta import Reason, Verdict, verdict_beyond
from buildmatrix.judge.rules.sequential import FALSE_ALARM_RATE, SURE, Decision, is_near_threshold, margin_of

# A few processes can agree by luck. None is taken to be steadier than this.
_LEAST_SPREAD = 0.005
_ROUNDING = 1e-12  # keeps a change of exactly the threshold within it
_WIDEST_INTERVAL = 20  # as a log-ratio; a wider one says nothing
_TRIM_ONE_IN = 5
_LEAST_TO_SHOW_NOISE = 3  # processes on each side

# A gap is held against the spread of a busy machine, however well the processes agree.
_BUSY_SPREAD = 0.08
_GAP_IN_STEPS = 5  # a step is the distance from a process at the gap's edge to the next on its side
_USUAL_QUANTILE = 0.75
_USUAL_ALLOWANCE = 1.25  # a spread that is read from a few benchmarks may be too low


def decide_by_threshold(log_ratio: float, threshold: float) -> Verdict:
    """Return the verdict on one value a side, of which the noise is unknown."""
    return verdict_beyond(log_ratio, math.log1p(threshold) + _ROUNDING)


def usual_spread(sides: Iterable[Sequence[float]]) -> float:
    """Return how much processes differ, given the logarithms of each benchmark on each side.

    Among many noisy benchmarks, a few agree with themselves by luck. The others give them away.
    """
    spreads = sorted(_spread(side) for side in sides if len(side) > 1)
    return spreads[int(_USUAL_QUANTILE * (len(spreads) - 1))] if spreads else 0.0


def decide_unpaired(
    base: Sequence[float], head: Sequence[float], threshold: float, comparisons: int, usual: float = 0.0
) -> Decision:
    """Return the decision on two sides' logarithms, of which at least one side has several.

    `usual` is the `usual_spread` of all the benchmarks in the same processes.
    """
    margin = margin_of(threshold)
    chance = FALSE_ALARM_RATE / comparisons
    processes = min(len(base), len(head))
    centre = median(head) - median(base)
    shift, error, freedom = _yuen(base, head)
    # Half the width of the 95% interval, and of the wider one that allows for all the comparisons.
    near = error * _quantile(freedom, 1 / SURE)
    far = error * _quantile(freedom, chance)
    low = min(shift - near, centre)
    high = max(shift + near, centre)

    def decision(verdict: Verdict, low: float, high: float, reason: Reason | None = None) -> Decision:
        if high - low >= _WIDEST_INTERVAL:
            return Decision(verdict, processes, math.exp(centre), None, None, reason)
        return Decision(verdict, processes, math.exp(centre), math.exp(low), math.exp(high), reason)

    if low > margin and shift > far:
        return decision(Verdict.WORSE, low, high)
    if high < -margin and shift < -far:
        return decision(Verdict.BETTER, low, high)
    if -margin <= low and high <= margin:
        return decision(Verdict.SAME, low, high)

    gap_error = max(_USUAL_ALLOWANCE * usual, _BUSY_SPREAD) * math.sqrt(1 / len(base) + 1 / len(head))
    gap_near = gap_error * NormalDist().inv_cdf(1 - 1 / SURE)
    least_gap = max(margin + gap_near, -gap_error * NormalDist().inv_cdf(chance))
    if _is_far_above(head, base, least_gap):
        return decision(Verdict.WORSE, centre - gap_near, centre + gap_near)
    if _is_far_above(base, head, least_gap):
        return decision(Verdict.BETTER, centre - gap_near, centre + gap_near)

    if is_near_threshold(low, high, margin):
        reason = Reason.NEAR_THRESHOLD
    elif processes < _LEAST_TO_SHOW_NOISE:
        reason = Reason.TOO_FEW_PROCESSES
    else:
        reason = Reason.NOISE
    return decision(Verdict.INCONCLUSIVE, min(shift - far, centre), max(shift + far, centre), reason)


def _yuen(base: Sequence[float], head: Sequence[float]) -> tuple[float, float, float]:
    """Return the difference of the trimmed means, its standard error, and the degrees of freedom."""
    old, old_variance, old_df = _trimmed(base)
    new, new_variance, new_df = _trimmed(head)
    # A lone process is taken to vary as those of the other side do.
    if not old_df or not new_df:
        variance = (old_variance + new_variance) * (1 + max(len(base), len(head)))
        freedom = float(old_df + new_df)
    else:
        variance = old_variance + new_variance
        # The Welch-Satterthwaite equation.
        freedom = variance**2 / (old_variance**2 / old_df + new_variance**2 / new_df)
    return new - old, math.sqrt(variance), round(freedom, 1)


def _is_far_above(upper: Sequence[float], lower: Sequence[float], least_gap: float) -> bool:
    """Return whether a wide gap parts two sides. Only the processes at its edges count, so a stall can't hide it."""
    above = _kept(upper)
    below = _kept(lower)[::-1]
    gap = above[0] - below[0]
    steps = [abs(side[1] - side[0]) for side in (above, below) if len(side) > 1]
    return gap > least_gap and gap > _GAP_IN_STEPS * sum(steps) / len(steps)


def _kept(values: Sequence[float]) -> list[float]:
    """Return the values in order, without a fifth at each end."""
    cut = len(values) // _TRIM_ONE_IN
    return sorted(values)[cut : len(values) - cut]


def _spread(values: Sequence[float]) -> float:
    """Return the standard deviation, as the distances from the median give it, since one stall barely moves those."""
    middle = median(values)
    return median(abs(value - middle) for value in values) / NormalDist().inv_cdf(0.75)


def _trimmed(values: Sequence[float]) -> tuple[float, float, int]:
    """Return the trimmed mean, its variance, and the degrees of freedom."""
    cut = len(values) // _TRIM_ONE_IN
    kept = _kept(values)
    if len(kept) == 1:
        return kept[0], 0.0, 0
    clamped = [kept[0]] * cut + kept + [kept[-1]] * cut
    mean = sum(clamped) / len(clamped)
    variance = sum((value - mean) ** 2 for value in clamped) / (len(kept) * (len(kept) - 1))
    return sum(kept) / len(kept), max(variance, _LEAST_SPREAD**2 / len(kept)), len(kept) - 1


@cache
def _quantile(freedom: float, chance: float) -> float:
    from scipy.special import stdtrit

    return -float(stdtrit(freedom, chance))
