"""The table with a row for each variant."""

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import TOTAL, Reason, Verdict
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.summaries.changes import AFTER_EVERY_DELTA, Gravity, worst_first
from buildmatrix.judge.variants.cells import describe_problem
from buildmatrix.judge.variants.outcomes import Outcome
from buildmatrix.report import phrases
from buildmatrix.report.render.document import (
    Table,
    code,
    counted,
    strong,
)

_MOST_ROWS_IN_ORDER = 30


def variant_table(comparison: Comparison) -> Table:
    """Return each variant's status, build time, size and runtime, and how they stand to its base's."""
    pairs: dict[str, list[Pair | None]] = {}
    for pair in comparison.pairs:
        pairs.setdefault(pair.head.entry.key, []).append(pair)
    heads = [outcome for outcome in comparison.outcomes.values() if outcome.entry.side == "head"]
    lines = [(outcome, pair) for outcome in heads for pair in pairs.get(outcome.entry.key, [None])]
    if len(lines) > _MOST_ROWS_IN_ORDER:
        # A comment may have room for the first rows only.
        lines[1:] = sorted(lines[1:], key=lambda line: (not line[0].has_failed, _worst_of(line[1])))
    return Table(["Variant", "Status", "Build time", "Size", "Runtime"], [_row(comparison, *line) for line in lines])


def _worst_of(pair: Pair | None) -> Gravity:
    notable = [d for d in pair.deltas if d.verdict is Verdict.WORSE or d.over_budget] if pair else []
    return min(map(worst_first, notable), default=AFTER_EVERY_DELTA)


def _row(comparison: Comparison, outcome: Outcome, pair: Pair | None) -> list[str]:
    label = code(phrases.pair_label(pair, comparison) if pair else outcome.entry.label)
    if not comparison.judges and outcome.entry.key == comparison.run.manifest.baseline:
        label += " (baseline)"
    build = outcome.good_build
    if not build:
        # Why a variant fails the run is among the findings.
        status = strong(outcome.status) if outcome in comparison.failures else f"{outcome.status}: {outcome.reason}"
        return [label, status, *[phrases.NOT_MEASURED] * 3]
    cells = [label, (strong(outcome.status) if outcome.has_failed else "ok") + (", reused" if build.reused else "")]
    for metric, value in (("build_time", build.seconds), ("size", build.binary.size)):
        delta = next((d for d in pair.of(metric) if d.name == TOTAL and d.ratio), None) if pair else None
        if delta is None:
            cells.append(phrases.amount(metric, value))
            continue
        change = "another machine" if delta.reason is Reason.DIFFERENT_MACHINES else phrases.change(delta)
        if metric == "build_time" and delta.reason is not Reason.DIFFERENT_MACHINES and not phrases.is_proved(delta):
            within = "within budget" if comparison.judges and delta.ratio != 1 else "same"
            change = within if delta.verdict is Verdict.SAME else "unclear"
        if delta.reason is Reason.UNDER_FLOOR and delta.verdict is Verdict.SAME:
            change += f", {delta.note}"
        cells.append(
            f"{phrases.amount(metric, delta.head)} ({strong(change) if delta.verdict is Verdict.WORSE else change})"
        )
    return [*cells, _runtime_cell(comparison, outcome, pair)]


def _runtime_cell(comparison: Comparison, outcome: Outcome, pair: Pair | None) -> str:
    if pair and pair.runs_alike:
        return "identical, not timed"
    seen, key = comparison.measurements, outcome.entry.key
    problems = [cell for cell in seen.problems(key).values() if cell.status != "skipped"]
    parts = [strong(f"{len(problems)} without a result")] if problems else []
    runtimes = [(delta.verdict, delta.ratio) for delta in pair.of("runtime") if delta.ratio] if pair else []
    parts += phrases.tally(runtimes)
    on_device = (
        [(d.verdict, d.ratio or 1) for d in pair.of("device_time") if d.verdict is Verdict.WORSE] if pair else []
    )
    parts += [f"{text} on the device" for text in phrases.tally(on_device)]
    timed = [
        test for test in seen.tests(key) if seen.typical(key, test, "runtime") and not seen.is_reference(key, test)
    ]
    if timed and not runtimes:
        parts.append(f"{counted(len(timed), 'benchmark')} timed")
    skipped = next(iter(seen.problems(key).values()), None)
    return ", ".join(parts) or (describe_problem(skipped) if skipped else phrases.NOT_MEASURED)
