"""The top of the page: what is still worse, and then all else that moved, from the newest night back."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from buildmatrix.judge.delta import TOTAL
from buildmatrix.judge.tracking.standing import gravity, mended_signals, night_that_mends
from buildmatrix.judge.tracking.trends import Trends
from buildmatrix.metrics import METRICS, Scope
from buildmatrix.report.findings.evidence import DAY, commit_phrase
from buildmatrix.report.history.wording import faults_of, what_changed, where_from
from buildmatrix.report.render.document import code, counted, listing
from buildmatrix.results.nights import Change, Night
from buildmatrix.units import format_bytes

_MINOR_PART = 10  # a part that moved this many times less than the largest is not named


@dataclass(frozen=True)
class Item:
    """One line of an event, with what the filters match."""

    text: str
    variant: int | None
    benchmark: str = ""  # all the names that it has had
    gravity: float = 0


@dataclass(frozen=True)
class Event:
    """Signals with one cause, or the variants that one night found broken or better, or what it could not compare."""

    kind: Literal["signal", "broken", "gap", "better"]
    night: Night
    title: str
    items: list[Item]  # the worst first
    mended_on: Night | None = None
    is_standing: bool = False


def searchable(trends: Trends, test: str) -> str:
    """Return a benchmark's newest name and its former ones, a line each."""
    function, bracket, parameters = test.partition("[")
    return "\n".join([test, *(old + bracket + parameters for old in trends.former_names.get(function, []))])


def events_of(trends: Trends) -> list[Event]:
    """Return every event, the newest first."""
    mended = mended_signals(trends)
    return [event for index in reversed(range(len(trends.nights))) for event in _events_on(trends, index, mended)]


def what_is_still_worse(events: list[Event]) -> str | None:
    """Return the page's first sentence, or None if no signal stands and nothing is broken."""
    broken, signals = (
        [item for event in events if event.is_standing and event.kind == kind for item in event.items]
        for kind in ("broken", "signal")
    )
    counts = [counted(len(items), noun) for items, noun in ((broken, "broken variant"), (signals, "signal")) if items]
    worst = f" The worst: {max(signals, key=lambda item: item.gravity).text}." if signals else ""
    return f"{listing(counts)}.{worst}" if counts else None


def state_of(night: Night) -> str:
    """Return how a night ended, in a few words."""
    parts = faults_of(night) or ["no new signal" if night.reference else "nothing to compare it with"]
    return ", ".join([*parts, *([f"{counted(night.unchecked, 'comparison')} not checked"] if night.unchecked else [])])


def _events_on(trends: Trends, index: int, mended: dict[tuple[int, int], int]) -> Iterator[Event]:
    night = trends.nights[index]
    at = f"At {commit_phrase(night.commit)}"

    def event(kind: Literal["signal", "broken"], title: str, items: list[Item], mender: int | None) -> Event:
        if mender is None:
            return Event(kind, night, title, items, is_standing=any(_still_matters(trends, i, index) for i in items))
        later = trends.nights[mender]
        return Event(kind, night, f"{title}. Mended on {later.commit.date[:DAY]}", items, later)

    by_cause = defaultdict(list)
    for number, signal in sorted(enumerate(night.signals), key=lambda each: -gravity(each[1])):
        by_cause[where_from(signal), mended.get((index, number))].append(_item(trends, index, signal))
    for (cause, mender), items in by_cause.items():
        yield event("signal", cause, items, mender)

    # A variant that stays broken for weeks is one event.
    before = {variant.id for variant in trends.nights[index - 1].failures} if index else set()
    by_mender = defaultdict(list)
    for broken in (variant for variant in night.failures if variant.id not in before):
        item = Item(f"{code(broken.id)}: {broken.reason or broken.status}", trends.variant_of(index, broken.id))
        by_mender[night_that_mends(trends, index, broken.id)].append(item)
    for mender, items in by_mender.items():
        yield event("broken", at, items, mender)
    if night.gaps:
        yield Event("gap", night, at, [Item(gap, None) for gap in night.gaps])
    if gains := sorted(night.improvements, key=gravity, reverse=True):
        yield Event("better", night, at, [_item(trends, index, change) for change in gains])


def _still_matters(trends: Trends, item: Item, index: int) -> bool:
    """Return whether an item's variant is still built, or if its night lacked it, whether that loss is the news."""
    records = trends.variants[item.variant].records if item.variant is not None else {}
    return len(trends.nights) - 1 in records or index not in records


def _item(trends: Trends, index: int, change: Change) -> Item:
    variant = trends.variant_of(index, change.variant)
    is_benchmark = change.metric in METRICS and METRICS[change.metric].scope is Scope.BENCHMARK
    text = f"{what_changed(change)} in {code(change.variant)}"
    if (change.metric, change.name) == ("size", TOTAL) and variant is not None:
        text += _by_architecture(trends, index, variant)
    names = searchable(trends, trends.newest_name(index, change.name)) if is_benchmark else ""
    return Item(text, variant, names, gravity(change))


def _by_architecture(trends: Trends, index: int, variant: int) -> str:
    """Return how the parts of a variant's size differ from those of the night's reference."""
    records = trends.variants[variant].records
    old = next((r for night, r in records.items() if trends.nights[night].id == trends.nights[index].reference), None)
    if not (old and old.size_parts and index in records):
        return ""
    new = records[index].size_parts
    moves = [(new.get(part, 0) - old.size_parts.get(part, 0), part) for part in old.size_parts | new]
    moves.sort(key=lambda move: -abs(move[0]))
    named = [
        f"{part.removeprefix('device code ')} {'+' * (growth > 0)}{format_bytes(growth)}"
        for growth, part in moves
        if abs(growth) * _MINOR_PART > abs(moves[0][0])
    ]
    return f"; since the reference, {listing(named, 6)}" if named else ""
