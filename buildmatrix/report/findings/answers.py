"""Words whether the benchmarked calls return what they did."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta, Reason, Verdict
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.summaries.common_causes import cause_of_delta
from buildmatrix.report import phrases
from buildmatrix.report.phrases import Finding, Weight, marked
from buildmatrix.report.render.document import code, counted, listing, strong
from buildmatrix.results.records import Difference
from buildmatrix.units import format_percent

_MOST_CHANGES = 10


def answer_findings(comparison: Comparison, names: phrases.TestNames) -> Iterator[Finding]:
    """Yield each changed answer, the gravest first, then those that vary, and then a count of those that are alike."""
    changed: dict[tuple[str, str, bool, bool], list[tuple[Pair, Delta]]] = defaultdict(list)
    varying: dict[str, dict[str, None]] = defaultdict(dict)  # the tests, by where they vary
    for pair in comparison.pairs:
        for delta in pair.of("answer"):
            if delta.verdict is Verdict.CHANGED:
                changed[delta.name, _how_far(delta.difference), delta.over_budget, delta.accepted].append((pair, delta))
            elif delta.reason is Reason.ANSWER_VARIES:
                where = "one build" if delta.base is None else f"{phrases.who(comparison, [pair])}, but not of its base"
                varying[where][delta.name] = None
    groups = sorted(changed.values(), key=lambda members: _gravest_first(members[0][1]))
    for members in groups[:_MOST_CHANGES]:
        yield _change(comparison, names, members)
    if rest := groups[_MOST_CHANGES:]:
        (pair, first), text = rest[0][0], f"{counted(len(rest), 'more answer')} changed; see the JSON."
        others = [members[0][1] for members in rest]
        yield marked(first, text, Weight.WARNING, cause_of_delta(comparison, pair, first), others)
    for where, tests in varying.items():
        listed = listing([code(names(test)) for test in tests])
        yield Finding(
            Weight.FACT if where == "one build" else Weight.WARNING,
            f"The answer of {listed} varies from run to run in {where}, so it cannot be compared.",
        )
    measured = [delta for delta in comparison.deltas if delta.metric == "answer" and delta.samples]
    if alike := {d.name for d in measured} - {d.name for d in measured if d.verdict is not Verdict.SAME}:
        yield Finding(Weight.FACT, f"The answer is identical on both sides for {counted(len(alike), 'benchmark')}.")


def _gravest_first(delta: Delta) -> tuple[bool, float]:
    relative = delta.difference.relative if delta.difference else None
    return not delta.over_budget or delta.accepted, -(float("inf") if relative is None else relative)


def _change(comparison: Comparison, names: phrases.TestNames, members: list[tuple[Pair, Delta]]) -> Finding:
    pair, delta = members[0]
    who = phrases.who(comparison, [pair for pair, _ in members])
    text = f"{code(names(delta.name))} gives another answer in {who}: {_how_far(delta.difference)}"
    if delta.over_budget and delta.budget is not None:
        text += f" (budget {format_percent(delta.budget)})"
    flags = f" The compiler commands {phrases.flag_list(pair.flags)}." if pair.flags and len(members) == 1 else ""
    passes_unbudgeted = comparison.judges and delta.budget is None and not delta.over_budget
    advice = " To fail on such changes, set gate.answer." if passes_unbudgeted else ""
    finding = marked(delta, f"{text}.{flags}{advice}", Weight.WARNING, cause_of_delta(comparison, pair, delta))
    relative = delta.difference.relative if delta.difference else None
    size = f", by up to {relative * 100:.3g}% of its largest number" if relative else ""
    return replace(finding, brief=f"{code(names(delta.name))} gives another answer{size}.")


def _how_far(difference: Difference | None) -> str:
    if difference is None:
        return "by how much was not measured"
    if difference.unlike:
        return code(difference.unlike)
    if not difference.differing or difference.relative is None:
        return "its numbers are equal, but not their type or their bits"
    return (
        f"{difference.differing:,} of {counted(difference.values, 'number')} changed, by at most "
        f"{strong(f'{difference.absolute:.3g}')}, which is {difference.relative * 100:.3g}% of the largest"
    )
