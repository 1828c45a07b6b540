"""The verdict rule for noisy series: a betting test, valid however often it is looked at.

The evidence is one log-ratio, head over base, for each block of fresh processes. A gambler bets on
each in turn. If the truth is on the other side of the line bet against, the chance that their wealth
ever reaches w is at most 1/w. docs/method.md explains the choices.
"""

import math
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

FALSE_ALARM_RATE = 0.01
SURE = 20.0  # the wealth that gives each end of an interval 95% confidence
_BETS = [(stake, scale) for stake in (0.3, 0.6, 0.9) for scale in (0.02, 0.06, 0.2)]
_SMALLEST_MARGIN = 0.001
_WIDEST = 30.0


class Decision(NamedTuple):
    verdict: str
    blocks: int
    ratio: float
    low: float | None  # None: too few blocks to bound it
    high: float | None


class _Gambler:
    """Bets that the values are above zero, with its money split between bold and careful bets."""

    def __init__(self) -> None:
        self._purses = [1.0] * len(_BETS)

    def bet(self, value: float) -> float:
        self._purses = [
            min(purse * (1 + stake * max(-1.0, min(1.0, value / scale))), 1e100)
            for purse, (stake, scale) in zip(self._purses, _BETS, strict=True)
        ]
        return sum(self._purses) / len(_BETS)


def first_verdict(log_ratios: Sequence[float], threshold: float, comparisons: int) -> tuple[str, int]:
    """The verdict, and the number of blocks that reached it. Later blocks never change it."""
    margin, needed = max(math.log1p(threshold), _SMALLEST_MARGIN), comparisons / FALSE_ALARM_RATE
    gamblers = [_Gambler() for _ in range(6)]
    for count, value in enumerate(log_ratios, start=1):
        lines = (value, value - margin / 2, -value, -value - margin / 2, margin - value, margin + value)
        up, far_up, down, far_down, under, over = (g.bet(line) for g, line in zip(gamblers, lines, strict=True))
        if up >= needed and far_up >= SURE and median(log_ratios[:count]) > margin:
            return "worse", count
        if down >= needed and far_down >= SURE and median(log_ratios[:count]) < -margin:
            return "better", count
        if under >= SURE and over >= SURE:
            return "same", count
    return "inconclusive", len(log_ratios)


def decide(log_ratios: Sequence[float], threshold: float, comparisons: int) -> Decision:
    verdict, count = first_verdict(log_ratios, threshold, comparisons)
    used = log_ratios[:count]
    # Each verdict's interval is at the level of the test behind it, so the two never disagree.
    level = comparisons / FALSE_ALARM_RATE if verdict == "inconclusive" else SURE
    low, negated_high = _lower_bound(used, level), _lower_bound([-value for value in used], level)
    centre = median(used)
    if low is None or negated_high is None:
        return Decision(verdict, count, math.exp(centre), None, None)
    if verdict == "same":
        centre = min(max(centre, low), -negated_high)
    return Decision(verdict, count, math.exp(centre), math.exp(min(low, centre)), math.exp(max(-negated_high, centre)))


def _lower_bound(values: Sequence[float], level: float) -> float | None:
    """The highest line that the values are shown to be above."""

    def is_shown_above(line: float) -> bool:
        gambler = _Gambler()
        return [gambler.bet(value - line) for value in values][-1] >= level

    low, high = -_WIDEST, _WIDEST
    if not is_shown_above(low):
        return None
    for _ in range(24):
        middle = (low + high) / 2
        low, high = (middle, high) if is_shown_above(middle) else (low, middle)
    return low
