"""Words what was not checked or not decided: what it is, why, and what would settle it."""

from collections import defaultdict
from collections.abc import Iterator

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import TOTAL, Delta, Reason, Verdict
from buildmatrix.judge.summaries.changes import reads_over_threshold, undecided
from buildmatrix.judge.variants.cells import WHOLE_SUITE, describe_problem
from buildmatrix.report import phrases
from buildmatrix.report.findings.own_settings import unseen_finding
from buildmatrix.report.phrases import DOUBTFUL, UNCHECKED, Finding, Weight
from buildmatrix.report.render.document import code, counted, listing, strong

_MOST_READINGS = 5
_MOST_CAUSES = 10
_SIDES = {"base": "the base", "head": "head", "both": "both sides"}
# {more} is how this kind of run gets more processes.
_CAUSES = {
    Reason.TOO_FEW_PROCESSES: "Too few processes ran for a verdict. It needs {more}.",
    Reason.NEAR_THRESHOLD: "The change is too near the threshold to say on which side it lies. It needs {more}.",
    Reason.NOISE: "The change could not be told from noise. A quieter machine or {more} may decide it.",
    Reason.UNDECIDED: "The measurements give no verdict yet. It needs {more}.",
    Reason.NOT_PAIRED: "One build a side is too noisy. A gate times compiles again, if the build keeps its sources.",
    Reason.NEAR_BUILD_BUDGET: "The change is too near the budget to say on which side it lies.",
    Reason.OUTSIDE_THE_COMPILERS: "The time outside the compilers may have grown. It is measured once, and roughly.",
    Reason.UNWRAPPED_COMPILER: "Some compiles are timed only roughly, since buildmatrix did not see them start. "
    "If the build calls nvcc or g++ by a fixed path, have it use $CUDA_HOME and $CXX.",
    Reason.DIFFERENT_MACHINES: "The two sides come from different machines. Measure both on one.",
    Reason.WRONG_ANSWERS: "No speed-up is claimed for a build with wrong answers.",
    Reason.NO_BUILD: "It needs a working build on both sides.",
    Reason.NOT_RUN: "The suite has not run it on both sides, or its records are lost.",
    Reason.NOT_RECORDED: "The records lack a value on one side or both.",
    Reason.PARAMETERS_MOVED: "Its parameters are named by position, and have moved. Name them with ids= in the suite.",
    Reason.DEVICE_TIME_LOST: "Its device time could be measured before this change, and no longer can.",
    Reason.NO_ANSWER: "gate.answer has nothing to compare. Return the result from the benchmarked call.",
    Reason.ONLY_PTX: "A GPU would compile a changed kernel from PTX, which shows no registers. Build for that GPU.",
    Reason.UNREAD: "Some device code cannot be read, and may be what that GPU runs.",
    Reason.NEW_TEST: "The base has no such test.",
    Reason.NOTHING_IN_COMMON: "The two sides have nothing in common, so nothing was compared.",
}


def unchecked_findings(comparison: Comparison, names: phrases.TestNames) -> Iterator[Finding]:
    """Yield the undecided readings that are over their threshold, and then one finding for each cause."""
    deltas = []
    for delta in undecided(comparison):
        if delta.reason in (Reason.LIST_SET_ELSEWHERE, Reason.OWN_SETTINGS_UNSEEN):
            yield unseen_finding(comparison.run.manifest, delta)
        else:
            deltas.append(delta)
    alarming = [delta for delta in deltas if not delta.accepted and reads_over_threshold(comparison, delta)]
    for delta in alarming[:_MOST_READINGS]:
        yield _reading(comparison, names, delta)
    alike = defaultdict(list)
    for delta in deltas:
        alike[delta.accepted, delta.verdict is Verdict.INCONCLUSIVE, _cause(comparison, delta)].append(delta)
    # What was not measured at all comes before what was left in doubt, and the most comparisons first.
    groups = sorted(alike.items(), key=lambda group: (*group[0][:2], -len(group[1])))
    for (is_accepted, was_measured, cause), members in groups[:_MOST_CAUSES]:
        if is_accepted:
            title = "Accepted with --accept, unchecked:"
        else:
            title = "Inconclusive:" if was_measured else "Not checked:"
        # Behind a broken build, it goes without saying.
        is_told = bool(comparison.failures) and all(delta.reason is Reason.NO_BUILD for delta in members)
        text = f"{strong(title)} {_what(comparison, names, members)}. {cause}"
        why = (members[0].note or "undecided").removeprefix("not measured: ")
        brief = f"{title} {len(members):,} more ({why})."
        yield Finding(Weight.FACT if is_told else Weight.WARNING, text, UNCHECKED, brief)
    if rest := [delta for _, members in groups[_MOST_CAUSES:] for delta in members]:
        what = counted(len(rest), "more comparison")
        yield Finding(Weight.WARNING, f"{strong('Not checked:')} {what}, listed in the JSON.", UNCHECKED)


