"""Puts head's compile work on the base's scale, and says how far off that may be.

A command that both sides have counts the same on both. One of head's own counts by its ratio to a partner that shared
a core with it. The rest are corrected by how far the paired ones' first times were off. Every time carries the errors
that it came by, so those that both sides share cancel. docs/method.md gives the figures.
"""

import math
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from buildmatrix.judge.costs.matching import Matching
from buildmatrix.results.records import Build, Command, Outside, PairedTime

_DEVIATIONS = 3  # from the middle of an interval to its end
# Standard deviations, as fractions.
_PAIR_ERROR = 0.008
_UNEQUAL_ERROR = 0.05  # of the part of a pair's longer command that ran alone
_LONE_ERROR = 0.05  # of a CPU time that nothing shared a core with
_OCCASION_ERROR = 0.15  # of all the times that one command of buildmatrix took
_UNSEEN_DRIFT = 0.03  # of the machine's speed during a build, which no sample shows
_PAIR_ERROR_SECONDS, _LONE_ERROR_SECONDS = 0.002, 0.004
# The factors by which the time outside the compilers may move: in one run, and between two.
_OUTSIDE_STEADY, _OUTSIDE_PROVED = (1.1, 1.3), (1.5, 2.0)
_LEAST_OUTSIDE_SECONDS = 0.5
_COLD_START_SECONDS = 10  # what the first build with some tools may pay, as for Python's bytecode
DRIFT = "drift"


class _Time(NamedTuple):
    seconds: float
    errors: dict[Hashable, float]  # by source. Two times with one source are off together


class _Range(NamedTuple):
    low: float
    likely: float
    high: float


@dataclass(frozen=True)
class Work:
    """The time of two cold builds on one core, by the base's clock."""

    base: float
    head: float
    commands: list[float]  # head's
    outside: Outside  # head's
    low: float  # here and below: of head over base
    high: float
    best_low: float  # were every command known exactly
    best_high: float
    variance: dict[Hashable, float]  # by source: DRIFT, or the number of one of head's commands

    @property
    def ratio(self) -> float:
        """Return head's time over the base's."""
        return self.head / self.base


def weigh(base: Build, head: Build, matching: Matching, times: list[PairedTime], doubt: float) -> Work:
    """Return the work of two builds. `doubt` is the factor by which head's own times may be off, if none is paired."""
    assert base.outside and head.outside
    old = [
        _Time(c.seconds, {("base", number): _lone_error(c), ("occasion", c.timed_by): _OCCASION_ERROR})
        for number, c in enumerate(base.commands)
    ]
    new = {number: old[twin] for number, twin in matching.shared.items()} | _paired(old, times)
    new |= _unpaired(base, head, matching, new, doubt)
    around = _Time(base.outside.seconds, {("occasion", base.timed_by): _OCCASION_ERROR})
    is_one_run = base.timed_by is not None and base.timed_by == head.timed_by
    twins = [(base.commands[twin], head.commands[number]) for number, twin in matching.shared.items()]
    samples = [(new, old.seconds) for old, new in twins if _is_run_twice(old, new)]
    slowness = max(_drift(samples)[0], 1) if samples else 1
    if has_unseen_compiles(base, head):
        cpu = _growth_of_compiles(base.outside.cpu, head.outside.cpu / slowness, is_one_run)
    else:
        cpu = _growth(base.outside.cpu, head.outside.cpu / slowness, is_one_run, _COLD_START_SECONDS)
    idle = _growth(base.outside.idle, head.outside.idle, True, 0)

    before, after = ([*side, around] for side in (old, new.values()))
    base_total, known = (sum(time.seconds for time in side) for side in (before, after))
    effects: dict[Hashable, float] = defaultdict(float)
    for side, weight in ((after, 1 / known), (before, -1 / base_total)):
        for time in side:
            for source, error in time.errors.items():
                effects[source] += weight * time.seconds * error
    spread = math.exp(_DEVIATIONS * math.hypot(*effects.values()))
    variance: dict[Hashable, float] = defaultdict(float)
    for source, effect in effects.items():
        variance[DRIFT if isinstance(source, tuple) and source[0] == DRIFT else source] += effect**2
    least, most = cpu.low + idle.low, cpu.high + idle.high
    return Work(
        base=base_total,
        head=known + cpu.likely + idle.likely,
        commands=[new[number].seconds for number in range(len(head.commands))],
        outside=head.outside.model_copy(
            update={"cpu": base.outside.cpu + cpu.likely, "idle": base.outside.idle + idle.likely}
        ),
        low=max(known / spread + least, 0) / base_total,
        high=(known * spread + most) / base_total,
        best_low=(known + least) / base_total,
        best_high=(known + most) / base_total,
        variance=variance,
    )


def are_one_build(base: Build, head: Build) -> bool:
    """Return whether two records are of the very same build."""
    return base.build_id is not None and base.build_id == head.build_id


