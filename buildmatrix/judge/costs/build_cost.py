"""Deltas of build time and build memory.

A build can take hours, so it cannot be repeated the dozen times that the runtime rule needs. It is
repeated only when it looks over budget, and is called worse only if every further pair agrees.
Two times make a pair only if one command measured both, since a machine's speed changes from day to day.
Where a build reused compiles, its costs are those that cold_builds.py estimates.
"""

from collections.abc import Callable, Iterator
from statistics import median

from buildmatrix.judge.budgets import budget_for, threshold_for
from buildmatrix.judge.costs.cold_builds import (
    CostPair,
    Costs,
    Estimate,
    estimate,
    have_the_same_steps,
    measured_costs,
    stands_for_this_run,
    worst_case,
)
from buildmatrix.judge.delta import TOTAL, Basis, Delta, Reason, Verdict
from buildmatrix.metrics import METRICS, Unit, build_costs
from buildmatrix.results.records import Budget, Build

CONFIRMATIONS = 3
_MOST_PAIRS = 6  # the first, two that leave the cost in doubt, and the confirmations
_TIME = "build_time"
_USABLE_MEMORY = 0.8  # the share that compilers may take; the rest is for everything else

BuildPair = tuple[Build, Build]
Cost = Callable[[Costs], float | None]


def are_one_build(base: Build, head: Build) -> bool:
    """Return whether two records are of the same build, which ran once for both."""
    return base.build_id is not None and base.build_id == head.build_id


def do_the_same_work(base: Build, head: Build, budgets: list[Budget], variant: str) -> bool:
    """Return whether two builds cost the same by identity: they are one, or they run the same compiler commands.

    All else that head does must then fit in the budget even if it is all new, and the stored times are far too long.
    """
    if are_one_build(base, head):
        return True
    if not have_the_same_steps(base, head) or (base.is_cold and head.is_cold):
        return False
    threshold = threshold_for(budgets, _TIME, TOTAL, variant)
    return not _has_risen(_TIME, worst_case(base, head), [_recorded(_TIME)], threshold)


def timed_by(command: str | None, builds: list[Build], others: list[Build]) -> list[Build]:
    """Return the good builds of one side whose costs a command has measured. `others` are the other side's."""
    return [b for b in builds if b.status == "ok" and b.timed_by == command and stands_for_this_run(b, others[0])]


def timed_pairs(base: list[Build], head: list[Build]) -> list[BuildPair]:
    """Return the pairs of good builds that one command of this run has timed, oldest first."""
    return [
        pair
        for command in dict.fromkeys(build.timed_by for build in head)
        for pair in zip(timed_by(command, base, head), timed_by(command, head, base), strict=False)
    ]


def _can_be_repeated(base: list[Build], head: list[Build], budgets: list[Budget], variant: str) -> bool:
    if not (base and head) or any(build.status != "ok" for build in base + head):
        return False
    # A store that cannot keep what a repeat is to time would otherwise have it repeated without end.
    timed = [build.timed_by for build in (base if len(base) > len(head) else head)]
    return timed.count(timed[-1]) <= 2 * _MOST_PAIRS and not do_the_same_work(base[0], head[0], budgets, variant)


def lacks_timed_pair(base: list[Build], head: list[Build], budgets: list[Budget], variant: str) -> bool:
    """Return whether a side must be built again before the times of the two can be compared."""
    return _can_be_repeated(base, head, budgets, variant) and not timed_pairs(base, head)


def were_built_apart(base: list[Build], head: list[Build], trusts_like_hardware: bool) -> bool:
    """Return whether the newest pair of builds comes from two machines.

    A gate trusts like hardware: each of its builds may run in a container of another name.
    """
    pairs = timed_pairs(base, head) or [(base[0], head[0])]
    old, new = (build.machine for build in pairs[-1])
    if not (old and new):
        return False
    return (old.cpu, old.cores) != (new.cpu, new.cores) or (old.identity != new.identity and not trusts_like_hardware)


def _reading(metric: str, base: float, head: float, threshold: float) -> Verdict:
    """Return what one pair of values suggests."""
    if abs(head - base) <= METRICS[metric].floor:
        return Verdict.SAME
    if head > base * (1 + threshold):
        return Verdict.WORSE
    return Verdict.BETTER if base > head * (1 + threshold) else Verdict.SAME


