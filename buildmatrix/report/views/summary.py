"""Lays a comparison's report out: the verdict and the news in sight, and all the rest folded."""

from collections.abc import Iterator

from buildmatrix.judge.comparison import Comparison, RunVerdict
from buildmatrix.judge.delta import Verdict
from buildmatrix.report.findings.headlines import headlines
from buildmatrix.report.findings.ranking import findings
from buildmatrix.report.findings.result_files import result_lead, result_sections
from buildmatrix.report.findings.reuse import reuse_sentences
from buildmatrix.report.render.document import (
    Block,
    Bullets,
    Folded,
    Heading,
    Paragraph,
    Verbatim,
    code,
    counted,
    folded,
)
from buildmatrix.report.views.axis_table import axis_table
from buildmatrix.report.views.build_detail import build_sections
from buildmatrix.report.views.runtime_detail import runtime_sections
from buildmatrix.report.views.setting import setting_sections
from buildmatrix.report.views.variant_table import variant_table
from buildmatrix.results.records import RECORDED

_MOST_ERRORS = 10  # of which the first is in sight
_VERDICTS = {RunVerdict.PASS: "passes", RunVerdict.FAIL: "fails", RunVerdict.INCONCLUSIVE: "inconclusive"}


def report_blocks(comparison: Comparison) -> list[Block]:
    """Return the whole report of a comparison, in the order in which it is read."""
    found = findings(comparison)
    top = headlines(comparison, found)
    bullets = [*top.news, *filter(None, [top.unchecked])]
    news: list[Block] = [Bullets(bullets), Paragraph(top.left_out or "")]
    others = [finding.text for finding in found if not any(finding.text in bullet for bullet in bullets)]
    more = folded(counted(len(others), "more finding"), [Bullets(others)] if others else [])
    if not comparison.run.origin.has_builds:
        opening: list[Block] = [Heading(_title(comparison), 1), Paragraph(result_lead(comparison))]
        return [*opening, *news, *more, *result_sections(comparison)]
    errors = list(_errors(comparison))[:_MOST_ERRORS]
    return [
        *_opening(comparison, has_news=bool(bullets)),
        *news,
        *errors[:1],
        *_variants(comparison),
        *more,
        *folded("More errors", errors[1:]),
        *runtime_sections(comparison),
        *build_sections(comparison),
        *setting_sections(comparison),
    ]


def is_unchanged(comparison: Comparison) -> bool:
    """Return whether a gate passes with every figure but the build's cost exactly as it was, and nothing to time."""
    return (
        comparison.run.manifest.kind == "gate"
        and comparison.verdict is RunVerdict.PASS
        and not (comparison.run.processes or comparison.unpaired or comparison.account.unchecked)
        and all(pair.is_built and not (pair.flags or pair.hazards or pair.kernels) for pair in comparison.pairs)
        and all(delta.verdict is Verdict.SAME for delta in comparison.deltas)
        and all(delta.base == delta.head for delta in comparison.deltas if delta.metric == "size")
    )


def _opening(comparison: Comparison, has_news: bool) -> Iterator[Block]:
    if not has_news and is_unchanged(comparison):
        yield Heading(f"{_title(comparison)}. Nothing that it measures has changed.", 1)
        return
    yield Heading(_title(comparison), 1)
    if comparison.judges:
        yield Paragraph(_assurance(comparison))
    elif comparison.run.manifest.backend != RECORDED:
        yield Paragraph(_matrix_lead(comparison))
        yield from axis_table(comparison)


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


def _matrix_lead(comparison: Comparison) -> str:
    outcomes, baseline = comparison.outcomes, comparison.run.manifest.baseline
    text = counted(len(outcomes), "variant")
    if unsupported := sum(outcome.status == "unsupported" for outcome in outcomes.values()):
        text += f", {unsupported} of them unsupported"
    text += f", against the baseline {code(outcomes[baseline].entry.label if baseline in outcomes else baseline)}."
    has_changes = any(delta.is_worse_or_better or delta.verdict is Verdict.CHANGED for delta in comparison.deltas)
    has_hazards = any(pair.hazards for pair in comparison.pairs)
    if comparison.pairs and not (has_changes or has_hazards or comparison.failures):
        text += " None is shown to differ from it beyond the thresholds."
    return text


def _variants(comparison: Comparison) -> list[Block]:
    """Return the table of variants. It is in sight only where there is nothing to compare, and so no news."""
    manifest = comparison.run.manifest
    sentences = list(reuse_sentences(comparison))
    if manifest.kind == "gate":
        sentences.insert(0, f"Head is the working tree, and the base is {code((manifest.base_commit or '')[:12])}.")
    blocks: list[Block] = [variant_table(comparison), Paragraph(" ".join(sentences))]
    if not (comparison.judges or comparison.pairs):
        return blocks
    return [Folded("Every variant", blocks, is_for_terminals=not comparison.judges)]


def _errors(comparison: Comparison) -> Iterator[Block]:
    """Yield each different error of a compiler. Those that fail the run come first."""
    outcomes = [*comparison.failures, *(outcome for outcome in comparison.outcomes.values() if outcome.has_failed)]
    errors = (outcome.build.first_error for outcome in outcomes if outcome.build)
    yield from map(Verbatim, dict.fromkeys(filter(None, errors)))
