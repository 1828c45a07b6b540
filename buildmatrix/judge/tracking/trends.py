"""Joins a history's nights into lines that stay whole through renames and changes of machine.

A time from one machine says nothing beside a time from another. So a line is a chain of ratios, each taken on one
machine: a night's level is its reference's, times its ratio to that. The chain is then scaled to end at the newest
time as it was measured. Where a night has no ratio, a new chain starts, and the line has a break. Nothing says how
the two sides of a break stand to each other, so they are drawn level.
"""

import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from buildmatrix.judge.tracking.renames import renamed_benchmarks, under_new_name
from buildmatrix.metrics import CALL_TIMES
from buildmatrix.results.nights import Night, Reading, TrackedVariant

Subject = tuple[str, str]  # a metric, and a benchmark's newest name or TOTAL


class Level(NamedTuple):
    """A time, in the unit of the chain that it belongs to."""

    chain: int
    value: float


class TrendPoint(NamedTuple):
    """One night on a line."""

    night: int  # its index
    chain: int
    value: float
    low: float | None = None
    high: float | None = None
    measured: float | None = None  # on that night's machine; None if it ran as its reference does, and was not timed


@dataclass
class VariantTrend:
    """One variant over all the nights that have it."""

    name: str  # its newest id
    records: dict[int, TrackedVariant] = field(default_factory=dict)  # by the night's index
    times: dict[Subject, list[TrendPoint]] = field(default_factory=lambda: defaultdict(list))


class Trends:
    """The lines of a history. Its nights must be in order."""

    def __init__(self, nights: list[Night]) -> None:
        self.nights = nights
        self.variants: list[VariantTrend] = []
        self._renames = _renames_until_now(nights)
        self._variant_on: dict[tuple[str | None, str | None], int] = {}  # by a night's id and the variant's id then
        self._latest: dict[str, int] = {}  # the variant that last had each id
        self._levels: dict[tuple[str | None, int], dict[Subject, Level]] = defaultdict(dict)
        self._chains = itertools.count()
        references = {night.reference for night in nights}
        for index, night in enumerate(nights):
            # A variant that kept its id has the first claim to its line, before one that was split off from it.
            for record in sorted(night.variants, key=lambda record: record.was != record.id):
                number = self._follow(index, record)
                levels = self._extend(index, number, record)
                if night.id in references:
                    self._levels[night.id, number] = levels
        for variant in self.variants:
            variant.times = {subject: _ending_as_measured(points) for subject, points in variant.times.items()}

    def variant_of(self, index: int, variant: str) -> int | None:
        """Return the place in `variants` of what a night called by an id, or of what it found gone."""
        night = self.nights[index]
        return self._variant_on.get((night.id, variant), self._variant_on.get((night.reference, variant)))

    def newest_name(self, index: int, test: str) -> str:
        """Return what a night's benchmark is called now."""
        return under_new_name(test, self._renames[index]) if self._renames[index] else test

    @cached_property
    def former_names(self) -> dict[str, list[str]]:
        """Return what each benchmark's function was once called, by its newest name."""
        names = defaultdict(list)
        for old, new in self._renames[0].items():
            names[new].append(old)
        return names

    def _follow(self, index: int, record: TrackedVariant) -> int:
        night = self.nights[index]
        number = self._variant_on.get((night.reference, record.was), self._latest.get(record.id))
        if number is None or index in self.variants[number].records:
            number = len(self.variants)
            self.variants.append(VariantTrend(record.id))
        self._variant_on[night.id, record.id] = self._latest[record.id] = number
        self.variants[number].name = record.id
        self.variants[number].records[index] = record
        return number

    def _extend(self, index: int, number: int, record: TrackedVariant) -> dict[Subject, Level]:
        """Add a night to each of a variant's lines, and return its levels."""
        at_reference = self._levels[self.nights[index].reference, number]
        points: dict[Subject, TrendPoint] = {}
        if record.runs_as_reference:
            points = {s: TrendPoint(index, *level) for s, level in at_reference.items() if s[0] in CALL_TIMES}
        for metric, readings in record.readings.items():
            for name, reading in readings.items():
                subject = metric, self.newest_name(index, name)
                if reading.ratio and subject not in at_reference:  # the reference was timed only tonight
                    at_reference[subject] = Level(next(self._chains), reading.value / reading.ratio)
                points[subject] = self._point(index, reading, at_reference.get(subject))
        for subject, point in points.items():
            self.variants[number].times[subject].append(point)
        return {subject: Level(point.chain, point.value) for subject, point in points.items()}

    def _point(self, index: int, reading: Reading, base: Level | None) -> TrendPoint:
        if base is None or not reading.ratio:
            return TrendPoint(index, next(self._chains), reading.value, measured=reading.value)
        low, high = reading.low and reading.low * base.value, reading.high and reading.high * base.value
        return TrendPoint(index, base.chain, reading.ratio * base.value, low, high, reading.value)


def _renames_until_now(nights: list[Night]) -> list[dict[str, str]]:
    """Return, for each night, the newest name of each of its benchmarks that was renamed later."""
    renames: list[dict[str, str]] = [{}]
    for later, earlier in itertools.pairwise(reversed(nights)):
        step = renamed_benchmarks(earlier.benchmarks, later.benchmarks)
        renames.append(renames[-1] | {old: renames[-1].get(new, new) for old, new in step.items()})
    return renames[::-1]


def _ending_as_measured(points: list[TrendPoint]) -> list[TrendPoint]:
    newest = points[-1].chain
    scales = {newest: next((p.measured / p.value for p in reversed(points) if p.chain == newest and p.measured), 1)}
    for later, point in itertools.pairwise(reversed(points)):
        scales.setdefault(point.chain, later.value * scales[later.chain] / point.value)
    scaled = []
    for night, chain, value, low, high, measured in points:
        scale = scales[chain]
        scaled.append(TrendPoint(night, chain, value * scale, low and low * scale, high and high * scale, measured))
    return scaled
