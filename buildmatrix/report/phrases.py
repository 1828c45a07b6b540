"""How a delta, a test and a variant are worded, the same in every part of a report."""

import math
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum

from buildmatrix.judge.comparison import Comparison, Pair
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.flags import FlagChange
from buildmatrix.report.document import code, listing, strong
from buildmatrix.units import format_bytes, format_ratio, format_seconds

NOT_MEASURED = "not measured"
METRIC_NAMES = {
    "runtime": "runtime",
    "throughput": "rate",
    "first_call": "first call",
    "build_time": "build time",
    "size": "size",
    "build_memory": "build memory",
    "cpu_memory": "CPU memory",
    "gpu_memory": "GPU memory",
}


class Weight(IntEnum):
    FAILURE = 0
    OVER_BUDGET = 1
    WORSE = 2
    WARNING = 3
    BETTER = 4
    FACT = 5


@dataclass(frozen=True)
class Finding:
    weight: Weight
    text: str


def marked(delta: Delta, text: str, weight: Weight) -> Finding:
    if delta.accepted:
        return Finding(Weight.WARNING, f"{strong('Accepted with --accept:')} {text}")
    if delta.over_budget:
        label = "Over budget:" if delta.budget is not None and delta.verdict == "worse" else "Fails:"
        return Finding(Weight.OVER_BUDGET, f"{strong(label)} {text}")
    return Finding(weight, text[0].upper() + text[1:])


def worst_first(delta: Delta) -> tuple[bool, int, float]:
    rank = {"missing": 0, "worse": 1, "inconclusive": 2, "better": 3}.get(delta.verdict, 4)
    size = abs(math.log(delta.ratio)) if delta.ratio else math.inf if rank in (1, 3) else 0
    return not delta.over_budget or delta.accepted, rank, -size


def who(comparison: Comparison, pairs: list[Pair]) -> str:
    if comparison.judges and len(comparison.pairs) == 1:
        return "head" if comparison.run.manifest.kind == "gate" else code(pairs[0].head.entry.label)
    if len(pairs) == len(comparison.pairs) > 2:
        return "every variant"
    return listing([code(pair_label(pair, comparison)) for pair in pairs])


def amount(metric: str, value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or NOT_MEASURED
    if metric == "throughput":
        return f"{value:.4g}"
    return format_seconds(value) if metric in ("runtime", "first_call", "build_time") else format_bytes(value)


def before_and_after(delta: Delta) -> str:
    return f"{amount(delta.metric, delta.base)} → {amount(delta.metric, delta.head)}"


def change(delta: Delta) -> str:
    return "" if delta.ratio is None else format_ratio(delta.ratio)


def interval(delta: Delta) -> str:
    if delta.low is None or delta.high is None:
        return ""
    return f"{format_ratio(delta.low)} to {format_ratio(delta.high)}"


def pair_label(pair: Pair, comparison: Comparison) -> str:
    base, head = pair.base.entry, pair.head.entry
    return f"{base.id} → {head.id}" if comparison.judges and base.id != head.id else head.label


def flag_list(changes: list[FlagChange], most: int = 5) -> str:
    lost, gained = ([code(c.flag) for c in changes if c.is_gained == side] for side in (False, True))
    return "; ".join(f"{verb} {listing(flags, most)}" for verb, flags in (("lost", lost), ("gained", gained)) if flags)


class TestNames:
    """A test without its file, unless another file has one of that name."""

    __test__ = False

    def __init__(self, comparison: Comparison) -> None:
        tests = {test for key in comparison.outcomes for test in comparison.measurements.tests(key)}
        # Other tools' names may hold "::" for other reasons.
        tests = set() if comparison.run.imported else tests
        self._uses = Counter(test.partition("::")[2] for test in tests)

    def __call__(self, test: str) -> str:
        function = test.partition("::")[2]
        return function if function and self._uses[function] == 1 else test
