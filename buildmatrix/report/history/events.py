"""The page's first section: what moved, from the newest night back."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from buildmatrix.judge.tracking.trends import Trends
from buildmatrix.metrics import METRICS, Scope
from buildmatrix.report.findings.evidence import commit_phrase
from buildmatrix.report.history.wording import faults_of, what_changed, where_from
from buildmatrix.report.render.document import code, counted
from buildmatrix.results.nights import Change, Night


@dataclass(frozen=True)
class Item:
    """One line of an event, with what the filters match."""

    text: str
    variant: int | None
    benchmark: str = ""


@dataclass(frozen=True)
class Event:
    """Signals with one cause, or the variants that one night found broken or better, or what it could not compare."""

    kind: Literal["signal", "broken", "gap", "better"]
    night: Night
    title: str
    items: list[Item]


def events_of(trends: Trends) -> list[Event]:
    """Return every event, the newest first."""
    return [event for index in reversed(range(len(trends.nights))) for event in _events_on(trends, index)]


def state_of(night: Night) -> str:
    """Return how a night ended, in a few words."""
    parts = faults_of(night) or ["no signal" if night.reference else "nothing to compare it with"]
    return ", ".join([*parts, *([f"{counted(night.unchecked, 'comparison')} not checked"] if night.unchecked else [])])


def _events_on(trends: Trends, index: int) -> Iterator[Event]:
    night = trends.nights[index]

    def item(change: Change) -> Item:
        benchmark = trends.newest_name(index, change.name) if METRICS[change.metric].scope is Scope.BENCHMARK else ""
        text = f"{what_changed(change)} in {code(change.variant)}"
        return Item(text, trends.variant_of(index, change.variant), benchmark)

    by_cause = defaultdict(list)
    for signal in night.signals:
        by_cause[where_from(signal)].append(item(signal))
    for cause, items in by_cause.items():
        yield Event("signal", night, cause, items)

    # A variant that stays broken for weeks is one event.
    before = {variant.id for variant in trends.nights[index - 1].failures} if index else set()
    if newly := [variant for variant in night.failures if variant.id not in before]:
        items = [Item(f"{code(v.id)}: {v.reason or v.status}", trends.variant_of(index, v.id)) for v in newly]
        yield Event("broken", night, f"At {commit_phrase(night.commit)}", items)
    if night.gaps:
        yield Event("gap", night, f"At {commit_phrase(night.commit)}", [Item(gap, None) for gap in night.gaps])
    if night.improvements:
        yield Event("better", night, f"Seen at {commit_phrase(night.commit)}", [item(c) for c in night.improvements])
