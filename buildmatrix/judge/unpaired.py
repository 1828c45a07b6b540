"""The verdict rule for two sets of processes that did not take turns.

It is Yuen's test on the logarithms: Welch's, with a fifth trimmed from each end, so that one stalled
process neither raises an alarm nor hides one. Drift cannot be ruled out, so the whole interval must
be past the threshold.
"""

import math
from collections.abc import Sequence
from functools import cache
from statistics import median

from buildmatrix.judge.sequential import FALSE_ALARM_RATE, SURE, Decision, margin_of

# A few processes can agree by luck. None is taken to be steadier than this.
_LEAST_SPREAD = 0.005


def decide_by_threshold(log_ratio: float, threshold: float) -> str:
    margin = math.log1p(threshold) + 1e-12
    return "worse" if log_ratio > margin else "better" if log_ratio < -margin else "same"


def decide_unpaired(base: Sequence[float], head: Sequence[float], threshold: float, comparisons: int) -> Decision:
    """Takes logarithms. At least one side has several."""
    (old, old_error, old_df), (new, new_error, new_df) = _trimmed(base), _trimmed(head)
    # A lone process is taken to vary as those of the other side do.
    if not old_df or not new_df:
        error, freedom = (old_error + new_error) * (1 + max(len(base), len(head))), float(old_df + new_df)
    else:
        error = old_error + new_error
        freedom = error**2 / (old_error**2 / old_df + new_error**2 / new_df)
    near, far = (
        math.sqrt(error) * _quantile(round(freedom, 1), chance) for chance in (1 / SURE, FALSE_ALARM_RATE / comparisons)
    )
    shift, centre, margin = new - old, median(head) - median(base), margin_of(threshold)
    low, high = min(shift - near, centre), max(shift + near, centre)
    if low > margin and shift > far:
        verdict = "worse"
    elif high < -margin and shift < -far:
        verdict = "better"
    elif -margin <= low and high <= margin:
        verdict = "same"
    else:
        verdict, low, high = "inconclusive", min(shift - far, centre), max(shift + far, centre)
    bounds = (math.exp(low), math.exp(high)) if high - low < 20 else (None, None)
    return Decision(verdict, min(len(base), len(head)), math.exp(centre), *bounds)


def _trimmed(values: Sequence[float]) -> tuple[float, float, int]:
    """The trimmed mean, its variance, and the degrees of freedom."""
    cut = len(values) // 5
    kept = sorted(values)[cut : len(values) - cut]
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
