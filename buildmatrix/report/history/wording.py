"""The words for a signal, which a night's report and the page share."""

from buildmatrix.judge.delta import TOTAL
from buildmatrix.judge.search.regressions import HAZARD
from buildmatrix.metrics import METRICS, Scope, Unit
from buildmatrix.report import phrases
from buildmatrix.report.findings.evidence import SHORT_HASH, commit_phrase, subject_of
from buildmatrix.report.render.document import code, counted
from buildmatrix.results.nights import Change, Night, RaisedSignal, SignalCause
from buildmatrix.units import format_bytes, format_ratio


def faults_of(night: Night) -> list[str]:
    """Return the counts of a night's signals and broken variants, where it has any."""
    parts = [counted(len(night.signals), "signal")] if night.signals else []
    parts += [counted(len(night.failures), "broken variant")] if night.failures else []
    return parts


def what_changed(change: Change) -> str:
    """Return a change in a few words, without its variant."""
    limit = f", over its max_size of {format_bytes(change.max_size)}" if change.max_size else ""
    return _before_and_after(change) + limit


def _before_and_after(change: Change) -> str:
    if change.metric == HAZARD:
        return f"new hazard {code(change.name)}"
    subject = subject_of(change)
    if change.head is None:
        is_a_variant = METRICS[change.metric].scope is Scope.BUILD and change.name == TOTAL
        return "the variant is gone" if is_a_variant else f"{subject} is gone"
    before, after = (phrases.amount(change.metric, value) for value in (change.base, change.head))
    if change.base is None or change.base == change.head:
        return f"{subject} is {after}"
    if METRICS[change.metric].unit is Unit.TEXT:
        return f"{subject} changed" if change.metric == "answer" else f"{subject}: {before} → {after}"
    return f"{subject}{f' {format_ratio(change.ratio)}' if change.ratio else ''} ({before} → {after})"


def where_from(signal: RaisedSignal) -> str:
    """Return a signal's cause, as a sentence without its full stop."""
    span = code(f"{signal.good[:SHORT_HASH]}..{signal.bad[:SHORT_HASH]}")
    commit = commit_phrase(signal.commit) if signal.commit else None
    return {
        SignalCause.COMMIT: f"Commit {commit}",
        SignalCause.CREEP: f"Creep over {span}, where no one commit is shown to be over the budget",
        SignalCause.RANGE: f"Somewhere in {span}",
        SignalCause.TOOLS: f"The tools, as changed by {commit}" if commit else "The tools, with the source unchanged",
        SignalCause.LIMIT: f"Over a limit at {code(signal.bad[:SHORT_HASH])}, with no earlier commit known within it",
    }[signal.cause]
