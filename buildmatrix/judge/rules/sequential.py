"""The verdict rule for noisy series: a betting test, valid however often it is looked at.

The evidence is one log-ratio, head over base, for each block of fresh processes. A gambler bets on
each in turn. If the truth is on the other side of the line bet against, the chance that their wealth
ever reaches w is at most 1/w. docs/method.md explains the choices.

Many series are judged at once, as the rows of an array, since a large matrix has 200,000 of them.
"""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from buildmatrix.judge.delta import Reason, Verdict

FALSE_ALARM_RATE = 0.01
SURE = 20.0  # the wealth that gives each end of an interval 95% confidence
# The gambler's money is split between bold and careful bets.
_STAKES = np.array([0.3, 0.6, 0.9]).reshape(3, 1, 1, 1)
_SCALES = np.array([0.02, 0.06, 0.2]).reshape(3, 1, 1)
_SMALLEST_MARGIN = 0.001
_HALVINGS = 14  # steps of the search for an interval's end

Array = NDArray[np.float64]


class Series(NamedTuple):
    """One comparison's evidence, a log-ratio for each block, and the change that would count."""

    log_ratios: Sequence[float]
    threshold: float


class Decision(NamedTuple):
    """A rule's verdict, the blocks that it took, and head over base with its interval."""

    verdict: Verdict
    blocks: int
    ratio: float
    low: float | None  # None: too few blocks to bound it
    high: float | None
    reason: Reason | None = None  # why it is inconclusive


def margin_of(threshold: float) -> float:
    """Return a threshold as a log-ratio. It is never zero, which no evidence could stay within."""
    return max(math.log1p(threshold), _SMALLEST_MARGIN)


def _padded(rows: Sequence[Sequence[float]]) -> tuple[Array, Array]:
    """Return the values as blocks by series, and 1 where a series has that block."""
    width = max(map(len, rows))
    values = np.array([[*row, *[row[0]] * (width - len(row))] for row in rows]).T.copy()
    return values, (np.arange(width)[:, None] < np.array([len(row) for row in rows])).astype(np.float64)


def _returns(values: Array) -> Array:
    """Return what each bet that the values are above zero multiplies its purse by."""
    returns: Array = _STAKES * np.clip(values / _SCALES, -1, 1)
    returns += 1
    return returns


@np.errstate(over="ignore")
def first_verdicts(series: Sequence[Series], comparisons: int) -> list[tuple[Verdict, int]]:
    """Return each series' verdict, and the number of blocks that reached it. Later blocks never change it."""
    if not series:
        return []
    values, present = _padded([one.log_ratios for one in series])
    margins = np.array([margin_of(one.threshold) for one in series])
    needed = comparisons / FALSE_ALARM_RATE

    def reaches(line: Array, wealth: float) -> NDArray[np.bool_]:
        return np.asarray(_returns(line * present).cumprod(axis=2).mean(axis=(0, 1)) >= wealth)

    # A change must be shown to exist despite all the comparisons, and to be over half the margin.
    up = reaches(values, needed) & reaches(values - margins / 2, SURE)
    down = reaches(-values, needed) & reaches(-values - margins / 2, SURE)
    within = reaches(margins - values, SURE) & reaches(margins + values, SURE)
    signs = zip(series, up.T.tolist(), down.T.tolist(), within.T.tolist(), strict=True)
    return [_first_verdict(*arguments) for arguments in signs]


def _first_verdict(series: Series, up: list[bool], down: list[bool], within: list[bool]) -> tuple[Verdict, int]:
    ratios = series.log_ratios
    for index in range(len(ratios)):
        if up[index] and median(ratios[: index + 1]) > margin_of(series.threshold):
            return Verdict.WORSE, index + 1
        if down[index] and median(ratios[: index + 1]) < -margin_of(series.threshold):
            return Verdict.BETTER, index + 1
        if within[index]:
            return Verdict.SAME, index + 1
    return Verdict.INCONCLUSIVE, len(ratios)


def decide(series: Sequence[Series], comparisons: int) -> list[Decision]:
    """Return each series' verdict, ratio and interval. `comparisons` share the chance of a false alarm."""
    if not (verdicts := first_verdicts(series, comparisons)):
        return []
    used = [one.log_ratios[:count] for one, (_, count) in zip(series, verdicts, strict=True)]
    # Each verdict's interval is at the level of the test behind it, so the two never disagree.
    levels = np.array([comparisons / FALSE_ALARM_RATE if v == Verdict.INCONCLUSIVE else SURE for v, _ in verdicts])
    values, present = _padded(used)
    lows = _lower_bounds(values, present, levels).tolist()
    highs = (-_lower_bounds(-values, present, levels)).tolist()
    decisions = []
    for one, ratios, (verdict, count), low, high in zip(series, used, verdicts, lows, highs, strict=True):
        centre = median(ratios)
        if math.isnan(low) or math.isnan(high):
            decisions.append(Decision(verdict, count, math.exp(centre), None, None))
            continue
        if verdict is Verdict.SAME:
            low, high = max(low, -margin_of(one.threshold)), min(high, margin_of(one.threshold))
            centre = min(max(centre, low), high)
        bounds = math.exp(min(low, centre)), math.exp(max(high, centre))
        decisions.append(Decision(verdict, count, math.exp(centre), *bounds))
    return decisions


@np.errstate(over="ignore")
def _lower_bounds(values: Array, present: Array, levels: Array) -> Array:
    """Return the highest line that each series is shown to be above; NaN where there is none."""

    def is_shown_above(lines: Array) -> NDArray[np.bool_]:
        return np.asarray(_returns((values - lines) * present).prod(axis=2).mean(axis=(0, 1)) >= levels)

    low, high = values.min(axis=0) - _SCALES.max(), values.max(axis=0)
    is_bounded = is_shown_above(low)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_above = is_shown_above(middle)
        low, high = np.where(is_above, middle, low), np.where(is_above, high, middle)
    return np.where(is_bounded, low, np.nan)
