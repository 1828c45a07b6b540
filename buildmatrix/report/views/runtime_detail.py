"""The folded sections about benchmarks."""

from collections.abc import Iterator

from buildmatrix import metrics
from buildmatrix.binary.names import brief
from buildmatrix.judge.causes import gains_of, slowdowns_of
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.summaries.changes import AFTER_EVERY_DELTA, worst_first
from buildmatrix.judge.summaries.references import against_references
from buildmatrix.judge.variants.cells import describe_problem
from buildmatrix.report import phrases
from buildmatrix.report.phrases import side_label
from buildmatrix.report.render.document import Block, Heading, Paragraph, Table, capped, code, folded
from buildmatrix.results.records import Cell
from buildmatrix.units import format_ratio, format_seconds

_SLOWEST = 5
_MOST_ROWS = 300


def runtime_sections(comparison: Comparison) -> list[Block]:
    """Return the folded sections on every benchmark, references, profiles and the slowest tests."""
    names = phrases.TestNames(comparison)
    return [
        *folded("Every benchmark", _benchmarks(comparison, names)),
        *folded("Against plain PyTorch", _against_references(comparison, names)),
        *folded("Where the time went", _profiles(comparison, names)),
        *folded("The slowest tests", _slowest(comparison, names)),
    ]


def _benchmarks(comparison: Comparison, names: phrases.TestNames) -> Iterator[Block]:
    seen = comparison.measurements
    deltas = {(p.head.entry.key, d.name): d for p in comparison.pairs for d in p.of("runtime")}
    lines: list[tuple[str, str, bool]] = []  # test, variant, and whether it stands for all variants
    for test in dict.fromkeys(test for key in comparison.outcomes for test in seen.tests(key)):
        present = [key for key in comparison.outcomes if seen.problem(key, test) or seen.typical(key, test, "runtime")]
        problems = {describe_problem(cell) if (cell := seen.problem(key, test)) else None for key in present}
        if len(problems) == 1 and None not in problems:
            lines.append((test, present[0], True))
        else:
            lines += [(test, k, False) for k in present if seen.problem(k, test) or not seen.is_reference(k, test)]
    if len(lines) > _MOST_ROWS:
        lines.sort(key=lambda line: worst_first(d) if (d := deltas.get((line[1], line[0]))) else AFTER_EVERY_DELTA)
    rows = []
    others = _besides_runtime(comparison, metrics.measured_per_benchmark())
    header = [
        "Benchmark",
        "Variant",
        "Time",
        "Change",
        "Interval",
        "Verdict",
        "Processes",
        *map(phrases.heading, others),
    ]
    for test, key, is_all in lines[:_MOST_ROWS]:
        start = [code(names(test)), "all" if is_all else side_label(comparison, comparison.outcomes[key])]
        delta = deltas.get((key, test))
        if (problem := seen.problem(key, test)) and not (delta and delta.ratio):
            row = [*start, describe_problem(problem)]
            rows.append(row + [""] * (len(header) - len(row)))
            continue
        runtime = phrases.amount("runtime", seen.typical(key, test, "runtime"))
        rest = [phrases.amount(metric, seen.typical(key, test, metric)) for metric in others]
        judged = ["", "", "", str(len(seen.cells(key, test)))]
        if delta and delta.ratio is not None:
            judged = [
                phrases.change(delta),
                phrases.interval(delta) or "unbounded",
                phrases.verdict(delta),
                str(delta.samples),
            ]
            runtime = phrases.amount("runtime", delta.head)
        rows.append([*start, runtime, *judged, *rest])
    if rows:
        yield Table(header, capped(rows, _MOST_ROWS, len(lines)))
        yield Paragraph(
            "Each change is the median ratio of interleaved processes, and its time is the base's time by that ratio. "
            "Memory is one call's peak above what was held before it."
        )


def _besides_runtime(comparison: Comparison, names: list[str]) -> list[str]:
    """Return the metrics that get a column of their own. Without a GPU, device time gets none."""
    used_gpu = any(cell.uses_gpu for process in comparison.run.processes for cell in process.cells.values())
    return [name for name in names if name != "runtime" and (used_gpu or name != "device_time")]


def _against_references(comparison: Comparison, names: phrases.TestNames) -> Iterator[Block]:
    found = sorted(against_references(comparison), key=lambda row: row.name)
    others = _besides_runtime(comparison, metrics.budgetable_per_benchmark())
    rows = []
    for row in found[:_MOST_ROWS]:
        own, theirs = row.values["runtime"] or 0, row.reference_values["runtime"] or 0
        times = [format_seconds(own), format_seconds(theirs), f"{theirs / own:.2f}x"]
        rest = [_against(metric, row.values[metric], row.reference_values[metric]) for metric in others]
        rows.append([code(names(row.name)), code(comparison.outcomes[row.key].entry.label), *times, *rest])
    header = ["Benchmark", "Variant", "Time", "PyTorch", "Speed-up", *map(phrases.heading, others)]
    yield Table(header, capped(rows, _MOST_ROWS, len(found)))


def _against(metric: str, own: float | None, theirs: float | None) -> str:
    if own is None:
        return phrases.NOT_MEASURED
    return f"{phrases.amount(metric, own)} against {phrases.amount(metric, theirs)}"


def _profiles(comparison: Comparison, names: phrases.TestNames) -> Iterator[Block]:
    profiled = {profile.variant for profile in comparison.run.profiles}
    pairs = [pair for pair in comparison.pairs if pair.head.entry.key in profiled]
    for pair in sorted(pairs, key=lambda p: -max((d.ratio or 0 for d in p.of("runtime")), default=0)):
        for delta in sorted(slowdowns_of(pair), key=lambda delta: -(delta.ratio or 0)):
            base, head = (comparison.run.profile_of(side.entry.key, delta.name) for side in (pair.base, pair.head))
            if base and head:
                where = code(phrases.pair_label(pair, comparison))
                yield Heading(f"{code(names(delta.name))} in {where}, {format_ratio(delta.ratio or 1)}", 4)
                rows = [
                    [
                        code(brief(gain.name, 110)),
                        "kernel" if gain.is_kernel else "host",
                        format_seconds(gain.base) if gain.base else "not seen",
                        format_seconds(gain.head),
                    ]
                    for gain in gains_of(comparison.run, pair, delta.name)
                ]
                if rows:
                    yield Table(["Function", "Runs on", "Before, a call", "After"], rows)
                elif not (base.note or head.note):
                    yield Paragraph("The samples single out no function.")
                if note := base.note or head.note:
                    yield Paragraph(f"Host functions were not profiled: {note}")


def _slowest(comparison: Comparison, names: phrases.TestNames) -> Iterator[Block]:
    longest: dict[str, Cell] = {}
    for process in comparison.run.processes:
        for test, cell in process.cells.items():
            is_timed = cell.status != "skipped" and cell.duration > 0  # a command's results have no duration
            if is_timed and (test not in longest or cell.duration > longest[test].duration):
                longest[test] = cell
    rows = [
        [code(names(test)), format_seconds(cell.duration), "ok" if cell.status == "ok" else describe_problem(cell)]
        for test, cell in sorted(longest.items(), key=lambda item: -item[1].duration)[:_SLOWEST]
    ]
    yield Table(["Test", "Longest run in one process", "Result"], rows)
