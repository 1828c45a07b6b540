"""How a delta, a test and a variant are worded, the same in every part of a report."""

from collections import Counter

from buildmatrix.judge.comparison import Comparison, Pair
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.flags import FlagChange
from buildmatrix.report.document import code, listing
from buildmatrix.units import format_bytes, format_ratio, format_seconds

NOT_MEASURED = "not measured"
METRIC_NAMES = {
    "runtime": "runtime",
    "first_call": "first call",
    "build_time": "build time",
    "size": "size",
    "build_memory": "build memory",
    "cpu_memory": "CPU memory",
    "gpu_memory": "GPU memory",
}


def amount(metric: str, value: float | str | None) -> str:
    if value is None or isinstance(value, str):
        return value or NOT_MEASURED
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
        tests = {test for process in comparison.run.processes for test in process.cells}
        self._uses = Counter(test.partition("::")[2] for test in tests)

    def __call__(self, test: str) -> str:
        function = test.partition("::")[2]
        return function if function and self._uses[function] == 1 else test