def has_unseen_compiles(base: Build, head: Build) -> bool:
    """Return whether compilers that no wrapper stood before did real work in either of two different builds."""
    seconds = max(build.outside.unwrapped if build.outside else 0 for build in (base, head))
    return not are_one_build(base, head) and seconds > _LEAST_OUTSIDE_SECONDS


def _lone_error(command: Command) -> float:
    return min(_LONE_ERROR + _LONE_ERROR_SECONDS / max(command.seconds, _LONE_ERROR_SECONDS), 0.5)


def _paired(old: list[_Time], times: list[PairedTime]) -> dict[int, _Time]:
    by_command = defaultdict(list)
    for time in times:
        by_command[time.head].append(time)
    paired = {}
    for number, tries in by_command.items():
        ratio = math.exp(fmean(math.log(time.head_seconds / time.base_seconds) for time in tries))
        alone = 1 - min(ratio, 1 / ratio) if all(time.shared_a_core for time in tries) else 1
        error = math.hypot(_PAIR_ERROR + _PAIR_ERROR_SECONDS / tries[0].head_seconds, _UNEQUAL_ERROR * alone)
        partner = old[tries[0].base]
        paired[number] = _Time(ratio * partner.seconds, partner.errors | {number: error / math.sqrt(len(tries))})
    return paired


def _unpaired(base: Build, head: Build, matching: Matching, known: dict[int, _Time], doubt: float) -> dict[int, _Time]:
    """Return the times of head's other commands, each by the clock of the run that timed its counterpart."""
    by_occasions = defaultdict(list)
    for number in matching.own:
        other = matching.partners.get(number, matching.changed.get(number))
        theirs = base.timed_by if other is None else base.commands[other].timed_by
        by_occasions[head.commands[number].timed_by, theirs].append(number)
    times = {}
    for (ours, theirs), numbers in by_occasions.items():
        samples = [(head.commands[n], known[n].seconds) for n in numbers if n in known and head.commands[n].sources]
        # A command that both sides ran tells as much as a pair.
        twins = ((head.commands[n], base.commands[twin]) for n, twin in matching.shared.items())
        samples += [
            (new, old.seconds)
            for new, old in twins
            if _is_run_twice(old, new) and (new.timed_by, old.timed_by) == (ours, theirs)
        ]
        slowness, error, scatter = _drift(samples) if samples else (1, math.log(doubt) / _DEVIATIONS, 1)
        shared: dict[Hashable, float] = {("occasion", theirs): _OCCASION_ERROR, (DRIFT, ours, theirs): error}
        if samples:
            shared["unseen drift", ours, theirs] = _UNSEEN_DRIFT * scatter
        for number in (number for number in numbers if number not in known):
            command = head.commands[number]
            times[number] = _Time(command.seconds / slowness, shared | {number: _lone_error(command) * scatter})
    return times


def _is_run_twice(old: Command, new: Command) -> bool:
    return bool(new.sources and old.seconds) and not new.reused and old.seconds != new.seconds


def _drift(samples: list[tuple[Command, float]]) -> tuple[float, float, float]:
    """Return how much too long head's first times are, the error of that, and how much more they scatter than usual."""
    logs = [math.log(max(command.seconds, 1e-6) / max(seconds, 1e-6)) for command, seconds in samples]
    weights = [1 / (2 * _lone_error(command) ** 2) for command, _ in samples]
    mean = fmean(logs, weights)
    misfit = sum(weight * (value - mean) ** 2 for value, weight in zip(logs, weights, strict=True))
    scatter = math.sqrt(max(1, misfit / max(len(samples) - 1, 1)))
    return math.exp(mean), scatter / math.sqrt(sum(weights)), scatter


def _growth(old: float, new: float, is_one_run: bool, least_fall: float) -> _Range:
    """Return the seconds that head adds outside its compilers. Nothing pairs them, so only a large move counts."""
    steady, proved = (factors[not is_one_run] for factors in (_OUTSIDE_STEADY, _OUTSIDE_PROVED))
    if new > old * proved + _LEAST_OUTSIDE_SECONDS:
        return _Range(new / proved - old, new - old, new * steady - old)
    if old > new * proved + max(least_fall, _LEAST_OUTSIDE_SECONDS):
        return _Range(new / steady - old, new - old, new * proved - old)
    rise = new / steady - old
    return _Range(0, 0, rise if rise > _LEAST_OUTSIDE_SECONDS else 0)


def _growth_of_compiles(old: float, new: float, is_one_run: bool) -> _Range:
    """Return the same where that time holds compiles. Any edit may slow those, so the doubt goes both ways."""
    steady, proved = (factors[not is_one_run] for factors in (_OUTSIDE_STEADY, _OUTSIDE_PROVED))
    return _Range(new / proved - old, new - old, new * (proved if new * proved < old else steady) - old)
