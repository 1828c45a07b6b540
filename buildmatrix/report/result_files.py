"""The body of a report on other tools' result files, which have no builds to tell of."""

from collections import Counter
from collections.abc import Iterator

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.time_spent import Spent, families, slowest_tests, total
from buildmatrix.report import phrases
from buildmatrix.report.document import Block, Heading, Paragraph, Table, capped, code, counted, folded, strong
from buildmatrix.units import format_ratio, format_seconds

_MOST_ROWS = 200
_MOST_SLOW = 10


def result_lead(comparison: Comparison) -> str:
    run, (pair,) = comparison.run, comparison.pairs
    assert run.imported
    files = Counter(process.variant for process in run.processes)
    old, new = (
        code(side.entry.id) + (f" ({files[side.entry.key]} files)" if files[side.entry.key] > 1 else "")
        for side in (pair.base, pair.head)
    )
    verdicts = Counter(delta.verdict for delta in pair.deltas)
    tally = ", ".join(f"{count:,} {verdict.replace('_', ' ')}" for verdict, count in verdicts.most_common())
    return f"{run.imported.format} results, {new} against {old}: {tally}."


def time_spent(comparison: Comparison) -> tuple[list[Spent], list[Spent]]:
    """Empty for the formats that record no test's duration."""
    tests = slowest_tests(comparison.measurements, *comparison.run.manifest.pairs[0])
    return tests, families(tests)


def result_sections(comparison: Comparison) -> Iterator[Block]:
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
    judged = sorted((d for d in deltas if d.base is not None and d.head is not None), key=phrases.worst_first)
    if judged:
        has_intervals = any(delta.low for delta in judged)
        rows = [_row(delta, has_intervals) for delta in judged[:_MOST_ROWS]]
        header = ["Name", "Metric", "Old", "New", "Change", *["Interval"] * has_intervals, "Verdict"]
        table = Table(header, capped(rows, _MOST_ROWS, len(judged)))
        yield from folded(f"Every test ({len(judged):,})", [table]) if tests else [table]
    for verdict, title in (("missing", "Missing"), ("added", "Added"), ("not_measured", "Not measured")):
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
        phrases.METRIC_NAMES[delta.metric],
        phrases.amount(delta.metric, delta.base),
        phrases.amount(delta.metric, delta.head),
        phrases.change(delta),
        *[phrases.interval(delta)] * has_intervals,
        strong(delta.verdict) if delta.verdict in ("worse", "better") else delta.verdict,
    ]
