"""Why a delta is there: the axes, parts, flags and functions that account for it."""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import product
from statistics import median
from typing import NamedTuple

from buildmatrix.binary.facts import Binary
from buildmatrix.judge.artifacts import match_artifacts
from buildmatrix.judge.costs.build_cost import arch_seconds
from buildmatrix.judge.delta import Delta, Reason, Verdict
from buildmatrix.judge.flags import LINK, FlagChange
from buildmatrix.judge.pairs import Pair
from buildmatrix.metrics import CALL_TIMES
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Build, Entry

_MOST_GAINS = 5
_LEAST_GAIN = 0.03  # the share of a profile that a function must gain to be named
_MINOR_PART = 5  # a part that moved this many times less than the largest move is not named
_ENOUGH = 0.7  # the share of a change that one axis must account for


class Gain(NamedTuple):
    """A function or kernel that takes longer on head, with its seconds a call on each side."""

    name: str
    is_kernel: bool
    base: float
    head: float


Labels = tuple[str, ...]
Interval = tuple[float, float]


def blame_axes(base: Entry, head: Entry, value_of: Callable[[Labels], float | None]) -> list[str]:
    """Return the axes behind head's difference from base; empty where the matrix cannot tell them apart.

    An axis's effect is read from the variants that differ in it alone, in the same way as these two.
    """
    choices = {axis: tuple(dict.fromkeys([base.axes.get(axis, ""), label])) for axis, label in head.axes.items()}
    differing = [axis for axis, labels in choices.items() if len(labels) > 1]
    if len(differing) <= 1:
        return differing
    values = {labels: value for labels in product(*choices.values()) if (value := value_of(labels))}
    old, new = values.get(tuple(base.axes.values())), values.get(tuple(head.axes.values()))
    if not old or not new or old == new:
        return []
    whole = math.log(new / old)
    shares = {}  # by axis: the part of the whole change that it makes, wherever it alone differs
    for index, (axis, ends) in enumerate(choices.items()):
        effects = [
            math.log(twin / value) / whole
            for labels, value in values.items()
            if labels[index] != ends[-1] and (twin := values.get((*labels[:index], ends[-1], *labels[index + 1 :])))
        ]
        if effects:
            shares[axis] = effects
    if alone := [axis for axis, effects in shares.items() if min(effects) >= _ENOUGH]:
        return [max(alone, key=lambda axis: median(shares[axis]))]
    involved = [axis for axis, effects in shares.items() if max(effects) >= 1 - _ENOUGH]
    return involved if len(involved) > 1 and len(shares) == len(differing) else []


def needed_axes(base: Entry, head: Entry, axes: list[str], intervals: dict[Labels, Interval]) -> list[str]:
    """Return the axes without those on which head's twin, which has the base's label there, may be the same as head."""
    low, high = intervals[tuple(head.axes.values())]
    needed = []
    for axis in axes:
        twin = intervals.get(tuple((head.axes | {axis: base.axes.get(axis, "")}).values()))
        if twin is None or max(twin) < low or min(twin) > high:
            needed.append(axis)
    return needed


def _interval_of(delta: Delta, ratio: float) -> Interval:
    if delta.low is not None and delta.high is not None:
        return delta.low, delta.high
    is_unbounded = delta.metric in CALL_TIMES and delta.verdict is Verdict.INCONCLUSIVE
    return (0, math.inf) if is_unbounded else (ratio, ratio)


def slowdowns_of(pair: Pair) -> list[Delta]:
    """Return one delta for each benchmark that is slower: its runtime's, or else its device time's."""
    found: dict[str, Delta] = {}
    for delta in pair.of(*CALL_TIMES):
        if delta.verdict is Verdict.WORSE:
            found.setdefault(delta.name, delta)
    return list(found.values())


def gains_of(run: Run, base_entry: Entry, head_entry: Entry, benchmark: str) -> list[Gain]:
    """Return what gained time in a benchmark: kernels first, the largest first, and none unless both were profiled."""
    base, head = run.profile_of(base_entry.key, benchmark), run.profile_of(head_entry.key, benchmark)
    if not (base and head):
        return []
    found = [
        Gain(name, is_kernel, old.get(name, 0.0), seconds)
        for is_kernel, old, new in ((True, base.kernels, head.kernels), (False, base.functions, head.functions))
        if old  # without both sides, every function would look new
        for name, seconds in new.items()
        if seconds - old.get(name, 0.0) > _LEAST_GAIN * sum(new.values())
    ]
    return sorted(found, key=lambda gain: (not gain.is_kernel, gain.base - gain.head))[:_MOST_GAINS]


