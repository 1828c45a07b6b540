"""What `track` prints: markdown that is ready to file as an issue, and JSON."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.search.regressions import TracedRegression
from buildmatrix.judge.tracking.tracked import Tracked
from buildmatrix.report import phrases
from buildmatrix.report.findings.changes import thread_findings
from buildmatrix.report.findings.evidence import SHORT_HASH, change_table, commit_phrase, explanations
from buildmatrix.report.findings.hazards import told
from buildmatrix.report.findings.unchecked import unchecked_findings
from buildmatrix.report.history.wording import faults_of, what_changed, where_from
from buildmatrix.report.render.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Verbatim,
    code,
    counted,
    listing,
    strong,
)
from buildmatrix.results.history import report_file
from buildmatrix.results.nights import Night, RaisedSignal
from buildmatrix.units import format_bytes

_MOST_LINES = 12  # of any one list


def nights_json(results: Sequence[Tracked]) -> dict[str, Any]:
    """Return what some nights raised, as data for `--format json`."""
    return {
        "schema": 1,
        "signals": [
            _signal_json(signal)
            for result in results
            if result.comparison or result.is_owed
            for signal in result.night.signals
        ],
        "nights": [_night_json(result) for result in results],
    }


def _signal_json(signal: RaisedSignal) -> dict[str, Any]:
    commit = signal.commit and signal.commit.hash
    return signal.model_dump(mode="json", exclude={"commit"}) | {"commit": commit}


def _night_json(result: Tracked) -> dict[str, Any]:
    night = result.night
    return {
        "commit": night.commit.hash,
        "reference": result.reference and result.reference.commit.hash,
        "is_new": result.comparison is not None,
        "failed": [variant.id for variant in night.failures],
        "unchecked": night.unchecked,
        "report": report_file(night) if night.has_report else None,
        "notes": [*night.gaps, *result.notes],
    }


def night_blocks(result: Tracked) -> list[Block]:
    """Return a night's report: each cause with its evidence, what is broken, and what was not checked."""
    night = result.night
    blocks: list[Block] = [Heading(f"buildmatrix track: {night.project}", 1), Paragraph(_lead(result))]
    if result.comparison is None:
        owed = [f"{code(s.variant)}: {what_changed(s)}. {where_from(s)}." for s in night.signals if result.is_owed]
        return [*blocks, _bullets(owed)] if owed else blocks
    by_cause = defaultdict(list)
    for signal, trace in zip(night.signals, result.traces, strict=True):
        by_cause[where_from(signal)].append(trace)
    for cause, traces in by_cause.items():
        blocks += [Heading(cause, 2), *_evidence(traces)]
    if night.failures:
        blocks += [Heading("Broken", 2), *_failures(result.comparison)]
    if night.improvements:
        gains = [f"{code(change.variant)}: {what_changed(change)}" for change in night.improvements]
        blocks += [Heading("Better", 2), _bullets(gains)]
    if unchecked := [*night.gaps, *(_unchecked(result.comparison) if result.reference else [])]:
        blocks += [Heading("Not checked", 2), _bullets(unchecked)]
    threads = [finding.text for finding in thread_findings(result.comparison, phrases.TestNames(result.comparison))]
    if notes := list(dict.fromkeys([*result.comparison.warnings, *threads, *result.notes])):
        blocks += [Heading("Notes", 2), _bullets(notes)]
    return blocks


def _lead(result: Tracked) -> str:
    night = result.night
    commit = commit_phrase(night.commit)
    if result.comparison is None:
        report = f" That night's report is {code(report_file(night))}." if night.has_report else ""
        if result.is_owed:
            return f"{_verdict(night)} An interrupted run measured {commit}, and this is its result.{report}"
        return f"The history has {commit} already, with this recipe and these tools. Nothing was added.{report}"
    machine = f" on {night.machine}" if night.machine else ""
    if result.reference:
        return f"{_verdict(night)} {commit} was measured beside {commit_phrase(result.reference.commit)}{machine}."
    verdict = f"{_verdict(night)} " if night.signals or night.failures else ""
    role = " It is the reference for what follows." if night.is_reference else ""
    return f"{verdict}{commit} has no reference before it, so it was measured alone{machine}.{role}"


def _verdict(night: Night) -> str:
    parts = faults_of(night)
    if not parts and night.unchecked:
        return strong(f"No signal, with {counted(night.unchecked, 'comparison')} not checked.")
    return strong(f"{listing(parts)}." if parts else "No signal.")


def _evidence(traces: list[TracedRegression]) -> Iterator[Block]:
    deltas = [trace.regression.delta for trace in traces if not trace.regression.hazards]
    if deltas:
        yield change_table(deltas)
    lines = [text for _, text in told(hazard for trace in traces for hazard in trace.regression.hazards)]
    for delta in deltas:
        if delta.max_size:
            lines.append(f"{code(delta.variant)} is over its max_size of {format_bytes(delta.max_size)}.")
        elif delta.note:
            lines.append(f"{code(delta.variant)}, {code(delta.name)}: {delta.note}.")
    for trace in traces:
        if trace.tools:
            lines.append(f"The tools differ: {listing([code(change) for change in trace.tools], 8)}.")
        if trace.evidence:
            pairs = [
                pair for pair in trace.evidence.comparison.pairs if pair.head.entry.id == trace.regression.delta.variant
            ]
            lines += explanations(trace.evidence.comparison.run, pairs)
    if lines:
        yield _bullets(list(dict.fromkeys(lines)))
    if (first := traces[0]).good != first.bad:
        good, bad = first.good[:SHORT_HASH], first.bad[:SHORT_HASH]
        yield Paragraph(f"To see it again, check out {code(bad)} and run {code(f'buildmatrix gate --base {good}')}.")


def _failures(comparison: Comparison) -> Iterator[Block]:
    yield _bullets([f"{code(o.entry.id)}: {o.status}: {o.reason}" for o in comparison.failures])
    errors = (outcome.build.first_error for outcome in comparison.failures if outcome.build)
    if error := next(filter(None, errors), None):
        yield Verbatim(error)
    yield Paragraph("A broken variant raises no signal. Once it works again, it is compared with its last reference.")


def _unchecked(comparison: Comparison) -> list[str]:
    names = phrases.TestNames(comparison)
    return [finding.text for finding in unchecked_findings(comparison, names)]


def _bullets(lines: list[str]) -> Bullets:
    more = [f"… and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    return Bullets([*lines[:_MOST_LINES], *more])
