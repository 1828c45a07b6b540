"""Splits builds among machines. Every machine works out the same split from the recipe alone."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from buildmatrix.matrix.variant import Variant

GITHUB_JOB_LIMIT = 256
_SLACK = 1.25  # how much longer than an even share a shard may be, to keep toolchains whole


class Unit(NamedTuple):
    """Builds that stay on one machine: a variant, or the two sides of a gate."""

    keys: tuple[str, ...]
    variant: Variant


def split(units: Sequence[Unit], count: int) -> list[list[Unit]]:
    """Whole toolchains where that is nearly even; otherwise even, with as few toolchains cut as may be."""
    by_toolchain = defaultdict(list)
    for unit in units:
        by_toolchain[unit.variant.torch, unit.variant.cuda, unit.variant.compiler].append(unit)
    groups = list(by_toolchain.values())
    if len(groups) >= count:
        shards: list[list[Unit]] = [[] for _ in range(count)]
        for group in sorted(groups, key=len, reverse=True):
            min(shards, key=len).extend(group)
        even = math.ceil(len(units) / count)
        if max(map(len, shards)) <= max(even + 1, even * _SLACK):
            return shards
    line = [unit for group in groups for unit in _heavy_beside_light(group)]
    cuts = [-(-index * len(line) // count) for index in range(count + 1)]
    return [line[cuts[index] : cuts[index + 1]] for index in range(count)]


def _heavy_beside_light(units: list[Unit]) -> list[Unit]:
    """So that any stretch of them has about its share of the long architecture lists."""
    by_cost = sorted(units, key=lambda unit: len(unit.variant.targets))
    return [by_cost[index // 2 if index % 2 == 0 else -1 - index // 2] for index in range(len(by_cost))]
