"""Says which of a history's signals and broken variants a later night has mended, and which still stand."""

import math
from collections import defaultdict

from buildmatrix.binary.coverage import RANK
from buildmatrix.judge.delta import TOTAL
from buildmatrix.judge.tracking.trends import Trends
from buildmatrix.metrics import CALL_TIMES, METRICS
from buildmatrix.results.nights import Change, TrackedVariant

Place = tuple[int, int]  # a night's index, and a signal's among those of that night
_Subject = tuple[int | None, str, str]  # a variant's number, a metric, and a newest name


def gravity(change: Change) -> float:
    """Return a key by which the worst change is the largest. What is lost, or has no ratio, is worse than any ratio."""
    return abs(math.log(change.ratio)) if change.ratio else math.inf


def mended_signals(trends: Trends) -> dict[Place, int]:
    """Return the night that mended each signal, for those that one did.

    A number is mended when the gains since have made up for all the signals on it. The records do not say whether a
    hazard or a changed answer is still there, so those stand for as long as their variant does.
    """
    mended: dict[Place, int] = {}
    standing: dict[_Subject, dict[Place, Change]] = defaultdict(dict)
    gained: dict[_Subject, float] = {}  # the ratio of the gains since a subject's oldest standing signal
    for index, night in enumerate(trends.nights):
        for gain in night.improvements:
            if standing.get(subject := _subject(trends, index, gain)):
                gained[subject] = gained.get(subject, 1) * (gain.ratio or 1)
        for subject, signals in list(standing.items()):
            record = trends.variants[subject[0]].records.get(index) if subject[0] is not None else None
            if record and not record.has_failed and _is_back(trends, index, record, signals, subject, gained):
                mended |= dict.fromkeys(standing.pop(subject), index)
                gained.pop(subject, None)
        for number, signal in enumerate(night.signals):
            standing[_subject(trends, index, signal)][index, number] = signal
    return mended


def _subject(trends: Trends, index: int, change: Change) -> _Subject:
    return trends.variant_of(index, change.variant), change.metric, trends.newest_name(index, change.name)


def _is_back(
    trends: Trends,
    index: int,
    record: TrackedVariant,
    signals: dict[Place, Change],
    subject: _Subject,
    gained: dict[_Subject, float],
) -> bool:
    (_, metric, name), first = subject, next(iter(signals.values()))
    if metric == "coverage":
        return RANK.get(record.cover.get(name, ""), -1) >= RANK.get(str(first.base), math.inf)
    if metric == "size" and name == TOTAL and first.max_size:
        return record.size is not None and not record.is_over_max_size
    if metric == "size" and name == TOTAL:
        limit = first.base * (1 + METRICS[metric].notable) if isinstance(first.base, float | int) else 0
        return record.size is not None and (first.head is None or record.size <= limit)
    if metric in CALL_TIMES and first.head is None:
        return any(trends.newest_name(index, test) == name for test in record.readings.get(metric, {}))
    if subject not in gained or metric not in METRICS:
        return False
    left = gained[subject] * math.prod(signal.ratio or math.inf for signal in signals.values())
    return left <= 1 + METRICS[metric].notable


def night_that_mends(trends: Trends, index: int, variant: str) -> int | None:
    """Return the first night on which a variant that is broken on this one works again."""
    number = trends.variant_of(index, variant)
    records = trends.variants[number].records if number is not None else {}
    working = (night for night, record in records.items() if record.size is not None and not record.has_failed)
    return next((night for night in working if night > index), None)
