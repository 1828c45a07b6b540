"""Puts a comparison's report together: findings, one table, then detail."""

from collections.abc import Iterator, Sequence

from buildmatrix.judge.benchmarks import describe_problem
from buildmatrix.judge.comparison import Comparison, Outcome, Pair
from buildmatrix.judge.conditions import machine_of
from buildmatrix.report import phrases
from buildmatrix.report.build_detail import build_sections
from buildmatrix.report.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Picture,
    Table,
    Verbatim,
    code,
    counted,
    folded,
    listing,
    strong,
)
from buildmatrix.report.findings import Weight, findings
from buildmatrix.report.runtime_detail import runtime_sections, side_label
from buildmatrix.units import format_bytes

_MOST_FINDINGS = 14


def report_blocks(comparison: Comparison, pictures: Sequence[Picture] = ()) -> list[Block]:
    found = findings(comparison)
    # Nothing that fails or warns is ever folded away.
    shown = max(_MOST_FINDINGS, sum(finding.weight <= Weight.WARNING for finding in found))
    return [
        Heading(_title(comparison), 1),
        Paragraph(_lead(comparison, any(finding.weight in (Weight.WORSE, Weight.BETTER) for finding in found))),
        Bullets([finding.text for finding in found[:shown]]),
        _overview(comparison),
        *_failures(comparison),
        *pictures,
        *folded("More findings", [Bullets([finding.text for finding in found[shown:]])] if found[shown:] else []),
        *runtime_sections(comparison),
        *build_sections(comparison),
        *folded("The machine and the tools", _machine(comparison)),
        *folded("How to reproduce", _reproduce(comparison)),
    ]


def _title(comparison: Comparison) -> str:
    manifest = comparison.run.manifest
    if not comparison.judges:
        return f"Build matrix of {manifest.project}"
    verdict = {"pass": "passes", "fail": "fails", "inconclusive": "passes, but is inconclusive"}[comparison.verdict]
    return f"{'Gate' if manifest.kind == 'gate' else 'Comparison'} of {manifest.project}: {verdict}"


def _lead(comparison: Comparison, has_changes: bool) -> str:
    manifest, heads = comparison.run.manifest, [o for o in comparison.outcomes.values() if o.entry.side == "head"]
    if manifest.kind == "run":
        text = f"{counted(len(heads), 'variant')}, against the baseline {code(manifest.baseline)}."
        if comparison.pairs and not has_changes and not comparison.failures:
            text += " None is shown to differ from it beyond the thresholds."
    else:
        text = (
            f"The working tree against {code((manifest.base_commit or '')[:12])}. " if manifest.kind == "gate" else ""
        )
        text += "Nothing is over budget." if comparison.verdict != "fail" else ""
    builds = [outcome.build for outcome in comparison.outcomes.values() if outcome.build]
    if (reused := sum(build.reused for build in builds)) and manifest.kind != "compare":
        text += (
            f" {reused} of {counted(len(builds), 'build')} unchanged and reused, with the build time first measured."
        )
    return text.strip()


def _overview(comparison: Comparison) -> Table:
    pairs: dict[str, list[Pair | None]] = {}
    for pair in comparison.pairs:
        pairs.setdefault(pair.head.entry.key, []).append(pair)
    rows = [
        _row(comparison, outcome, pair)
        for key, outcome in comparison.outcomes.items()
        if outcome.entry.side == "head"
        for pair in pairs.get(key, [None])
    ]
    return Table(["Variant", "Status", "Build time", "Size", "Runtime"], rows)


def _row(comparison: Comparison, outcome: Outcome, pair: Pair | None) -> list[str]:
    label = code(phrases.pair_label(pair, comparison) if pair else outcome.entry.label)
    if not comparison.judges and outcome.entry.key == comparison.run.manifest.baseline:
        label += " (baseline)"
    build = outcome.good_build
    if not build:
        status = f"{strong(outcome.status) if outcome.has_failed else outcome.status}: {outcome.reason}"
        return [label, status + (f" Log: {code(outcome.log)}" if outcome.log else ""), *[phrases.NOT_MEASURED] * 3]
    cells = [label, (strong(outcome.status) if outcome.has_failed else "ok") + (", reused" if build.reused else "")]
    for metric, value in (("build_time", build.wall), ("size", build.binary.size)):
        delta = next((d for d in pair.of(metric) if d.name == "total" and d.ratio), None) if pair else None
        change = (
            f" ({strong(phrases.change(delta)) if delta.verdict == 'worse' else phrases.change(delta)})"
            if delta
            else ""
        )
        cells.append(phrases.amount(metric, delta.head if delta else value) + change)
    return [*cells, _runtime_cell(comparison, outcome, pair)]