def _reading(comparison: Comparison, names: phrases.TestNames, delta: Delta) -> Finding:
    subject = phrases.label(delta.metric)
    if delta.name != TOTAL:
        subject += f" of {code(names(delta.name))}"
    figures = phrases.before_and_after(delta)
    text = f"the {subject}{_where(comparison, [delta])} reads {strong(phrases.change(delta))} ({figures})."
    if comparison.judges:
        return Finding(
            Weight.OVER_BUDGET, f"{strong('May be over budget:')} {text}", DOUBTFUL, phrases.capitalised(text)
        )
    return Finding(Weight.WORSE, f"{strong('May be worse:')} {text}", DOUBTFUL, phrases.capitalised(text))


def _what(comparison: Comparison, names: phrases.TestNames, deltas: list[Delta]) -> str:
    if deltas[0].reason is Reason.NOTHING_IN_COMMON:
        return "everything"
    subjects = list(dict.fromkeys(_subject(names, delta) for delta in deltas))
    return f"{counted(len(deltas), 'comparison')}, of {listing(subjects)}{_where(comparison, deltas)}"


def _subject(names: phrases.TestNames, delta: Delta) -> str:
    if delta.name == TOTAL:
        return phrases.label(delta.metric)
    if delta.name == WHOLE_SUITE:
        return "the suite"
    if delta.reason is Reason.NOT_RECORDED or delta.metric in ("device_time", "answer"):
        return f"the {phrases.label(delta.metric)} of {code(names(delta.name))}"
    return code(names(delta.name))


def _where(comparison: Comparison, deltas: list[Delta]) -> str:
    if comparison.judges and len(comparison.pairs) <= 1:
        return ""
    labels = dict.fromkeys(phrases.variant_label(comparison, delta.variant) for delta in deltas)
    return f" in {listing(list(map(code, labels)))}"


def _cause(comparison: Comparison, delta: Delta) -> str:
    if delta.problem and delta.problem_side:
        side = _SIDES[delta.problem_side]
        if delta.problem.status == "skipped":
            remedy = " Run buildmatrix on a machine with a GPU." if delta.problem.reason == "no GPU" else ""
            return f"Skipped on {side}: {str(delta.problem.reason).rstrip('.')}.{remedy}"
        return f"It fails on {side}: {describe_problem(delta.problem).rstrip('.')}."
    if delta.reason is Reason.SHARED_CODE_EDITED:
        modules = listing([code(name) for name in comparison.run.manifest.edited_shared_code])
        return (
            f"Base and head were timed with one copy of {modules}, so this change's edit there was not measured. "
            "Put project code inside project.source and outside bench.suite, and helpers in a folder named for tests."
        )
    more = "more processes on each side" if comparison.run.manifest.kind == "compare" else "a larger bench.time_budget"
    reason = delta.reason or Reason.UNDECIDED
    return _CAUSES.get(reason, f"{phrases.capitalised(delta.note or reason)}.").format(more=more)
