"""The body of a report on other tools' result files, which have no builds to tell of."""

from collections import Counter
from collections.abc import Iterator

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta, Verdict
from buildmatrix.judge.summaries.changes import worst_first
from buildmatrix.judge.summaries.time_spent import Spent, time_spent, total
from buildmatrix.report import phrases
from buildmatrix.report.phrases import Finding, Weight
from buildmatrix.report.render.document import Block, Heading, Paragraph, Table, capped, code, counted, folded, listing
from buildmatrix.units import format_ratio, format_seconds

_MOST_ROWS = 200
_MOST_SLOW = 10
_GAP_TITLES = {Verdict.MISSING: "Missing", Verdict.ADDED: "Added", Verdict.NOT_MEASURED: "Not measured"}


def result_lead(comparison: Comparison) -> str:
    """Return the opening sentence: the format, the two sides, and a count of each verdict."""
    run = comparison.run
    (pair,) = comparison.pairs
    files = Counter(process.variant for process in run.processes)
    old, new = (
        code(side.entry.id) + (f" ({files[side.entry.key]} files)" if files[side.entry.key] > 1 else "")
        for side in (pair.base, pair.head)
    )
    verdicts = Counter(delta.verdict for delta in pair.deltas)
    tally = ", ".join(f"{count:,} {verdict.replace('_', ' ')}" for verdict, count in verdicts.most_common())
    return f"{run.origin.format} results, {new} against {old}: {tally}."


def result_findings(comparison: Comparison) -> Iterator[Finding]:
    """Yield the findings on names that are new, and on errors that have no number to be compared with."""
    (pair,) = comparison.pairs
    if added := [code(delta.name) for delta in pair.deltas if delta.verdict is Verdict.ADDED]:
        yield Finding(Weight.FACT, f"{counted(len(added), 'name')} added: {listing(added)}.")
    problems = comparison.measurements.problems(pair.head.entry.key)
    broken = [
        code(delta.name)
        for delta in pair.deltas
        if delta.verdict is not Verdict.MISSING and delta.name in problems and problems[delta.name].status != "skipped"
    ]
    if broken:
        what = f"{counted(len(broken), 'name')} with an error in the new results had no number in the old"
        yield Finding(Weight.WARNING, f"{what}: {listing(broken, 2)}.")


def result_sections(comparison: Comparison) -> Iterator[Block]:
    """Yield the tables of where the time goes, of every verdict, and of the names without one."""
    tests, groups = time_spent(comparison)
    if tests:
        whole = total("all", tests)
        old, new = (phrases.amount("runtime", seconds) for seconds in (whole.base, whole.head))
        yield Heading("Where the time goes")
        yield Paragraph(
            f"The tests that ran take {old} on the old side and {new} on the new. Families may overlap, "
            "and a family's change counts only the tests that ran on both sides."
        )
        if groups:
            rows = [[code(group.name), f"{group.tests:,}", *_times(group, whole)] for group in groups[:_MOST_SLOW]]
            yield Table(["Families that take the most", "Tests", "Old", "New", "Change"], rows)
        rows = [[code(test.name), *_times(test, whole)] for test in tests[:_MOST_SLOW]]
        yield Table(["The slowest tests", "Old", "New", "Change"], rows)
    deltas = comparison.deltas
    judged = sorted((d for d in deltas if d.has_both_sides), key=worst_first)
    if judged:
        has_intervals = any(delta.low for delta in judged)
        rows = [_row(delta, has_intervals) for delta in judged[:_MOST_ROWS]]
        header = ["Name", "Metric", "Old", "New", "Change", *(["Interval"] if has_intervals else []), "Verdict"]
        table = Table(header, capped(rows, _MOST_ROWS, len(judged)))
        yield from folded(f"Every {'test' if tests else 'result'} ({len(judged):,})", [table])
    for verdict, title in _GAP_TITLES.items():
        gaps = [delta for delta in deltas if delta.verdict == verdict]
        rows = [
            [code(d.name), phrases.amount(d.metric, d.base), phrases.amount(d.metric, d.head), d.note or ""]
            for d in gaps[:_MOST_ROWS]
        ]
        table = Table(["Name", "Old", "New", "Why"], capped(rows, _MOST_ROWS, len(gaps)))
        yield from folded(f"{title}: {counted(len(gaps), 'name')}", [table])


def _times(row: Spent, whole: Spent) -> list[str]:
    cells = [
        f"{format_seconds(seconds)} ({seconds / of:.0%})" if seconds and of else phrases.NOT_MEASURED
        for seconds, of in ((row.base, whole.base), (row.head, whole.head))
    ]
    return [*cells, format_ratio(row.ratio) if row.ratio else ""]


def _row(delta: Delta, has_intervals: bool) -> list[str]:
    return [
        code(delta.name),
        phrases.label(delta.metric),
        phrases.amount(delta.metric, delta.base),
        phrases.amount(delta.metric, delta.head),
        phrases.change(delta),
        *([phrases.interval(delta)] if has_intervals else []),
        phrases.verdict(delta),
    ]
