"""Why a delta is there: the axis that accounts for it, and the functions that gained the time."""

import math
from collections.abc import Callable
from itertools import product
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


Labels = tuple[str, ...]


def blame_axes(base: Entry, head: Entry, value_of: Callable[[Labels], float | None]) -> list[str]:
    """The axes behind head's difference from base; empty where the matrix cannot tell them apart.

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
    shares, whole = {}, math.log(new / old)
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
