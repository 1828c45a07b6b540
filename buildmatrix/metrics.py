"""The one table of metrics. Every list of metrics elsewhere is derived from it.

To add a benchmark's metric, add a row here, give `Cell` a field of its name, and fill that where it is measured.
It is then judged, budgeted, reported and bisected as its row says.

The command line imports this module to print its help, so it imports nothing heavy.
"""

from enum import Enum, auto
from typing import NamedTuple

_KIB = 1024
_MIB = 1024 * _KIB


class Unit(Enum):
    """What a metric's values are."""

    SECONDS = auto()
    BYTES = auto()
    RATE = auto()  # of anything, in whatever time its maker chose
    TEXT = auto()


class Scope(Enum):
    """What a metric has one value for."""

    BENCHMARK = auto()
    BUILD = auto()


class Fails(Enum):
    """When a metric that got worse fails a gate."""

    OVER_BUDGET = auto()  # and when its value is lost
    DIFFERS_OVER_BUDGET = auto()  # it has no better or worse
    ALWAYS = auto()
    NEVER = auto()


class Verbs(NamedTuple):
    """The words that follow a benchmark or a build in a sentence about a change."""

    worse: str
    better: str
    maybe_worse: str
    maybe_better: str


class Metric(NamedTuple):
    """One row of the table."""

    name: str
    label: str
    unit: Unit
    scope: Scope
    verbs: Verbs | None = None  # None: its changes have sentences of their own
    is_exact: bool = False  # one value is proof; otherwise the metric is noisy
    higher_is_better: bool = False
    floor: float = 0.0  # a smaller difference is the doing of the allocator, the scheduler or the linker
    default_budget: float | None = None  # a fraction
    notable: float = 0.0  # the fraction that is called better or worse where no budget applies
    recipe_position: int | None = None  # its place among the keys of [gate]; None: a recipe cannot budget it
    budgeted_as: str | None = None  # a metric whose budget, and whose name in --accept, hold for this one too
    fails: Fails = Fails.OVER_BUDGET
    depends_on_machine: bool = False  # values from two machines give no verdict
    is_bisected: bool = False
    is_measured_here: bool = True  # False: only other tools' result files have it
    is_in_result_files: bool = False
    echoes: str | None = None  # a metric whose change, in the same direction, makes a sentence on this one needless
    restates: str | None = None  # a metric whose delta, with the same verdict, makes this one's delta needless


def _needs(what: str) -> Verbs:
    return Verbs(f"needs more {what}", f"needs less {what}", f"may need more {what}", f"may need less {what}")


def _has(worse: str, better: str) -> Verbs:
    return Verbs(f"has {worse}", f"has {better}", f"may have {worse}", f"may have {better}")


def _is(worse: str, better: str) -> Verbs:
    return Verbs(f"is {worse}", f"is {better}", f"may be {worse}", f"may be {better}")


