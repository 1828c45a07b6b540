"""The folded sections about benchmarks."""

from collections import defaultdict
from collections.abc import Iterator

from buildmatrix.binary.names import brief
from buildmatrix.judge.benchmarks import METRICS, describe_problem
from buildmatrix.judge.causes import gains_of
from buildmatrix.judge.comparison import Comparison, Outcome
from buildmatrix.report import phrases
from buildmatrix.report.document import Block, Heading, Paragraph, Table, capped, code, folded, strong
from buildmatrix.results.records import Cell
from buildmatrix.units import format_ratio, format_seconds

_SLOWEST = 5
_MOST_ROWS = 300


def runtime_sections(comparison: Comparison) -> list[Block]:
    names = phrases.TestNames(comparison)
    return [
        *folded("Every benchmark", _benchmarks(comparison, names)),
        *folded("Against plain PyTorch", _against_references(comparison, names)),
        *folded("Where the time went", _profiles(comparison, names)),
        *folded("The slowest tests", _slowest(comparison, names)),
    ]


def side_label(comparison: Comparison, outcome: Outcome) -> str:
    return code(outcome.entry.label) + (" (base)" if comparison.judges and outcome.entry.side == "base" else "")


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
        lines.sort(key=lambda line: phrases.worst_first(d) if (d := deltas.get((line[1], line[0]))) else (True, 9, 0))
    rows = []
    for test, key, is_all in lines[:_MOST_ROWS]:
        start = [code(names(test)), "all" if is_all else side_label(comparison, comparison.outcomes[key])]
        if problem := seen.problem(key, test):
            rows.append([*start, describe_problem(problem), *[""] * 7])
            continue
        runtime, *rest = (phrases.amount(metric, seen.typical(key, test, metric)) for metric in METRICS)
        judged = ["", "", "", str(len(seen.cells(key, test)))]
        if (delta := deltas.get((key, test))) and delta.ratio is not None:
            verdict = strong(delta.verdict) if delta.verdict in ("worse", "better") else delta.verdict
            judged = [phrases.change(delta), phrases.interval(delta) or "unbounded", verdict, str(delta.samples)]
            runtime = phrases.amount("runtime", delta.head)
        rows.append([*start, runtime, *judged, *rest])
    if rows:
        header = ["Benchmark", "Variant", "Time", "Change", "Interval", "Verdict", "Processes"]
        yield Table([*header, "First call", "CPU memory", "GPU memory"], capped(rows, _MOST_ROWS, len(lines)))
        yield Paragraph(
            "A change is the median ratio between processes that took turns, and its time is the base's times that. "
            "Memory is one call's peak above what was held before it."
        )


def reference_rows(comparison: Comparison) -> Iterator[dict[str, str | float | None]]:
    """Each benchmark beside the reference in its group."""
    seen = comparison.measurements
    for key, outcome in comparison.outcomes.items():
        groups = defaultdict(list)
        for test in seen.tests(key):
            if seen.typical(key, test, "runtime") and (group := seen.cells(key, test)[0].group):
                groups[group].append(test)
        for tests in groups.values() if outcome.entry.side == "head" and outcome.status == "ok" else ():
            reference = next((test for test in tests if seen.is_reference(key, test)), None)
            for test in tests:
                if reference and not seen.is_reference(key, test):
                    metrics = ("runtime", "cpu_memory", "gpu_memory")
                    own = {metric: seen.typical(key, test, metric) for metric in metrics}
                    own["runtime"] = seen.typical_beside(key, test, reference)
                    theirs = {f"reference_{metric}": seen.typical(key, reference, metric) for metric in metrics}
                    yield {"variant": key, "name": test, "reference": reference, **own, **theirs}


def _against_references(comparison: Comparison, names: phrases.TestNames) -> Iterator[Block]:
    found, rows = sorted(reference_rows(comparison), key=lambda row: str(row["name"])), []
    for row in found[:_MOST_ROWS]:
        own, theirs = float(row["runtime"] or 0), float(row["reference_runtime"] or 0)
        memory = [
            " against ".join(phrases.amount(metric, row[key]) for key in (metric, f"reference_{metric}"))
            if row[metric] is not None
            else phrases.NOT_MEASURED
            for metric in ("cpu_memory", "gpu_memory")
        ]
        label = code(comparison.outcomes[str(row["variant"])].entry.label)
        times = [format_seconds(own), format_seconds(theirs), f"{theirs / own:.2f}x"]
        rows.append([code(names(str(row["name"]))), label, *times, *memory])
    header = ["Benchmark", "Variant", "Time", "PyTorch", "Speed-up", "CPU memory", "GPU memory"]
    yield Table(header, capped(rows, _MOST_ROWS, len(found)))


def _profiles(comparison: Comparison, names: phrases.TestNames) -> Iterator[Block]:
    profiled = {profile.variant for profile in comparison.run.profiles}
    pairs = [pair for pair in comparison.pairs if pair.head.entry.key in profiled]
    for pair in sorted(pairs, key=lambda p: -max((d.ratio or 0 for d in p.of("runtime")), default=0)):
        for delta in sorted(pair.of("runtime"), key=lambda delta: -(delta.ratio or 0)):
            base, head = (comparison.run.profile_of(side.entry.key, delta.name) for side in (pair.base, pair.head))
            if base and head and delta.verdict == "worse":
                where = code(phrases.pair_label(pair, comparison))
                yield Heading(f"{code(names(delta.name))} in {where}, {format_ratio(delta.ratio or 1)}", 4)
                rows = [
                    [
                        code(brief(gain.name, 110)),
                        "kernel" if gain.is_kernel else "host",
                        format_seconds(gain.base) if gain.base else "not seen",
                        format_seconds(gain.head),
                    ]
                    for gain in gains_of(comparison.run, pair.base.entry, pair.head.entry, delta.name)
                ]
                yield Table(["Function", "Runs on", "Before, a call", "After"], rows)
                if note := base.note or head.note:
                    yield Paragraph(f"Host functions were not profiled: {note}")


def _slowest(comparison: Comparison, names: phrases.TestNames) -> Iterator[Block]:
    longest: dict[str, Cell] = {}
    for process in comparison.run.processes:
        for test, cell in process.cells.items():
            if cell.status != "skipped" and (test not in longest or cell.duration > longest[test].duration):
                longest[test] = cell
    rows = [
        [code(names(test)), format_seconds(cell.duration), "ok" if cell.status == "ok" else describe_problem(cell)]
        for test, cell in sorted(longest.items(), key=lambda item: -item[1].duration)[:_SLOWEST]
    ]
    yield Table(["Test", "Longest run in one process", "Result"], rows)
