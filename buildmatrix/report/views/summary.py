"""Puts a comparison's report together: findings, one table, then detail."""

from collections.abc import Iterator

from buildmatrix.judge.comparison import Comparison, RunVerdict
from buildmatrix.judge.delta import TOTAL, Delta, Reason, Verdict
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.summaries.changes import AFTER_EVERY_DELTA, Gravity, worst_first
from buildmatrix.judge.variants.cells import describe_problem
from buildmatrix.judge.variants.conditions import machine_of
from buildmatrix.judge.variants.outcomes import Outcome
from buildmatrix.report import phrases
from buildmatrix.report.findings.ranking import findings
from buildmatrix.report.findings.result_files import result_lead, result_sections
from buildmatrix.report.findings.reuse import reuse_sentences
from buildmatrix.report.phrases import Weight, side_label
from buildmatrix.report.render.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Table,
    Verbatim,
    code,
    counted,
    folded,
    listing,
    strong,
)
from buildmatrix.report.views.build_detail import build_sections
from buildmatrix.report.views.runtime_detail import runtime_sections
from buildmatrix.results.records import RECORDED
from buildmatrix.units import format_bytes

_USUAL_FINDINGS = 14
_MOST_FINDINGS = 60
_MOST_ROWS_IN_ORDER = 30
_MOST_ERRORS = 10
_HERTZ_IN_MEGAHERTZ = 10**6
_VERDICTS = {RunVerdict.PASS: "passes", RunVerdict.FAIL: "fails", RunVerdict.INCONCLUSIVE: "inconclusive"}


def report_blocks(comparison: Comparison) -> list[Block]:
    """Return the whole report of a comparison, in the order in which it is read."""
    found = findings(comparison)
    # What fails or warns is not folded away, unless there is more of it than anyone would read.
    grave = [finding for finding in found if finding.weight <= Weight.WARNING]
    shown = min(_MOST_FINDINGS, max(_USUAL_FINDINGS, len(grave)))
    if not comparison.run.origin.has_builds:
        opening: list[Block] = [Heading(_title(comparison), 1), Paragraph(result_lead(comparison))]
        return [*opening, Bullets([finding.text for finding in found]), *result_sections(comparison)]
    return [
        Heading(_title(comparison), 1),
        Paragraph(
            _lead(comparison, any(finding.weight in (Weight.HAZARD, Weight.WORSE, Weight.BETTER) for finding in found))
        ),
        Bullets([finding.text for finding in found[:shown]]),
        _overview(comparison),
        *_failures(comparison),
        *folded("More findings", [Bullets([finding.text for finding in found[shown:]])] if found[shown:] else []),
        *runtime_sections(comparison),
        *build_sections(comparison),
        *folded("The machine and the tools", _machine(comparison)),
        *folded("How to reproduce", _reproduce(comparison)),
    ]


def _title(comparison: Comparison) -> str:
    manifest = comparison.run.manifest
    if not comparison.judges:
        return f"{'Recorded build' if manifest.backend == RECORDED else 'Build matrix'} of {manifest.project}"
    kind = "Gate" if manifest.kind == "gate" else "Comparison"
    account = comparison.account
    verdict = _VERDICTS[comparison.verdict]
    if account.unchecked and comparison.verdict is RunVerdict.PASS:
        verdict = "accepted"
    at_least = "at least " if account.has_unknown_tests else ""
    share = f"{account.checked:,} of {at_least}{counted(account.planned, 'comparison')}"
    return f"{kind} of {manifest.project}: {verdict}, with {share} checked"


def _assurance(comparison: Comparison) -> str:
    """Return the sentence on budgets of a gate that does not fail. It claims no more than was checked."""
    if comparison.verdict is RunVerdict.FAIL or not comparison.account.checked:
        return ""
    text = "What was checked is within budget" if comparison.account.unchecked else "Nothing is over budget"
    is_waived = any(hazard.accepted for pair in comparison.pairs for hazard in pair.hazards)
    if is_waived or any(delta.over_budget for delta in comparison.deltas):
        text += ", apart from what --accept allows"
    return f"{text}; the rest is unknown." if comparison.account.unchecked else f"{text}."


def _lead(comparison: Comparison, has_changes: bool) -> str:
    manifest = comparison.run.manifest
    heads = [o for o in comparison.outcomes.values() if o.entry.side == "head"]
    if manifest.kind == "run" and manifest.backend == RECORDED:
        text = f"Started at {manifest.started}."
    elif manifest.kind == "run":
        text = f"{counted(len(heads), 'variant')}, against the baseline {code(manifest.baseline)}."
        if comparison.pairs and not has_changes and not comparison.failures:
            text += " None is shown to differ from it beyond the thresholds."
    else:
        text = (
            f"The working tree against {code((manifest.base_commit or '')[:12])}. " if manifest.kind == "gate" else ""
        )
        text += _assurance(comparison)
    return " ".join([text.strip(), *reuse_sentences(comparison)]).strip()