# Reports and JSON list metrics in this order.
_ROWS = (
    Metric(
        name="runtime",
        label="runtime",
        unit=Unit.SECONDS,
        scope=Scope.BENCHMARK,
        verbs=_is("slower", "faster"),
        default_budget=0.05,
        notable=0.05,
        recipe_position=1,
        depends_on_machine=True,
        is_bisected=True,
        is_in_result_files=True,
    ),
    Metric(
        name="device_time",
        label="device time",
        unit=Unit.SECONDS,
        scope=Scope.BENCHMARK,
        verbs=_is("slower on the device", "faster on the device"),
        notable=0.05,
        budgeted_as="runtime",
        depends_on_machine=True,
        is_bisected=True,
        echoes="runtime",
    ),
    Metric(
        name="throughput",
        label="rate",
        unit=Unit.RATE,
        scope=Scope.BENCHMARK,
        verbs=_has("a lower rate", "a higher rate"),
        higher_is_better=True,
        notable=0.05,
        depends_on_machine=True,
        is_measured_here=False,
        is_in_result_files=True,
        restates="runtime",
    ),
    Metric(
        name="first_call",
        label="first call",
        unit=Unit.SECONDS,
        scope=Scope.BENCHMARK,
        verbs=_has("a slower first call", "a faster first call"),
        floor=0.002,
        notable=0.25,
        depends_on_machine=True,
        echoes="runtime",
    ),
    Metric(
        name="cpu_memory",
        label="CPU memory",
        unit=Unit.BYTES,
        scope=Scope.BENCHMARK,
        verbs=_needs("CPU memory"),
        floor=2 * _MIB,
        notable=0.10,
        recipe_position=5,
        is_bisected=True,
        is_in_result_files=True,
    ),
    Metric(
        name="gpu_memory",
        label="GPU memory",
        unit=Unit.BYTES,
        scope=Scope.BENCHMARK,
        verbs=_needs("GPU memory"),
        floor=64 * _KIB,
        notable=0.10,
        recipe_position=6,
        is_bisected=True,
        is_in_result_files=True,
    ),
    Metric(
        name="answer",
        label="answer",
        unit=Unit.TEXT,
        scope=Scope.BENCHMARK,
        is_exact=True,
        recipe_position=7,
        fails=Fails.DIFFERS_OVER_BUDGET,
        depends_on_machine=True,
    ),
    Metric(
        name="size",
        label="size",
        unit=Unit.BYTES,
        scope=Scope.BUILD,
        verbs=_is("bigger", "smaller"),
        is_exact=True,
        floor=_KIB,  # a small function, with its symbols
        default_budget=0.02,
        notable=0.02,
        recipe_position=2,
        is_bisected=True,
    ),
    Metric(
        name="build_time",
        label="build time",
        unit=Unit.SECONDS,
        scope=Scope.BUILD,
        verbs=Verbs("takes longer", "is quicker", "may take longer", "may be quicker"),
        floor=0.5,
        default_budget=0.25,
        notable=0.05,
        recipe_position=3,
        depends_on_machine=True,
        is_bisected=True,
    ),
    Metric(
        name="build_memory",
        label="build memory",
        unit=Unit.BYTES,
        scope=Scope.BUILD,
        verbs=_needs("memory"),
        floor=16 * _MIB,
        notable=0.10,
        recipe_position=4,
        is_bisected=True,
    ),
    Metric(
        name="device_code",
        label="device code",
        unit=Unit.TEXT,
        scope=Scope.BUILD,
        is_exact=True,
        fails=Fails.NEVER,
    ),
    Metric(
        name="coverage",
        label="coverage",
        unit=Unit.TEXT,
        scope=Scope.BUILD,
        is_exact=True,
        fails=Fails.ALWAYS,
        is_bisected=True,
    ),
    # Hazards have no deltas. This stands for the search for one kind, which can be unchecked like any comparison.
    Metric(name="hazard", label="hazard", unit=Unit.TEXT, scope=Scope.BUILD, is_exact=True, fails=Fails.NEVER),
)
METRICS = {metric.name: metric for metric in _ROWS}

CALL_TIMES = ("runtime", "device_time")  # what a caller waits for, and the GPU's own part in a call


def measured_per_benchmark() -> list[str]:
    """Return the numbers that buildmatrix measures for each benchmark."""
    rows = [metric for metric in METRICS.values() if metric.scope is Scope.BENCHMARK]
    return [metric.name for metric in rows if metric.is_measured_here and not metric.is_exact]


def budget_key(name: str) -> str:
    """Return the name under which a metric, or max_size, has its budget."""
    return (name in METRICS and METRICS[name].budgeted_as) or name


def budgetable_per_benchmark() -> list[str]:
    """Return the numbers of a benchmark that a recipe can budget, which are those worth further blocks."""
    return [name for name in measured_per_benchmark() if METRICS[budget_key(name)].recipe_position is not None]


def in_result_files() -> list[str]:
    """Return the metrics that other tools' result files can hold."""
    return [name for name, metric in METRICS.items() if metric.is_in_result_files]


def build_costs() -> list[str]:
    """Return the noisy metrics of a build."""
    return [name for name, metric in METRICS.items() if metric.scope is Scope.BUILD and not metric.is_exact]


def bisected() -> list[str]:
    """Return the metrics that `bisect` follows."""
    return [name for name, metric in METRICS.items() if metric.is_bisected]


def recipe_keys() -> list[str]:
    """Return the metrics that a recipe can budget, in the order of its schema."""
    positions = {name: metric.recipe_position for name, metric in METRICS.items() if metric.recipe_position is not None}
    return sorted(positions, key=lambda name: positions[name])