def _unhindered_seconds(costs: Costs) -> float | None:
    """Return an estimate of the build's time on an idle machine.

    Compilers that took longer than all the CPU time of the build were waiting for a core, in that proportion.
    """
    if costs.wall and costs.cpu and costs.compiling > costs.cpu:
        return costs.wall * costs.cpu / costs.compiling
    return costs.wall


def _recorded(metric: str) -> Cost:
    return lambda costs: getattr(costs, METRICS[metric].build_field)


def _signs(metric: str) -> list[Cost]:
    """Return the costs whose rise casts doubt on a metric. Load on the base hides a rise of the wall time alone."""
    if METRICS[metric].unit is Unit.SECONDS:
        return [_recorded(metric), _unhindered_seconds, lambda costs: costs.compiling, lambda costs: costs.cpu]
    return [_recorded(metric)]


def _has_risen(metric: str, pair: CostPair, costs: list[Cost], threshold: float) -> bool:
    """Return whether any of these costs is over the threshold in one pair."""
    values = [(cost(pair[0]), cost(pair[1])) for cost in costs]
    return any(old and new and _reading(metric, old, new, threshold) is Verdict.WORSE for old, new in values)


def is_firm(pair: Estimate, budgets: list[Budget], variant: str) -> bool:
    """Return whether every reading of a pair puts its build time on the same side of the budget."""
    limit = budget_for(budgets, _TIME, TOTAL, variant)
    readings = [pair.likely, *pair.others]
    return limit is None or len({_has_risen(_TIME, each, [_recorded(_TIME)], limit) for each in readings}) == 1


def _evidence(pairs: list[Estimate], budgets: list[Budget], variant: str) -> list[CostPair]:
    """Return the pairs that count.

    The first only raises the question. It was chosen for looking bad, so it is no evidence beside others.
    """
    return [pair.likely for pair in pairs[1:] or pairs if is_firm(pair, budgets, variant)]


def needs_repeat(base: list[Build], head: list[Build], budgets: list[Budget], variant: str) -> bool:
    """Return whether a side should be built once more, to confirm a cost or to get a pair from one run."""
    if not _can_be_repeated(base, head, budgets, variant):
        return False
    pairs = [estimate(*pair) for pair in timed_pairs(base, head)]
    if len(pairs) >= _MOST_PAIRS or len(_evidence(pairs, budgets, variant)) >= CONFIRMATIONS:
        return False
    if not pairs or were_built_apart(base, head, trusts_like_hardware=True) or not is_firm(pairs[-1], budgets, variant):
        return True
    firm = [pair.likely for pair in pairs if is_firm(pair, budgets, variant)]
    return any(
        all(_has_risen(metric, pair, _signs(metric), limit) for pair in firm)
        for metric in build_costs()
        if (limit := budget_for(budgets, metric, TOTAL, variant)) is not None
    )


def cost_deltas(
    base: list[Build], head: list[Build], budgets: list[Budget], variant: str, kind: str
) -> Iterator[Delta]:
    """Yield a delta for each cost that both sides' builds record. `kind` is the manifest's."""
    recorded = measured_costs(base[0]), measured_costs(head[0])
    # `compare` is asked for nothing else than to set two runs side by side.
    if kind == "compare":
        pairs = [Estimate(recorded, [], knows_the_speed=True)]
    else:
        pairs = [estimate(*pair) for pair in timed_pairs(base, head)]
    is_identical = do_the_same_work(base[0], head[0], budgets, variant)
    firm = _evidence(pairs, budgets, variant)
    evidence = firm or [pair.likely for pair in pairs[-1:]] or [recorded]
    # With a repeat lost, the others no longer line up with those that they were built beside.
    has_lost_builds = any(builds[-1].repeat >= len(builds) for builds in (base, head))
    for metric in build_costs():
        cost = _recorded(metric)
        values = [(old, new) for a, b in evidence if (old := cost(a)) and (new := cost(b))]
        if not values:
            continue
        threshold = threshold_for(budgets, metric, TOTAL, variant)
        delta = _measured_delta(variant, metric, values, threshold)
        is_time = METRICS[metric].unit is Unit.SECONDS
        if is_identical:
            yield delta._replace(head=delta.base, ratio=1.0, verdict=Verdict.SAME, reason=None, basis=Basis.IDENTICAL)
            continue
        if any(build.status != "ok" for build in base + head):
            delta = _undecided(delta, Reason.BUILDS_DISAGREE)
        elif is_time and not pairs:
            delta = _undecided(delta, Reason.TIMED_IN_ANOTHER_RUN)
        elif is_time and kind == "gate" and (not firm or _may_be_hidden_by_load(delta, evidence, threshold)):
            delta = _undecided(delta, Reason.NOISE)
        if has_lost_builds and delta.verdict is not Verdict.WORSE:
            delta = _undecided(delta, Reason.NOT_RECORDED)
        yield delta


