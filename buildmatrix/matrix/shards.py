"""Splits builds among machines. Every machine works out the same split from the recipe alone."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from buildmatrix.matrix.variant import Variant

GITHUB_JOB_LIMIT = 256
_SLACK = 1.25  # how much longer than an even share a shard may be, to keep toolchains whole


class BuiltTogether(NamedTuple):
    """Builds that stay on one machine: a variant, or the two sides of a gate."""

    keys: tuple[str, ...]
    variant: Variant


def split(units: Sequence[BuiltTogether], count: int) -> list[list[BuiltTogether]]:
    """Return the units of each of `count` shards.

    Toolchains stay whole where that is nearly even. Otherwise the shards are even, and cut as few as may be.
    """
    by_toolchain = defaultdict(list)
    for unit in units:
        by_toolchain[unit.variant.torch, unit.variant.cuda, unit.variant.compiler].append(unit)
    groups = list(by_toolchain.values())
    if len(groups) >= count:
        shards: list[list[BuiltTogether]] = [[] for _ in range(count)]
        for group in sorted(groups, key=len, reverse=True):
            min(shards, key=len).extend(group)
        even = math.ceil(len(units) / count)
        if max(map(len, shards)) <= max(even + 1, even * _SLACK):
            return shards
    line = [unit for group in groups for unit in _heavy_beside_light(group)]
    cuts = [math.ceil(index * len(line) / count) for index in range(count + 1)]
    return [line[cuts[index] : cuts[index + 1]] for index in range(count)]


def _heavy_beside_light(units: list[BuiltTogether]) -> list[BuiltTogether]:
    """Return the lightest unit, the heaviest, the next lightest, and so on.

    Any stretch of them then has about its share of the long architecture lists.
    """
    by_cost = sorted(units, key=lambda unit: len(unit.variant.targets))
    from_both_ends = [unit for pair in zip(by_cost, reversed(by_cost), strict=True) for unit in pair]
    return from_both_ends[: len(units)]
