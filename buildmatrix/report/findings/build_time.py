"""Words the causes of a build's time."""

from collections.abc import Iterator, Sequence

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.costs.time_causes import baseline_causes
from buildmatrix.judge.pairs import Pair
from buildmatrix.report.phrases import Finding, Weight
from buildmatrix.report.render.document import code, listing
from buildmatrix.results.records import RECORDED, Cause
from buildmatrix.units import format_seconds

_MOST_NAMED = 3
_MINOR = 5  # a cause is left to the JSON if the largest of its group is this many times as large
_WORTH_TELLING_SECONDS = 1


def why_longer(pair: Pair, causes: Sequence[Cause]) -> str:
    """Return the sentences that follow a longer build time."""
    sentences = _sentences(causes, "+")
    old, new = (side.good_build.outside if side.good_build else None for side in (pair.base, pair.head))
    if old and new and (gained := new.seconds - old.seconds) > 0:
        sentences += f" Outside the compilers, +{format_seconds(gained)}."
    return sentences


def baseline_time(comparison: Comparison) -> Iterator[Finding]:
    """Yield what takes the time of a matrix's baseline."""
    causes = [] if comparison.judges else baseline_causes(comparison.run)
    seconds = comparison.run.builds[comparison.run.manifest.baseline or ""].seconds if causes else None
    is_recorded = comparison.run.manifest.backend == RECORDED
    if seconds and (seconds >= _WORTH_TELLING_SECONDS or is_recorded):
        subject = "On one core it" if is_recorded else "The baseline"
        yield Finding(Weight.FACT, f"{subject} builds in {format_seconds(seconds)}.{_sentences(causes, '')}")


def _sentences(causes: Sequence[Cause], sign: str) -> str:
    groups = {
        "Most in": [cause for cause in causes if cause.kind == "file"],
        "New targets:" if sign else "By target:": [cause for cause in causes if cause.kind == "target"],
        "From": [cause for cause in causes if cause.kind not in ("file", "target")],
    }
    sentences = ""
    for lead, group in groups.items():
        major = [cause for cause in group if cause.seconds * _MINOR >= group[0].seconds][:_MOST_NAMED]
        if major:
            sentences += f" {lead} {listing([_phrase(cause, sign, cause is major[0]) for cause in major])}."
    return sentences


def _phrase(cause: Cause, sign: str, has_evidence: bool) -> str:
    kind = "" if cause.kind in ("file", "target") else f"the {cause.kind} "
    evidence = f": {cause.evidence}" if has_evidence and cause.evidence else ""
    return f"{kind}{code(cause.name)} ({sign}{format_seconds(cause.seconds)}{evidence})"
