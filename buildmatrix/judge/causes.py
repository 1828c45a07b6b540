"""Why a delta is there: the axis that accounts for it, and the functions that gained the time."""

import math
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from buildmatrix.results.folder import Run
from buildmatrix.results.records import Entry

_MOST_GAINS = 5
_ENOUGH = 0.7  # the share of a change that one axis must account for


class Gain(NamedTuple):
    name: str
    is_kernel: bool
    base: float
    head: float


def blame_axes(base: Entry, head: Entry, entries: list[Entry], value_of: Callable[[str], float | None]) -> list[str]:
    """The axes behind head's difference from base; empty where the matrix cannot tell them apart.

    An axis's effect is read from the variants that differ in it alone, in the same way as these two.
    """
    differing = [axis for axis in head.axes if base.axes.get(axis) != head.axes[axis]]
    old, new = value_of(base.key), value_of(head.key)
    if len(differing) <= 1 or not old or not new or old == new:
        return differing if len(differing) == 1 else []
    values = {tuple(entry.axes.items()): value for entry in entries if (value := value_of(entry.key))}
    shares = {}
    for axis in differing:
        effects = []
        for labels, value in values.items():
            axes = dict(labels)
            is_between = all(axes[name] in (base.axes[name], head.axes[name]) for name in axes)
            twin = values.get(tuple({**axes, axis: head.axes[axis]}.items()))
            if is_between and axes[axis] == base.axes[axis] and twin:
                effects.append(math.log(twin / value) / math.log(new / old))
        if effects:
            shares[axis] = effects
    if alone := [axis for axis, effects in shares.items() if min(effects) >= _ENOUGH]:
        return [max(alone, key=lambda axis: median(shares[axis]))]
    involved = [axis for axis, effects in shares.items() if max(effects) >= 1 - _ENOUGH]
    return involved if len(involved) > 1 and len(shares) == len(differing) else []


def gains_of(run: Run, base_entry: Entry, head_entry: Entry, benchmark: str) -> list[Gain]:
    """Kernels first, and the largest gain first; empty unless both sides were profiled."""
    base, head = run.profile_of(base_entry.key, benchmark), run.profile_of(head_entry.key, benchmark)
    if not (base and head):
        return []
    found = [
        Gain(name, is_kernel, old.get(name, 0.0), seconds)
        for is_kernel, old, new in ((True, base.kernels, head.kernels), (False, base.functions, head.functions))
        if old  # without both sides, every function would look new
        for name, seconds in new.items()
        if seconds - old.get(name, 0.0) > 0.03 * sum(new.values())
    ]
    return sorted(found, key=lambda gain: (not gain.is_kernel, gain.base - gain.head))[:_MOST_GAINS]
