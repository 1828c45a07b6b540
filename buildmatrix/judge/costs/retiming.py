"""Chooses the compiler commands that a repeated build runs again. It takes the rest from the store."""

from collections import defaultdict
from collections.abc import Iterable

from buildmatrix.judge.budgets import budget_for
from buildmatrix.judge.costs.build_cost import is_firm, timed_pairs
from buildmatrix.judge.costs.cold_builds import estimate, is_telling, own_steps, seconds_in_this_run
from buildmatrix.judge.delta import TOTAL
from buildmatrix.results.records import Budget, Build, Step

_SAMPLE_SHARE = 0.06  # of the time of the steps that it stands for
_LEAST_SAMPLE_SECONDS = 2.0
_ACCOUNTED_SHARE = 0.8  # of an overrun
_MOST_REPEATED_SHARE = 0.2  # of the base's time; past that, the steps chosen so far are a sample of the rest


def steps_to_time(base: list[Build], head: list[Build], is_base: bool, budgets: list[Budget], variant: str) -> set[str]:
    """Return the identities of the steps that the next build of one side is to run."""
    build, other = (base[0], head[0]) if is_base else (head[0], base[0])
    own = own_steps(build, other)
    pairs = timed_pairs(base, head)
    if not pairs:
        return _identities(_sample(own))
    estimates = [estimate(*pair) for pair in pairs]
    if any(each.knows_the_speed and not is_firm(each, budgets, variant) for each in estimates):
        return _identities(build.steps)  # no sample can settle it
    culprits = _culprits(*pairs[0])
    chosen = [step for step in own if step.name in culprits] or _sample(own)
    if own and budget_for(budgets, "build_memory", TOTAL, variant) is not None:
        chosen.append(max(own, key=lambda step: step.peak_memory))
    if is_base and not is_telling(chosen, build):
        chosen += _sample([step for step in build.steps if step.name])
    return _identities(chosen)


def _identities(steps: Iterable[Step]) -> set[str]:
    return {step.identity for step in steps if step.identity}


def _sample(steps: list[Step]) -> list[Step]:
    """Return the cheapest of some steps, until they are enough to stand for all."""
    wanted = max(_LEAST_SAMPLE_SECONDS, _SAMPLE_SHARE * sum(step.seconds for step in steps))
    sample: list[Step] = []
    for step in sorted(steps, key=lambda step: step.seconds):
        if sum(each.seconds for each in sample) < wanted:
            sample.append(step)
    return sample


def _culprits(base: Build, head: Build) -> set[str]:
    """Return the names of the steps that account for most of what head's take beyond the base's."""
    before, after = (_seconds_by_name(a, b) for a, b in ((base, head), (head, base)))
    excess = {name: seconds - before.get(name, 0) for name, seconds in after.items() if seconds > before.get(name, 0)}
    most_repeated = _MOST_REPEATED_SHARE * sum(seconds_in_this_run(base, head))
    culprits: set[str] = set()
    for name in sorted(excess, key=lambda name: -excess[name]):
        culprits.add(name)
        is_accounted_for = sum(excess[each] for each in culprits) >= _ACCOUNTED_SHARE * sum(excess.values())
        if is_accounted_for or sum(before.get(each, 0) for each in culprits) >= most_repeated:
            break
    return culprits


def _seconds_by_name(build: Build, other: Build) -> dict[str, float]:
    """Return the time of the steps that only this build has."""
    theirs = _identities(other.steps)
    by_name: dict[str, float] = defaultdict(float)
    for step, seconds in zip(build.steps, seconds_in_this_run(build, other), strict=True):
        if step.identity not in theirs:
            by_name[step.name] += seconds
    return dict(by_name)