def _runtime_cell(comparison: Comparison, outcome: Outcome, pair: Pair | None) -> str:
    seen, key = comparison.measurements, outcome.entry.key
    problems = [cell for cell in seen.problems(key).values() if cell.status != "skipped"]
    parts = [strong(f"{len(problems)} without a result")] if problems else []
    deltas = [delta for delta in pair.of("runtime") if delta.ratio] if pair else []
    for verdict, extreme in (("worse", max), ("better", min), ("same", None), ("inconclusive", None)):
        if alike := [delta for delta in deltas if delta.verdict == verdict]:
            text = f"{len(alike)} {verdict}"
            if extreme:
                text += f" ({'up to ' * (len(alike) > 1)}{phrases.change(extreme(alike, key=lambda d: d.ratio or 1))})"
            parts.append(strong(text) if verdict == "worse" else text)
    timed = [test for test in seen.tests(key) if seen.values(key, test, "runtime") and not seen.is_reference(key, test)]
    if timed and not deltas:
        parts.append(f"{counted(len(timed), 'benchmark')} timed")
    skipped = next(iter(seen.problems(key).values()), None)
    return ", ".join(parts) or (describe_problem(skipped) if skipped else phrases.NOT_MEASURED)


def _failures(comparison: Comparison) -> Iterator[Block]:
    shown = set()
    for outcome in comparison.outcomes.values():
        error = outcome.build.first_error if outcome.build else None
        if (
            outcome.has_failed
            and outcome.log
            and (outcome.reason, error) not in shown
            and (error or outcome.good_build)
        ):
            shown.add((outcome.reason, error))
            yield Paragraph(f"{side_label(comparison, outcome)}: {outcome.reason} Log: {code(outcome.log)}")
            yield from [Verbatim(error)] if error else []


def _machine(comparison: Comparison) -> Iterator[Block]:
    run, lines = comparison.run, []
    for machine in filter(None, (machine_of(run, key) for key in comparison.outcomes)):
        gpu = f"{machine.gpu.name}, driver {machine.gpu.driver}" if machine.gpu else "no GPU"
        gpu = gpu if run.processes else "GPU not used"
        lines.append(
            f"{machine.cpu}, {counted(machine.cores, 'core')}, {format_bytes(machine.memory)}, {machine.kernel}; {gpu}."
        )
    if not lines:
        return
    clocks = sorted({p.gpu_state.sm_clock // 10**6 for p in run.processes if p.gpu_state and p.gpu_state.sm_clock})
    lines += [f"GPU clock: {clocks[0]} to {clocks[-1]} MHz."] if clocks else []
    lines.append(
        f"buildmatrix {run.manifest.tool_version}, {run.manifest.backend} backend, started {run.manifest.started}."
    )
    if any(outcome.entry.axes.get("stdlib") == "libc++" for outcome in comparison.outcomes.values()):
        lines.append("libc++ applies to .cpp files only: nvcc refuses it, so .cu files keep libstdc++.")
    yield Bullets(list(dict.fromkeys(lines)))
    rows = [
        [
            side_label(comparison, outcome),
            ", ".join(version if name == "compiler" else f"{name} {version}" for name, version in build.tools.items()),
            listing(list(build.binary.targets), 20) or "none",
            code(build.image) if build.image else code(build.log),
        ]
        for outcome in comparison.outcomes.values()
        if (build := outcome.good_build)
    ]
    yield Table(["Variant", "Tools, as read back", "Targets found", "Image or log"], rows)


def _reproduce(comparison: Comparison) -> Iterator[Block]:
    manifest = comparison.run.manifest
    yield Verbatim(manifest.command)
    if manifest.kind != "compare":
        files = "Dockerfile, package locks and log" if manifest.backend == "docker" else "log and package locks"
        yield Paragraph(f"Each variant's {files} are under {code('variants/')} in the run folder.")
