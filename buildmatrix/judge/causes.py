"""Why a delta is there: the axes, parts, flags and functions that account for it."""

import math
from collections import defaultdict
from collections.abc import Callable
from itertools import product
from statistics import median
from typing import NamedTuple

from buildmatrix.binary.facts import Binary
from buildmatrix.judge.artifacts import match_artifacts
from buildmatrix.judge.delta import Delta, Reason, Verdict
from buildmatrix.judge.flags import LINK, FlagChange
from buildmatrix.judge.pairs import Pair
from buildmatrix.metrics import CALL_TIMES
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Build, Entry, Profile

_MOST_GAINS = 5
_LEAST_GAIN = 0.03  # the share of a profile that a kernel must gain to be named
_USUAL_SAMPLES = 200  # of a profile that does not say
_STANDARD_ERRORS = 3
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


def gains_of(run: Run, pair: Pair, benchmark: str) -> list[Gain]:
    """Return what gained time in a benchmark: kernels first, the largest first, and none unless both were profiled."""
    base, head = (run.profile_of(side.entry.key, benchmark) for side in (pair.base, pair.head))
    if not (base and head):
        return []
    found = [
        Gain(name, True, base.kernels.get(name, 0.0), seconds)
        for name, seconds in head.kernels.items()
        if base.kernels  # without both sides, every kernel would look new
        if seconds - base.kernels.get(name, 0.0) > _LEAST_GAIN * sum(head.kernels.values())
    ]
    runtime = pair.delta("runtime", benchmark)
    if base.functions and head.functions and runtime and runtime.verdict is Verdict.WORSE:
        found += _sampled_gains(base, head, float(runtime.base or 0), float(runtime.head or 0))
    return sorted(found, key=lambda gain: (not gain.is_kernel, gain.base - gain.head))[:_MOST_GAINS]


def _sampled_gains(base: Profile, head: Profile, before: float, after: float) -> list[Gain]:
    """Return the functions whose share of the measured runtime grew by more than sampling could account for.

    If others lost much of that, time has only moved between names, as it does with another compiler or library.
    """
    old, new = base.functions, head.functions
    samples = min(profile.samples or _USUAL_SAMPLES for profile in (base, head))
    old_whole, new_whole = sum(old.values()), sum(new.values())
    moves = []
    for name in old | new:
        sides = (old.get(name, 0) / old_whole, before), (new.get(name, 0) / new_whole, after)
        variance = sum(max(share * (1 - share), 1 / samples) * runtime**2 for share, runtime in sides) / samples
        move = Gain(name, False, *(share * runtime for share, runtime in sides))
        if abs(move.head - move.base) > _STANDARD_ERRORS * math.sqrt(variance):
            moves.append(move)
    lost = sum(max(0, move.base - move.head) for move in moves)
    gained = [move for move in moves if move.head > move.base]
    is_explained = lost <= (after - before) / 2 and all(g.head - g.base <= 1.5 * (after - before) for g in gained)
    return gained if is_explained else []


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
                axes = _with_uncleared_axes(pair, delta, axes, measured[subject])
                pair.deltas[position] = delta._replace(axes=axes)


def _with_uncleared_axes(pair: Pair, delta: Delta, axes: list[str], others: dict[Labels, Delta]) -> list[str]:
    """Return the blamed axes, and each other one that differs and that no variant clears of the blame.

    One is cleared if most of the change is shown without it, or if alone it is shown to do little.
    """
    base, head = pair.base.entry.axes, pair.head.entry.axes

    def share_of(ratio: float) -> float:
        return math.log(ratio) / math.log(delta.ratio or 1)

    def is_cleared(axis: str) -> bool:
        without = others.get(tuple((head | {axis: base.get(axis, "")}).values()))
        alone = others.get(tuple((base | {axis: head[axis]}).values()))
        if alone and alone.verdict is Verdict.SAME:
            return True
        if without and without.verdict is delta.verdict and share_of(without.ratio or 1) >= _ENOUGH:
            return True
        ends = _interval_of(alone, alone.ratio) if alone and alone.ratio else (0, math.inf)
        return all(0 < end < math.inf and share_of(end) < 1 - _ENOUGH for end in ends)

    differing = [axis for axis in head if head[axis] != base.get(axis, "")]
    return [axis for axis in differing if axis in axes or not is_cleared(axis)] if axes else []


def suspect_flags(pair: Pair, delta: Delta, pairs: list[Pair]) -> list[FlagChange]:
    """Return the flags that may explain a slowdown. Link flags seldom do, so they count only when alone.

    Where some axes are blamed, the flags that the other axes bring are left out.
    """
    base, flags = pair.base.entry.axes, pair.flags
    unblamed = pair.head.entry.axes | {axis: base.get(axis, "") for axis in delta.axes}
    if delta.axes and unblamed != base:
        twin = next((other for other in pairs if other.head.entry.axes == unblamed), None)
        flags = [change for change in flags if twin and change not in twin.flags]
    return [change for change in flags if change.files != (LINK,)] or flags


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
