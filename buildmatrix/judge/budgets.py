"""Finds the limit that applies to a metric, and holds a delta to it."""

from fnmatch import fnmatchcase
from functools import lru_cache

from buildmatrix.judge.delta import Delta, Reason, Verdict
from buildmatrix.matrix.recipe import Gate, Override, Thresholds
from buildmatrix.metrics import METRICS, Fails
from buildmatrix.results.records import Budget, Manifest


def budgets_of(gate: Gate) -> list[Budget]:
    """Return the default budgets, then the recipe's, then its overrides. The last match wins."""
    budgets = [
        Budget(metric=name, limit=metric.default_budget)
        for name, metric in METRICS.items()
        if metric.default_budget is not None
    ]
    for table in (gate, *gate.overrides):
        scope = {"name": table.name, "variant": table.variant} if isinstance(table, Override) else {}
        limits = {metric: getattr(table, metric) for metric in Thresholds.model_fields}
        budgets += [
            Budget(metric=metric, limit=limit, **scope) for metric, limit in limits.items() if limit is not None
        ]
    return budgets


@lru_cache(maxsize=1 << 16)
def name_matches(name: str, pattern: str) -> bool:
    """Return whether a pattern matches a benchmark's full name, its function's, or that without parameters."""
    function = name.partition("::")[2] or name
    without_parameters = function.partition("[")[0]
    without_class = without_parameters.rpartition("::")[2]
    forms = (name, function, without_parameters, without_class)
    literal_brackets = pattern.replace("[", "[[]")
    return any(fnmatchcase(form, literal_brackets) for form in forms)


def budget_for(budgets: list[Budget], metric: str, name: str, variant: str) -> float | None:
    """Return the limit of the last budget that matches, or None."""
    for budget in reversed(budgets):
        if (
            budget.metric == metric
            and (budget.name == "*" or name_matches(name, budget.name))
            and (budget.variant == "*" or fnmatchcase(variant, budget.variant))
        ):
            return budget.limit
    return None


def threshold_for(budgets: list[Budget], metric: str, name: str, variant: str) -> float:
    """Return the change that is called better or worse: the budget, or else what is notable for the metric."""
    limit = budget_for(budgets, metric, name, variant)
    return METRICS[metric].notable if limit is None else limit


def is_accepted(patterns: list[str], metric: str, name: str) -> bool:
    """Return whether --accept names a delta. A pattern is METRIC, NAME or METRIC:NAME."""
    return any(
        pattern == metric or name_matches(name, pattern) or name_matches(name, pattern.removeprefix(f"{metric}:"))
        for pattern in patterns
    )


def held_to_budget(delta: Delta, manifest: Manifest) -> Delta:
    """Return the delta with its budget, whether it is over that, and whether --accept allows it."""
    budget = budget_for(manifest.budgets, delta.metric, delta.name, delta.variant)
    over_budget = _fails(delta, budget)
    is_named = is_accepted(manifest.accepted, delta.metric, delta.name)
    if delta.reason in (Reason.VARIANT_GONE, Reason.VARIANT_NEW):
        is_named = is_named or is_accepted(manifest.accepted, delta.metric, delta.variant)
    limit = budget_for(manifest.budgets, "max_size", delta.name, delta.variant) if delta.metric == "size" else None
    if limit is not None and isinstance(delta.head, int) and delta.head > limit:
        # Accepting growth is not accepting a size that the host of the wheel will refuse.
        accepted = "max_size" in manifest.accepted and (is_named or not over_budget)
        return delta._replace(
            verdict=Verdict.WORSE, budget=budget, max_size=int(limit), over_budget=True, accepted=accepted
        )
    accepted = is_named and (over_budget or delta.verdict is Verdict.INCONCLUSIVE)
    return delta._replace(budget=budget, over_budget=over_budget, accepted=accepted)


def _fails(delta: Delta, budget: float | None) -> bool:
    match METRICS[delta.metric].fails:
        case Fails.NEVER:
            return False
        case Fails.ALWAYS:
            return delta.verdict is Verdict.WORSE
        case Fails.OVER_BUDGET:
            return delta.verdict is Verdict.MISSING or (delta.verdict is Verdict.WORSE and budget is not None)
