"""Finds the limit that applies to a metric, and holds a delta to it."""

import glob
import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from buildmatrix.judge.delta import Delta, Reason, Verdict
from buildmatrix.matrix.recipe import Gate, Override, Thresholds
from buildmatrix.metrics import METRICS, Fails, Scope, budget_key
from buildmatrix.results.records import Budget, Difference, Entry, Manifest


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


def following_renames(budgets: list[Budget], entries: list[Entry], pairs: list[tuple[str, str]]) -> list[Budget]:
    """Return the base's budgets, such that an override for a variant also holds for it under head's id."""
    ids = {entry.key: entry.id for entry in entries}
    renames = [(ids[base], ids[head]) for base, head in pairs if ids[base] != ids[head]]
    followed = []
    for budget in budgets:
        followed.append(budget)
        followed += [
            budget.model_copy(update={"variant": glob.escape(new)})
            for old, new in renames
            if fnmatchcase(old, budget.variant) and not fnmatchcase(new, budget.variant)
        ]
    return followed


def _covers(budget: Budget, name: str, variant: str, aliases: Sequence[str]) -> bool:
    is_named = budget.name == "*" or any(name_matches(known, budget.name) for known in (name, *aliases))
    return is_named and (budget.variant == "*" or fnmatchcase(variant, budget.variant))


def budget_for(
    budgets: list[Budget], metric: str, name: str, variant: str, aliases: Sequence[str] = ()
) -> float | None:
    """Return the limit of the last budget that matches the name or one of its aliases, or None."""
    key = budget_key(metric)
    for budget in reversed(budgets):
        if budget.metric == key and _covers(budget, name, variant, aliases):
            return budget.limit
    return None


def with_a_budget(budgets: list[Budget], names: Sequence[str]) -> list[str]:
    """Return those of these metrics that have a budget for anything."""
    budgeted = {budget.metric for budget in budgets}
    return [name for name in names if budget_key(name) in budgeted]


def threshold_for(budgets: list[Budget], metric: str, name: str, variant: str, aliases: Sequence[str] = ()) -> float:
    """Return the change that is called better or worse: the budget, or else what is notable for the metric."""
    limit = budget_for(budgets, metric, name, variant, aliases)
    return METRICS[metric].notable if limit is None else limit


def has_own_budget(budgets: list[Budget], delta: Delta) -> bool:
    """Return whether an override picks the delta by its name."""
    named = [budget for budget in budgets if budget.name != "*"]
    return budget_for(named, delta.metric, delta.name, delta.variant, delta.aliases) is not None


def idle_overrides(manifest: Manifest, deltas: list[Delta]) -> list[tuple[str, str]]:
    """Return the name and variant patterns of the overrides that apply to none of the deltas."""
    ids = {entry.key: entry.id for entry in manifest.entries}
    base_ids = {ids[head]: ids[base] for base, head in manifest.pairs}

    def applies(budget: Budget, delta: Delta) -> bool:
        metric = "size" if budget.metric == "max_size" else budget.metric
        # A test that was not timed has a delta for its runtime alone, and a host benchmark none for GPU memory.
        is_of_its_kind = METRICS[delta.metric].scope is METRICS[metric].scope
        variants = delta.variant, base_ids.get(delta.variant, delta.variant)
        return is_of_its_kind and any(_covers(budget, delta.name, variant, delta.aliases) for variant in variants)

    overrides = [budget for budget in manifest.budgets if (budget.name, budget.variant) != ("*", "*")]
    used = {(b.name, b.variant) for b in overrides if any(applies(b, delta) for delta in deltas)}
    return list(dict.fromkeys((b.name, b.variant) for b in overrides if (b.name, b.variant) not in used))


def accepting(patterns: list[str], delta: Delta) -> list[str]:
    """Return the patterns of --accept that name a delta. Each is METRIC, NAME, VARIANT, or METRIC: and one of those."""
    return [pattern for pattern in patterns if _accepts(pattern, delta)]


def _accepts(pattern: str, delta: Delta) -> bool:
    if pattern in (delta.metric, budget_key(delta.metric)):
        return True
    wanted = pattern.removeprefix(f"{delta.metric}:").removeprefix(f"{budget_key(delta.metric)}:")
    if any(name_matches(name, wanted) for name in (delta.name, *delta.aliases)):
        return True
    # A flag set may well be called "size", and accepting that metric must not accept all else in it.
    is_a_metric = pattern in METRICS and delta.reason is not Reason.VARIANT_GONE
    return not is_a_metric and name_matches(delta.variant, wanted)


def held_to_budget(delta: Delta, manifest: Manifest) -> Delta:
    """Return the delta with its budget, whether it is over that, and whether --accept allows it."""
    budget = budget_for(manifest.budgets, delta.metric, delta.name, delta.variant, delta.aliases)
    over_budget = _fails(delta, budget)
    is_named = bool(accepting(manifest.accepted, delta))
    limit = None
    if delta.metric == "size":
        limit = budget_for(manifest.budgets, "max_size", delta.name, delta.variant, delta.aliases)
    if limit is not None and isinstance(delta.head, int) and delta.head > limit:
        # Accepting growth is not accepting a size that the host of the wheel will refuse.
        accepted = "max_size" in manifest.accepted and (is_named or not over_budget)
        return delta._replace(
            verdict=Verdict.WORSE, budget=budget, max_size=int(limit), over_budget=True, accepted=accepted
        )
    is_unchecked = delta.basis is None and delta.reason is not Reason.VARIANT_NEW
    accepted = is_named and (over_budget or is_unchecked)
    return delta._replace(budget=budget, over_budget=over_budget, accepted=accepted)


def told_though_within_budget(delta: Delta) -> Delta:
    """Return the delta as worse or better if it is shown to have moved notably, and only a wide budget holds it."""
    metric = METRICS[delta.metric]
    if not (delta.verdict is Verdict.SAME and delta.ratio and metric.notable) or delta.reason:
        return delta
    if (
        metric.scope is Scope.BUILD
        and not metric.is_exact
        and abs(float(delta.head or 0) - float(delta.base or 0)) <= metric.floor
    ):
        return delta
    low, high = (delta.ratio, delta.ratio) if metric.is_exact else (delta.low or 0, delta.high or math.inf)
    margin = math.log1p(metric.notable)
    # As for any verdict, the change must be shown to be over half the margin.
    if abs(math.log(delta.ratio)) <= margin or (low < math.exp(margin / 2) and high > math.exp(-margin / 2)):
        return delta
    is_worse = delta.reads_lower == metric.higher_is_better
    return delta._replace(verdict=Verdict.WORSE if is_worse else Verdict.BETTER, reason=Reason.WITHIN_BUDGET)


def _fails(delta: Delta, budget: float | None) -> bool:
    match METRICS[delta.metric].fails:
        case Fails.NEVER:
            return False
        case Fails.ALWAYS:
            return delta.verdict is Verdict.WORSE
        case Fails.OVER_BUDGET:
            return delta.verdict is Verdict.MISSING or (delta.verdict is Verdict.WORSE and budget is not None)
        case Fails.DIFFERS_OVER_BUDGET:
            if budget is None or delta.verdict is not Verdict.CHANGED or delta.basis is None:
                return delta.spoils_the_answer
            return budget == 0 or not is_within(delta.difference, budget)


def is_within(difference: Difference | None, budget: float) -> bool:
    """Return whether two answers are known to differ by no more than a budget."""
    return difference is not None and difference.relative is not None and difference.relative <= budget
