"""Which limit applies to a metric."""

from fnmatch import fnmatchcase
from functools import lru_cache

from buildmatrix.matrix.recipe import Gate, Override, Thresholds
from buildmatrix.results.records import Budget

DEFAULTS = {"runtime": 0.05, "size": 0.02, "build_time": 0.25}
# For metrics with no budget: the change that a report calls better or worse.
NOTABLE = {"build_memory": 0.10, "cpu_memory": 0.10, "gpu_memory": 0.10, "first_call": 0.25}


def budgets_of(gate: Gate) -> list[Budget]:
    budgets = [Budget(metric=metric, limit=limit) for metric, limit in DEFAULTS.items()]
    for table in (gate, *gate.overrides):
        scope = {"name": table.name, "variant": table.variant} if isinstance(table, Override) else {}
        limits = {metric: getattr(table, metric) for metric in Thresholds.model_fields}
        budgets += [
            Budget(metric=metric, limit=limit, **scope) for metric, limit in limits.items() if limit is not None
        ]
    return budgets


def budgets_for_result_files(limit: float | None) -> list[Budget]:
    """Such a file holds only what its maker chose to watch, so all of it is judged."""
    limit = DEFAULTS["runtime"] if limit is None else limit
    return [Budget(metric=metric, limit=limit) for metric in ("runtime", "throughput", "cpu_memory", "gpu_memory")]


@lru_cache(maxsize=1 << 16)
def name_matches(name: str, pattern: str) -> bool:
    """A benchmark goes by its full name, its function's name, or that without its parameters."""
    function = name.partition("::")[2] or name
    forms = (name, function, function.partition("[")[0], function.partition("[")[0].rpartition("::")[2])
    literal_brackets = pattern.replace("[", "[[]")
    return any(fnmatchcase(form, literal_brackets) for form in forms)


def budget_for(budgets: list[Budget], metric: str, name: str, variant: str) -> float | None:
    for budget in reversed(budgets):
        if (
            budget.metric == metric
            and (budget.name == "*" or name_matches(name, budget.name))
            and (budget.variant == "*" or fnmatchcase(variant, budget.variant))
        ):
            return budget.limit
    return None


def threshold_for(budgets: list[Budget], metric: str, name: str, variant: str) -> float:
    limit = budget_for(budgets, metric, name, variant)
    return DEFAULTS.get(metric) or NOTABLE[metric] if limit is None else limit


def is_accepted(patterns: list[str], metric: str, name: str) -> bool:
    """A pattern is METRIC, NAME or METRIC:NAME."""
    return any(
        pattern == metric or name_matches(name, pattern) or name_matches(name, pattern.removeprefix(f"{metric}:"))
        for pattern in patterns
    )