def _measured_delta(variant: str, metric: str, values: list[tuple[float, float]], threshold: float) -> Delta:
    """Return the delta of a build cost, as measured if it shows on which side of its budget the cost lies."""
    old = median(base for base, _ in values)
    new = median(head for _, head in values)
    delta = Delta(variant, metric, TOTAL, old, new, Verdict.SAME, new / old, samples=len(values), basis=Basis.MEASURED)
    if len(values) > 1:
        ratios = [head / base for base, head in values]
        delta = delta._replace(low=min(ratios), high=max(ratios))
    readings = {_reading(metric, base, head, threshold) for base, head in values}
    if len(values) >= CONFIRMATIONS and readings in ({Verdict.WORSE}, {Verdict.BETTER}):
        return delta._replace(verdict=readings.pop())
    if _reading(metric, old, new, threshold) is Verdict.SAME:
        return delta
    delta = _undecided(delta, Reason.ONE_BUILD_EACH if len(values) == 1 else Reason.BUILDS_DISAGREE)
    return delta._replace(basis=Basis.MEASURED) if is_within_budget(delta) else delta


def _undecided(delta: Delta, reason: Reason) -> Delta:
    return delta._replace(verdict=Verdict.INCONCLUSIVE, reason=reason, basis=None)


def _may_be_hidden_by_load(delta: Delta, evidence: list[CostPair], threshold: float) -> bool:
    """Return whether a time reads as within its budget, while every pair has a sign that it is not."""
    if delta.verdict not in (Verdict.SAME, Verdict.BETTER) and not is_within_budget(delta):
        return False
    if not all(_has_risen(delta.metric, pair, _signs(delta.metric), threshold) for pair in evidence):
        return False
    if len(evidence) < CONFIRMATIONS:
        return True
    # More CPU time in the same wall time, again and again, is work that was spread over more cores.
    waits = [_recorded(delta.metric), _unhindered_seconds]
    return any(_has_risen(delta.metric, pair, waits, threshold) for pair in evidence)


def is_within_budget(delta: Delta) -> bool:
    """Return whether an inconclusive build cost was checked all the same: its one pair reads as cheaper.

    The gain is not proved, since nobody repeats a build for that, but no budget is threatened.
    """
    return delta.reason is Reason.ONE_BUILD_EACH and delta.reads_lower


def job_count_that_fits(peak: int, memory: int) -> int:
    """Return how many compilers of this peak size fit in the memory, and at least 1."""
    return max(1, int(_USABLE_MEMORY * memory // max(peak, 1)))


def jobs_that_fit(build: Build) -> int | None:
    """Return how many of the build's largest compiler fit in its machine, or None where that was not measured."""
    if not (build.peak_memory and build.machine):
        return None
    return job_count_that_fits(build.peak_memory, build.machine.memory)


def arch_seconds(build: Build) -> dict[str, float]:
    """Return the compiler's seconds for each architecture, as sm_NN, and for "host"."""
    seconds: dict[str, float] = {}
    for command in build.commands:
        for arch, spent in (command.arch_seconds or {"host": command.seconds}).items():
            name = f"sm_{arch}" if arch.rstrip("af").isdigit() else "host"
            seconds[name] = seconds.get(name, 0) + spent
    return seconds
