"""The few findings that a report shows unfolded: one for each cause, the gravest first, with what to do about it."""

import math
import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import TOTAL, Delta
from buildmatrix.judge.summaries.changes import leans_worse
from buildmatrix.metrics import METRICS, Scope
from buildmatrix.report import phrases
from buildmatrix.report.phrases import UNCHECKED, Finding, Weight
from buildmatrix.report.render.document import code, counted, listing
from buildmatrix.units import format_ratio

MOST_HEADLINES = 5
_MOST_BRIEFS = 2  # behind one finding
_MOST_PATTERNS = 3  # of one metric; more give way to the metric's name


class Headlines(NamedTuple):
    """What is in sight at the top of a report."""

    news: list[str]
    unchecked: str | None
    left_out: str | None  # says how many more causes there are, if any of them is bad news


def headlines(comparison: Comparison, findings: Sequence[Finding]) -> Headlines:
    """Return the headlines of a comparison, given all its findings with the gravest first."""
    # With nothing to compare, the plain facts are all that there is to tell.
    least = Weight.BETTER if comparison.pairs or comparison.judges else Weight.FACT
    groups: dict[Hashable, list[Finding]] = defaultdict(list)
    for number, finding in enumerate(findings):
        if finding.weight <= least:
            groups[number if finding.cause is None else finding.cause].append(finding)
    names = phrases.TestNames(comparison)
    unchecked, causes = groups.pop(UNCHECKED, None), list(groups.values())
    bad = [group for group in causes[MOST_HEADLINES:] if group[0].weight < Weight.BETTER]
    failing = sum(group[0].weight <= Weight.OVER_BUDGET for group in bad) if comparison.judges else 0
    left_out = f"The details have {counted(len(bad), 'more finding')}" + f", {failing} of them failing" * bool(failing)
    return Headlines(
        [_told_together(comparison, names, group) for group in causes[:MOST_HEADLINES]],
        _told_together(comparison, names, unchecked) if unchecked else None,
        f"{left_out}." if bad else None,
    )


def _told_together(comparison: Comparison, names: phrases.TestNames, group: list[Finding]) -> str:
    first, *rest = group
    briefs = list(dict.fromkeys(finding.brief or finding.text for finding in rest if not finding.deltas))
    more = [f"The details have {len(briefs) - _MOST_BRIEFS} more."] if len(briefs) > _MOST_BRIEFS else []
    numbers = _other_numbers(comparison, names, first, [delta for finding in rest for delta in finding.deltas])
    return " ".join([first.text, *numbers, *briefs[:_MOST_BRIEFS], *more, *_how_to_accept(comparison, group)])


def _other_numbers(
    comparison: Comparison, names: phrases.TestNames, first: Finding, deltas: list[Delta]
) -> Iterator[str]:
    """Yield a sentence each for what else is over budget, worse and better."""
    told = {(delta.metric, delta.name) for delta in first.deltas}
    over, worse, better = titles = "Also over budget:", "Also worse:", "Also better:"
    kinds: dict[str, dict[str, list[Delta]]] = {title: defaultdict(list) for title in titles}
    for delta in deltas:
        if (delta.metric, delta.name) not in told:
            fails = delta.over_budget and not delta.accepted
            kinds[over if fails else worse if leans_worse(delta) else better][delta.metric].append(delta)
    if comparison.judges and (again := [delta for delta in deltas if (delta.metric, delta.name) in told]):
        variants = dict.fromkeys(code(phrases.variant_label(comparison, delta.variant)) for delta in again)
        yield f"It also changes in {listing(list(variants))}."
    for title, by_metric in kinds.items():
        if by_metric:
            yield f"{title} {listing([_numbers(names, each, first.deltas) for each in by_metric.values()])}."


def _numbers(names: phrases.TestNames, deltas: list[Delta], told: Sequence[Delta]) -> str:
    """Return the form "runtime of 9 benchmarks (up to 3.1x)", for deltas of one metric."""
    metric = deltas[0].metric
    deltas = [delta for delta in deltas if delta.name == TOTAL] or deltas
    subjects = list(dict.fromkeys(delta.name for delta in deltas))
    ratios = [delta.ratio for delta in deltas if delta.ratio]
    furthest = format_ratio(max(ratios, key=lambda ratio: abs(math.log(ratio)))) if ratios else "from nothing"
    ends = "up to " * (len(set(map(format_ratio, ratios))) > 1) + furthest
    is_one_told = any(delta.metric == metric and delta.name != TOTAL for delta in told)
    if subjects == [TOTAL]:
        return f"{'total ' * is_one_told}{phrases.label(metric)} ({ends})"
    noun = "benchmark" if METRICS[metric].scope is Scope.BENCHMARK else "file"
    noun = f"other {noun}" if is_one_told else noun
    whose = code(names(subjects[0])) if len(subjects) == 1 else counted(len(subjects), noun)
    return f"{phrases.label(metric)} of {whose} ({ends})"


def _how_to_accept(comparison: Comparison, group: list[Finding]) -> Iterator[str]:
    failing = [pattern for finding in group for pattern in finding.accept]
    # A test that breaks on head leaves its other metrics unchecked, and those must be accepted with it.
    subjects = {pattern.partition(":")[2] for pattern in failing}
    gaps = [delta for delta in comparison.account.unchecked if delta.problem_side == "head"]
    also = [each for delta in gaps for each in phrases.patterns_for(delta) if each.partition(":")[2] in subjects]
    by_metric: dict[str, dict[str, None]] = defaultdict(dict)
    for pattern in (*failing, *also):
        by_metric[pattern.partition(":")[0]][pattern] = None
    patterns = [
        pattern
        for metric, own in by_metric.items()
        for pattern in ([metric] if metric in own or len(own) > _MOST_PATTERNS else own)
    ]
    if patterns:
        options = " ".join(f"--accept {shlex.quote(pattern)}" for pattern in patterns)
        yield f"Fix the regression, or accept it by running the gate with {code(options)}."
