"""Chooses the commands to time again, until a build time is decided or has had its share of the run."""

from collections import Counter

from buildmatrix.judge.budgets import budget_for
from buildmatrix.judge.costs.build_cost import TIME, BuildCosts
from buildmatrix.judge.costs.work import DRIFT, Work
from buildmatrix.judge.delta import TOTAL, Verdict
from buildmatrix.metrics import METRICS

_NARROW_ENOUGH = 1.1  # the factor from the middle of an interval to its end
_LOOKS_CHANGED = 1.1
_MOST_TRIES = 4  # of one command
_SECONDS_FOR_RETRIES = 120
_SECONDS_AT_ONCE = 10  # a matrix nearly always needs this much, so its first round takes it all
_TELLING_SECONDS = 0.3  # a shorter command says little about the machine's speed


def next_pairs(costs: BuildCosts, most: int, must_decide: bool) -> list[int]:
    """Return up to `most` of head's commands. Without `must_decide`, even an open budget gets only a small share."""
    if not (costs.is_comparable and costs.pairable):
        return []
    work = costs.work()
    is_open = costs.verdict_on(TIME, work.base, work.ratio, work.low, work.high) is Verdict.INCONCLUSIVE
    could_close = (
        costs.verdict_on(TIME, work.base, work.ratio, work.best_low, work.best_high) is not Verdict.INCONCLUSIVE
    )
    is_wide = work.high > work.best_high * _NARROW_ENOUGH
    is_needed = (
        is_open and could_close and must_decide and budget_for(costs.budgets, TIME, TOTAL, costs.variant) is not None
    )
    if not (is_wide or (is_open and could_close)):
        return []

    tries = Counter(time.head for time in costs.study.times)
    spent = sum(time.base_seconds + time.head_seconds for time in costs.study.times)
    chosen: list[int] = []
    for number in _by_worth(costs, work, tries):
        price = costs.head.commands[number].seconds + costs.base.commands[costs.matching.partners[number]].seconds
        if is_needed:
            is_affordable = not tries[number] or (tries[number] < _MOST_TRIES and spent + price <= _SECONDS_FOR_RETRIES)
        else:
            is_affordable = not tries[number] and spent + price <= _allowance(costs, work, is_open)
        # Each round may double the study, so that many cores are used without timing much in vain.
        is_cheap = costs.kind == "run" and spent + price <= _SECONDS_AT_ONCE
        if is_affordable and len(chosen) < (most if is_cheap else min(most, max(len(costs.study.times), 1))):
            chosen.append(number)
            spent += price
    return chosen


def _allowance(costs: BuildCosts, work: Work, is_open: bool) -> float:
    """Return the CPU seconds that may go into a figure on which no verdict depends."""
    looks_changed = max(work.ratio, 1 / work.ratio) > _LOOKS_CHANGED
    if costs.kind != "run":
        return max(30 if looks_changed else 2, 0.15 * work.head)
    is_in_doubt = is_open or work.low < 1 + METRICS[TIME].notable < work.high
    return max(20 if is_in_doubt else 2, (0.3 if looks_changed and is_open else 0.12) * work.head)


def _by_worth(costs: BuildCosts, work: Work, tries: Counter[int]) -> list[int]:
    """Return the commands that are worth timing, with those first that narrow the interval most for their price."""
    total = sum(work.variance.values())
    commands = costs.head.commands
    own = sum(work.commands[number] for number in costs.pairable)
    worthwhile = [n for n in costs.pairable if commands[n].sources or work.commands[n] > 0.05 * own]
    if work.variance.get(DRIFT, 0) < total / 2:
        return sorted(worthwhile, key=lambda number: (tries[number], -work.variance.get(number, 0)))
    # What is in doubt is how fast the machine was, and any compile that is not tiny can tell that.
    return sorted(
        worthwhile,
        key=lambda n: (
            tries[n],
            not commands[n].sources,
            work.commands[n] < own / 2,  # one that is most of the work settles most of it
            max(commands[n].seconds, _TELLING_SECONDS**2 / max(commands[n].seconds, 1e-3)),
        ),
    )
