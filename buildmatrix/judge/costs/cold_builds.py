"""What two builds would have cost cold, where they reused compiles.

A build's steps are played back on as many lanes as it was seen to use, and its time outside them is added. A step that
both sides have counts the same on both. A step that did not run is scaled by a sample that did, so that a time from a
busier or a slower machine is brought to this one's. docs/method.md gives the rule.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from buildmatrix.results.records import Build, Step

_UNSCALED_DOUBT = 3  # the factor by which a stored time may be off
_SCALED_DOUBT = 1.3  # once a sample has scaled it
_TELLING_SHARE = 0.02  # a sample tells this machine's speed if it is this much of a build, or takes the seconds below
_TELLING_SECONDS = 1.0


class Costs(NamedTuple):
    """One cold build's costs."""

    wall: float | None
    cpu: float | None
    compiling: float  # the seconds of all compiler commands, added up
    peak_memory: int | None


CostPair = tuple[Costs, Costs]


class _Time(NamedTuple):
    seconds: float
    cpu: float

    def times(self, factor: float) -> "_Time":
        return _Time(self.seconds * factor, self.cpu * factor)


# How much work a stored step is, from its seconds and its CPU time. Load inflates the first, and the second misses
# whatever a step waits for, so both are tried.
Weigh = Callable[[float, float], float]
_WEIGHTS: list[Weigh] = [min, lambda seconds, _cpu: seconds]


def played_back(steps: list[Step], seconds: list[float]) -> float:
    """Return how long steps of these durations take together. A link waits for all before it."""
    now = 0.0
    running: list[tuple[float, int]] = []  # when each ends, and how many lanes it allows
    for step, duration in zip(steps, seconds, strict=True):
        lanes = step.lanes if step.name else 1
        running.sort()
        while running and len(running) >= min(lanes, *(allowed for _, allowed in running)):
            now = max(now, running.pop(0)[0])
        running.append((now + duration, lanes))
    return max((end for end, _ in running), default=now)


def cold_costs(build: Build) -> Costs:
    """Return what a build would have cost cold, from its steps' costs as they were measured."""
    return _costs(build, [_Time(step.seconds, step.cpu) for step in build.steps])


def _costs(build: Build, times: list[_Time]) -> Costs:
    cpu = sum(time.cpu for time in times)
    seconds = [time.seconds for time in times]
    cores = build.machine.cores if build.machine else 1
    wall = build.other_seconds + max(played_back(build.steps, seconds), cpu / max(cores, 1))
    return Costs(wall, build.other_cpu + cpu, sum(seconds), build.peak_memory)


def measured_costs(build: Build) -> Costs:
    """Return a build's costs as its record has them."""
    return Costs(build.wall, build.cpu, sum(command.seconds for command in build.commands), build.peak_memory)


def own_steps(build: Build, other: Build) -> list[Step]:
    """Return the steps of a build that the other lacks."""
    theirs = {step.identity for step in other.steps} - {None}
    return [step for step in build.steps if step.identity not in theirs]


def have_the_same_steps(base: Build, head: Build) -> bool:
    """Return whether two builds are known to run the same compiler commands on the same inputs."""
    old, new = (Counter(step.identity for step in build.steps) for build in (base, head))
    return bool(old) and old == new and None not in old


def is_telling(sample: list[Step], build: Build) -> bool:
    """Return whether timing these steps of a build shows how fast this machine is now."""
    seconds = sum(step.seconds for step in sample if step.name)
    return seconds > 0 and seconds >= min(_TELLING_SECONDS, _TELLING_SHARE * sum(step.seconds for step in build.steps))


def timed_again(build: Build) -> list[Step]:
    """Return the steps that ran only to be timed."""
    return [step for step in build.steps if step.earlier]


def stands_for_this_run(build: Build, other: Build) -> bool:
    """Return whether what sets a build apart from the other was measured in this run, whole or by a sample."""
    is_carried_over = any(step.is_carried_over for step in own_steps(build, other))
    return build.was_timed_here and (not is_carried_over or bool(timed_again(build)))