def attribute_to_axes(pairs: list[Pair]) -> None:
    """Give each delta of a matrix that moved the axes that account for it.

    It works from ratios to the baseline, not raw times: only those were taken in the same blocks.
    """
    ratios: dict[tuple[str, str], dict[Labels, float | None]] = {}
    measured: dict[tuple[str, str], dict[Labels, Delta]] = defaultdict(dict)
    for pair in pairs:
        baseline = tuple(pair.base.entry.axes.values())
        labels = tuple(pair.head.entry.axes.values())
        for delta in pair.deltas:
            if delta.reason is not Reason.DIFFERENT_MACHINES:
                ratios.setdefault((delta.metric, delta.name), {baseline: 1.0})[labels] = delta.ratio
                measured[delta.metric, delta.name][labels] = delta
    intervals: dict[tuple[str, str], dict[Labels, Interval]] = {}  # of the subjects that moved somewhere
    for pair in pairs:
        for position, delta in enumerate(pair.deltas):
            if delta.ratio and delta.is_worse_or_better:
                subject = delta.metric, delta.name
                axes = blame_axes(pair.base.entry, pair.head.entry, ratios[subject].get)
                if len(axes) > 1:
                    if subject not in intervals:
                        intervals[subject] = {
                            labels: _interval_of(d, d.ratio) for labels, d in measured[subject].items() if d.ratio
                        }
                    axes = needed_axes(pair.base.entry, pair.head.entry, axes, intervals[subject])
                pair.deltas[position] = delta._replace(axes=axes)


def took_over_from_another(gain: Gain, delta: Delta) -> bool:
    """Return whether a new function takes more than the whole slowdown, and so replaced one of another name."""
    return not gain.base and gain.head > float(delta.head or 0) - float(delta.base or 0)


def suspect_flags(pair: Pair) -> list[FlagChange]:
    """Return the flags that may explain a slowdown. Link flags seldom do, so they count only when alone."""
    return [change for change in pair.flags if change.files != (LINK,)] or pair.flags


def parts_that_moved(base: Build, head: Build) -> list[tuple[str, int]]:
    """Return the parts that account for a change of size, with the bytes that each gained, the largest move first."""
    old, new = base.binary.parts, head.binary.parts
    moves = [(part, new.get(part, 0) - old.get(part, 0)) for part in old | new]
    moves.sort(key=lambda move: -abs(move[1]))
    largest = max((abs(growth) for _, growth in moves), default=0)
    return [(part, growth) for part, growth in moves if abs(growth) > largest / _MINOR_PART]


def members_that_moved(base: Build, head: Build) -> list[tuple[str, int, bool]]:
    """Return the files of wheels that account for a change of size: the packed bytes gained, and whether it is new."""
    old, new = (
        [Binary(name, size) for wheel in build.artifacts for name, size in wheel.packed_sizes.items()]
        for build in (base, head)
    )
    moves = []
    for _, before, after in match_artifacts(old, new) if old and new else []:
        if after:
            moves.append((after.name, after.size - (before.size if before else 0), before is None))
        elif before:
            moves.append((before.name, -before.size, False))
    moves.sort(key=lambda move: -abs(move[1]))
    return [move for move in moves if abs(move[1]) > abs(moves[0][1]) / _MINOR_PART]


def device_compile_seconds(pair: Pair) -> tuple[float, float] | None:
    """Return base's and head's seconds of compiling device code, where their targets differ and the times compare."""
    base, head = pair.base.good_build, pair.head.good_build
    if not (base and head) or pair.was_built_apart or base.binary.targets.keys() == head.binary.targets.keys():
        return None
    before, after = _device_seconds(base), _device_seconds(head)
    return (before, after) if before and after else None


def _device_seconds(build: Build) -> float:
    return sum(seconds for arch, seconds in arch_seconds(build).items() if arch != "host")
