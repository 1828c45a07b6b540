"""Where a suite's time goes: its slowest tests, and the families of tests that take the most."""

import re
from collections import defaultdict
from statistics import median
from typing import NamedTuple

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.variants.cells import CellIndex


class Spent(NamedTuple):
    """The seconds that a test, or a family of tests, takes on each side."""

    name: str
    tests: int
    base: float | None  # None: that side ran none of them
    head: float | None
    ratio: float | None  # over the tests that ran on both sides


def time_spent(comparison: Comparison) -> tuple[list[Spent], list[Spent]]:
    """Return the tests and the families of two result files, the slowest first. Few formats record durations."""
    tests = slowest_tests(comparison.measurements, *comparison.run.manifest.pairs[0])
    return tests, families(tests)


def slowest_tests(seen: CellIndex, base: str, head: str) -> list[Spent]:
    """Return every test that took time on either side, the slowest first."""
    old, new = _durations(seen, base), _durations(seen, head)
    ratios = {test: new[test] / old[test] for test in old if test in new}
    return _longest_first([Spent(test, 1, old.get(test), new.get(test), ratios.get(test)) for test in old | new])


def _durations(seen: CellIndex, key: str) -> dict[str, float]:
    """A skip is no quick run, whatever time is written beside it."""
    ran = {test: [c.duration for c in seen.cells(key, test) if c.status != "skipped"] for test in seen.tests(key)}
    return {test: seconds for test, durations in ran.items() if durations and (seconds := median(durations))}


def families(tests: list[Spent]) -> list[Spent]:
    """Return the families, the slowest first: a class, a function with parameters, or tests that begin alike."""
    members: dict[str, list[Spent]] = defaultdict(list)
    for test in tests:
        owner, separator, function = test.name.partition("::") if "::" in test.name else ("", "", test.name)
        stem = re.match(r"(?:test_?)?[^\W_]+_(?=[^\W_])", function)
        parameters = re.match(r"[^\[(/]+[\[(/]", function)
        for prefix in {"" if owner else None, stem and stem[0], parameters and parameters[0]} - {None, "test_"}:
            members[f"{owner}{separator}{prefix}*"].append(test)
    # Where a class has one family only, the narrower name says more.
    narrowest = {(group[0].name, len(group)): name for name, group in sorted(members.items(), key=lambda m: len(m[0]))}
    return _longest_first([total(name, members[name]) for (_, count), name in narrowest.items() if count > 1])


def total(name: str, tests: list[Spent]) -> Spent:
    """Return the sum of some tests, under one name."""
    old = sum(test.base or 0 for test in tests)
    new = sum(test.head or 0 for test in tests)
    on_both_sides = [test for test in tests if test.ratio]
    before = sum(test.base or 0 for test in on_both_sides)
    after = sum(test.head or 0 for test in on_both_sides)
    return Spent(name, len(tests), old or None, new or None, after / before if before else None)


def _longest_first(rows: list[Spent]) -> list[Spent]:
    return sorted(rows, key=lambda row: (-max(row.base or 0, row.head or 0), row.name))
