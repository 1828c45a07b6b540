"""The verdict rule for noisy series, which may be looked at after every block.

A series has one log-ratio, head over base, for each block of fresh processes. `evidence.py` weighs it, and
this module says how much evidence each verdict needs. docs/method.md explains the choices.
"""

import math
from collections.abc import Sequence
from itertools import cycle, islice
from statistics import median
from typing import NamedTuple

import numpy as np

from buildmatrix.judge.delta import Reason, Verdict
from buildmatrix.judge.rules.evidence import SeriesTable, evidence_by_block, lower_bounds

FALSE_ALARM_RATE = 0.01
SURE = 20.0  # the evidence that gives each end of an interval 95% confidence
_SMALLEST_MARGIN = 0.001
_CLEAN_WOBBLE = 0.3  # of the margin: how far blocks differ even on a quiet machine
_BATCH = 2000  # series weighed at once; the arrays of more would not fit the processor's cache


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


def is_near_threshold(low: float, high: float, margin: float) -> bool:
    """Return whether an interval of log-ratios holds the margin, and neither no change nor twice the margin."""
    return 0 < low <= margin <= high < 2 * margin or -2 * margin < low <= -margin <= high < 0


def by_direction_alone(decision: Decision) -> Decision:
    """Return a proved change that sits at the threshold as worse or better, for where no budget hangs on its side."""
    if decision.reason is not Reason.NEAR_THRESHOLD or (decision.low or 0) <= 1 <= (decision.high or math.inf):
        return decision
    return decision._replace(verdict=Verdict.WORSE if decision.ratio > 1 else Verdict.BETTER, reason=None)


def first_verdicts(series: Sequence[Series], comparisons: int) -> list[tuple[Verdict, int]]:
    """Return each series' verdict, and the number of blocks that reached it. Later blocks never change it."""
    return [verdict for batch in _batches(series) for verdict in _first_verdicts(batch, comparisons)]


def decide(series: Sequence[Series], comparisons: int) -> list[Decision]:
    """Return each series' verdict, ratio and interval. `comparisons` share the chance of a false alarm."""
    return [decision for batch in _batches(series) for decision in _decide(batch, comparisons)]


def _batches(series: Sequence[Series]) -> list[Sequence[Series]]:
    return [series[start : start + _BATCH] for start in range(0, len(series), _BATCH)]


def _first_verdicts(series: Sequence[Series], comparisons: int) -> list[tuple[Verdict, int]]:
    rising = SeriesTable.of([one.log_ratios for one in series])
    falling = rising.mirrored()
    margins = np.array([margin_of(one.threshold) for one in series])
    needed = comparisons / FALSE_ALARM_RATE
    # A change must be shown to exist despite all the comparisons, and to be over half the margin.
    up = (evidence_by_block(rising, 0) >= needed) & (evidence_by_block(rising, margins / 2) >= SURE)
    down = (evidence_by_block(falling, 0) >= needed) & (evidence_by_block(falling, margins / 2) >= SURE)
    within = (evidence_by_block(rising, -margins) >= SURE) & (evidence_by_block(falling, -margins) >= SURE)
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


def _decide(series: Sequence[Series], comparisons: int) -> list[Decision]:
    verdicts = _first_verdicts(series, comparisons)
    intervals = _intervals(series, SURE)
    decisions = [
        _decision(one, *verdict, *interval) for one, verdict, interval in zip(series, verdicts, intervals, strict=True)
    ]

    # Blocks that came after a verdict narrow its interval. Where they contradict it, they are left out.
    contradicted = [
        place for place, one in enumerate(series) if not _bears_out(one, verdicts[place][0], *intervals[place])
    ]
    decisive = [_first_blocks(series[place], decisions[place].blocks) for place in contradicted]
    for place, one, interval in zip(contradicted, decisive, _intervals(decisive, SURE), strict=True):
        decisions[place] = _decision(one, *verdicts[place], *interval)

    # An inconclusive interval is at the level that "worse" would have needed, so that it agrees with its verdict.
    undecided = [place for place, (verdict, _) in enumerate(verdicts) if verdict is Verdict.INCONCLUSIVE]
    strict_intervals = _intervals([series[place] for place in undecided], comparisons / FALSE_ALARM_RATE)
    if_clean = first_verdicts([_cleaned(series[place]) for place in undecided], comparisons)
    for place, strict, (clean_verdict, _) in zip(undecided, strict_intervals, if_clean, strict=True):
        decision = _decision(series[place], *verdicts[place], *strict)
        if clean_verdict is Verdict.INCONCLUSIVE:
            decisions[place] = decision._replace(low=None, high=None, reason=Reason.TOO_FEW_PROCESSES)
        elif is_near_threshold(*intervals[place], margin_of(series[place].threshold)):
            decisions[place] = decision._replace(reason=Reason.NEAR_THRESHOLD)
        else:
            decisions[place] = decision._replace(reason=Reason.NOISE)
    return decisions


def _bears_out(series: Series, verdict: Verdict, low: float, high: float) -> bool:
    """Return whether all the blocks of a series, and their interval, say what the verdict says."""
    margin = margin_of(series.threshold)
    match verdict:
        case Verdict.WORSE:
            return low > 0 and median(series.log_ratios) > margin
        case Verdict.BETTER:
            return high < 0 and median(series.log_ratios) < -margin
        case Verdict.SAME:
            return -margin <= low and high <= margin
    return True


def _first_blocks(series: Series, count: int) -> Series:
    return Series(series.log_ratios[:count], series.threshold)


def _intervals(series: Sequence[Series], level: float) -> list[tuple[float, float]]:
    """Return the log-ratios that each series is shown to lie between; NaN for an end that it does not have."""
    if not series:
        return []
    table = SeriesTable.of([one.log_ratios for one in series])
    lows = lower_bounds(table, level)
    highs = -lower_bounds(table.mirrored(), level)
    return list(zip(lows.tolist(), highs.tolist(), strict=True))


def _decision(series: Series, verdict: Verdict, blocks: int, low: float, high: float) -> Decision:
    centre = median(series.log_ratios)
    if math.isnan(low) or math.isnan(high):
        return Decision(verdict, blocks, math.exp(centre), None, None)
    if verdict is Verdict.SAME:
        margin = margin_of(series.threshold)
        low = max(low, -margin)
        high = min(high, margin)
        centre = min(max(centre, -margin), margin)
    elif verdict is Verdict.INCONCLUSIVE:
        # An interval that lay within the margin would read as "same", and one beyond it as a change.
        edge = math.copysign(margin_of(series.threshold), centre)
        low = min(low, edge)
        high = max(high, edge)
    return Decision(verdict, blocks, math.exp(centre), math.exp(min(low, centre)), math.exp(max(high, centre)))


def _cleaned(series: Series) -> Series:
    """Return as many blocks as a quiet machine would give, of no change or of a clear one, as the series reads."""
    margin = margin_of(series.threshold)
    size = abs(median(series.log_ratios))
    centre = max(size, 2 * margin) if size > margin else 0
    wobble = _CLEAN_WOBBLE * margin
    blocks = islice(cycle([centre + wobble, centre - wobble]), len(series.log_ratios))
    return Series(list(blocks), series.threshold)
