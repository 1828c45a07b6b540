"""The verdict rule for two sets of processes that did not take turns.

It is Yuen's test on the logarithms: Welch's, with a fifth trimmed from each end, so that one stalled
process neither raises an alarm nor hides one. Drift cannot be ruled out, so the whole interval must
be past the threshold.
"""

import math
from collections.abc import Sequence
from functools import cache
from statistics import median

from buildmatrix.judge.delta import Verdict, verdict_beyond
from buildmatrix.judge.rules.sequential import FALSE_ALARM_RATE, SURE, Decision, margin_of

# A few processes can agree by luck. None is taken to be steadier than this.
_LEAST_SPREAD = 0.005
_ROUNDING = 1e-12  # keeps a change of exactly the threshold within it
_WIDEST_INTERVAL = 20  # as a log-ratio; a wider one says nothing
_TRIM_ONE_IN = 5


def decide_by_threshold(log_ratio: float, threshold: float) -> Verdict:
    """Return the verdict on one value a side, of which the noise is unknown."""
    return verdict_beyond(log_ratio, math.log1p(threshold) + _ROUNDING)


def decide_unpaired(base: Sequence[float], head: Sequence[float], threshold: float, comparisons: int) -> Decision:
    """Return the decision on two sides' logarithms, of which at least one side has several."""
    old, old_error, old_df = _trimmed(base)
    new, new_error, new_df = _trimmed(head)
    # A lone process is taken to vary as those of the other side do.
    if not old_df or not new_df:
        error = (old_error + new_error) * (1 + max(len(base), len(head)))
        freedom = float(old_df + new_df)
    else:
        error = old_error + new_error
        # The Welch-Satterthwaite equation.
        freedom = error**2 / (old_error**2 / old_df + new_error**2 / new_df)
    # Half the width of the 95% interval, and of the wider one that allows for all the comparisons.
    near = math.sqrt(error) * _quantile(round(freedom, 1), 1 / SURE)
    far = math.sqrt(error) * _quantile(round(freedom, 1), FALSE_ALARM_RATE / comparisons)
    shift = new - old
    centre = median(head) - median(base)
    margin = margin_of(threshold)
    low, high = min(shift - near, centre), max(shift + near, centre)
    if low > margin and shift > far:
        verdict = Verdict.WORSE
    elif high < -margin and shift < -far:
        verdict = Verdict.BETTER
    elif -margin <= low and high <= margin:
        verdict = Verdict.SAME
    else:
        verdict = Verdict.INCONCLUSIVE
        low, high = min(shift - far, centre), max(shift + far, centre)
    bounds = (math.exp(low), math.exp(high)) if high - low < _WIDEST_INTERVAL else (None, None)
    return Decision(verdict, min(len(base), len(head)), math.exp(centre), *bounds)


def _trimmed(values: Sequence[float]) -> tuple[float, float, int]:
    """Return the trimmed mean, its variance, and the degrees of freedom."""
    cut = len(values) // _TRIM_ONE_IN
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