@dataclass(frozen=True)
class Estimate:
    """The cold costs of a pair of builds."""

    likely: CostPair
    others: list[CostPair]  # the readings that the measurements allow too
    knows_the_speed: bool  # False: it has stored times that no sample has scaled


def estimate(base: Build, head: Build) -> Estimate:
    """Return the cold costs of two builds that this run has made."""
    if base.is_cold and head.is_cold:
        return Estimate((measured_costs(base), measured_costs(head)), [], knows_the_speed=True)
    old, new = ({step.identity for step in build.steps if step.is_carried_over} for build in (base, head))
    knows_the_speed = not old & new or any(is_telling(timed_again(build), build) for build in (base, head))
    likely, *others = (_reading(base, head, weigh) for weigh in _WEIGHTS)
    doubt = _SCALED_DOUBT if knows_the_speed else _UNSCALED_DOUBT
    others += [_reading(base, head, min, factor) for factor in (1 / doubt, doubt)]
    return Estimate(likely, others, knows_the_speed)


def worst_case(base: Build, head: Build) -> CostPair:
    """Return the costs of two builds with the same steps, at their worst for head if none of the base's is trusted."""
    times = {step.identity: _stored(step, min).times(1 / _UNSCALED_DOUBT) for step in base.steps}
    bare = base.model_copy(update={"other_seconds": 0, "other_cpu": 0})
    old, new = (_costs(build, [times[step.identity] for step in build.steps]) for build in (bare, head))
    return old, new


def seconds_in_this_run(build: Build, other: Build) -> list[float]:
    """Return the likely time of each of a build's steps, had it run now."""
    return [time.seconds for time in _times(build, other, min)]


def _stored(step: Step, weigh: Weigh) -> _Time:
    return _Time(weigh(step.seconds, step.cpu), step.cpu)


def _reading(base: Build, head: Build, weigh: Weigh, doubt: float = 1) -> CostPair:
    """Return the two sides' costs, if the times that both carry over are `doubt` times what they seem."""
    old, new = _times(base, head, weigh), _times(head, base, weigh)
    # A step that both have gets one time. It is the base's, unless only head ran it or has a sample.
    prefers_head = bool(timed_again(head)) and not timed_again(base) and not base.is_cold
    of_head = {step.identity: (step, time) for step, time in zip(head.steps, new, strict=True) if step.identity}
    shared: dict[str | None, _Time] = {}
    for step, time in zip(base.steps, old, strict=True):
        if step.identity in of_head:
            twin, its_time = of_head[step.identity]
            chosen = its_time if step.reused and (prefers_head or not twin.reused) else time
            shared[step.identity] = chosen.times(doubt if step.is_carried_over and twin.is_carried_over else 1)
    before, after = (
        _costs(build, [shared.get(step.identity, time) for step, time in zip(build.steps, times, strict=True)])
        for build, times in ((base, old), (head, new))
    )
    # Where a side ran cold, its real time says how far playing back is off.
    for build, costs in ((base, before), (head, after)):
        if build.is_cold and build.wall and costs.wall:
            return _stretched(before, build.wall / costs.wall), _stretched(after, build.wall / costs.wall)
    return before, after


def _stretched(costs: Costs, factor: float) -> Costs:
    return costs._replace(wall=costs.wall and costs.wall * factor)


def _times(build: Build, other: Build, weigh: Weigh) -> list[_Time]:
    """Return each step's time in this run: as it ran, or else its stored time scaled by the build's sample."""
    sample = timed_again(build)
    own = {id(step) for step in own_steps(build, other)}
    is_scaled_whole = is_telling(sample, build)
    earlier = [step.earlier for step in sample if step.earlier]
    slowness = sum(step.seconds for step in sample) / (sum(weigh(*costs) for costs in earlier) or 1)
    cpu_slowness = sum(step.cpu for step in sample) / (sum(cpu for _, cpu in earlier) or 1)
    times = []
    for step in build.steps:
        if step.reused and sample and (is_scaled_whole or id(step) in own):
            times.append(_Time(weigh(step.seconds, step.cpu) * slowness, step.cpu * cpu_slowness))
        elif step.is_carried_over:
            times.append(_stored(step, weigh))
        else:
            times.append(_Time(step.seconds, step.cpu))
    return times