def _overview(comparison: Comparison) -> Table:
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
        status = f"{strong(outcome.status) if outcome.has_failed else outcome.status}: {outcome.reason}"
        return [label, status + (f" Log: {code(outcome.log)}" if outcome.log else ""), *[phrases.NOT_MEASURED] * 3]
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
    deltas = [delta for delta in pair.of("runtime") if delta.ratio] if pair else []
    for verdict in (Verdict.WORSE, Verdict.BETTER, Verdict.SAME, Verdict.INCONCLUSIVE):
        if alike := [delta for delta in deltas if delta.verdict is verdict]:
            parts.append(_tally(verdict, alike))
    if on_device := [delta for delta in pair.of("device_time") if delta.verdict is Verdict.WORSE] if pair else []:
        parts.append(f"{_tally(Verdict.WORSE, on_device)} on the device")
    timed = [
        test for test in seen.tests(key) if seen.typical(key, test, "runtime") and not seen.is_reference(key, test)
    ]
    if timed and not deltas:
        parts.append(f"{counted(len(timed), 'benchmark')} timed")
    skipped = next(iter(seen.problems(key).values()), None)
    return ", ".join(parts) or (describe_problem(skipped) if skipped else phrases.NOT_MEASURED)


def _tally(verdict: Verdict, deltas: list[Delta]) -> str:
    text = f"{len(deltas)} {verdict}"
    if verdict in (Verdict.WORSE, Verdict.BETTER):
        furthest = max if verdict is Verdict.WORSE else min
        change = phrases.change(furthest(deltas, key=lambda delta: delta.ratio or 1))
        text += f" (up to {change})" if len(deltas) > 1 else f" ({change})"
    return strong(text) if verdict is Verdict.WORSE else text


def _failures(comparison: Comparison) -> Iterator[Block]:
    shown: set[object] = set()
    for outcome in comparison.outcomes.values():
        error = outcome.build.first_error if outcome.build else None
        if (
            outcome.has_failed
            and outcome.log
            and (outcome.reason, error) not in shown
            and (error or outcome.good_build)
            and len(shown) < _MOST_ERRORS
        ):
            shown.add((outcome.reason, error))
            yield Paragraph(f"{side_label(comparison, outcome)}: {outcome.reason} Log: {code(outcome.log)}")
            if error:
                yield Verbatim(error)


def _machine(comparison: Comparison) -> Iterator[Block]:
    run = comparison.run
    lines = []
    for machine in filter(None, (machine_of(run, key) for key in comparison.outcomes)):
        gpu = f"{machine.gpu.name}, driver {machine.gpu.driver}" if machine.gpu else "no GPU"
        gpu = gpu if run.processes else "GPU not used"
        lines.append(
            f"{machine.cpu}, {counted(machine.cores, 'core')}, {format_bytes(machine.memory)}, {machine.kernel}; {gpu}."
        )
    timers = {process.machine.identity for process in run.processes}
    builders = {b.machine.identity: b.machine for b in run.builds.values() if b.machine}
    if timers and (others := [machine for identity, machine in builders.items() if identity not in timers]):
        kinds = list(dict.fromkeys(f"{machine.cpu} with {counted(machine.cores, 'core')}" for machine in others))
        lines.append(f"Built on {counted(len(others), 'other machine')}: {listing(kinds)}.")
    if not lines:
        return
    clocks = sorted(
        {p.gpu_state.sm_clock // _HERTZ_IN_MEGAHERTZ for p in run.processes if p.gpu_state and p.gpu_state.sm_clock}
    )
    if clocks:
        lines.append(f"GPU clock: {clocks[0]} to {clocks[-1]} MHz.")
    lines.append(
        f"buildmatrix {run.manifest.tool_version}, {run.manifest.backend} backend, started {run.manifest.started}."
    )
    if any(outcome.entry.axes.get("stdlib") == "libc++" for outcome in comparison.outcomes.values()):
        lines.append("libc++ applies to .cpp files only: nvcc refuses it, so .cu files keep libstdc++.")
    yield Bullets(list(dict.fromkeys(lines)))
    rows = [
        [
            side_label(comparison, outcome),
            ", ".join(version if name == "compiler" else f"{name} {version}" for name, version in build.tools.items())
            or "not read",
            listing(list(build.binary.targets), 20) or "none",
            code(place) if (place := build.image or build.log) else "none",
        ]
        for outcome in comparison.outcomes.values()
        if (build := outcome.good_build)
    ]
    yield Table(["Variant", "Tools, as read back", "Targets found", "Image or log"], rows)


def _reproduce(comparison: Comparison) -> Iterator[Block]:
    manifest = comparison.run.manifest
    yield Verbatim(manifest.command)
    if manifest.kind != "compare" and manifest.backend != RECORDED:
        files = "Dockerfile, package locks and log" if manifest.backend == "docker" else "log and package locks"
        yield Paragraph(f"Each variant's {files} are under {code('variants/')} in the run folder.")
