"""Words the findings about numbers that moved, each with its cause."""

from collections.abc import Iterator
from dataclasses import replace

from buildmatrix.binary.facts import device_part
from buildmatrix.binary.names import brief
from buildmatrix.judge import causes
from buildmatrix.judge.advice.waste import families_that_grew
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import TOTAL, Delta, Verdict
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.summaries.changes import SummarisedChange, leans_worse, notable_changes, worst_first
from buildmatrix.judge.summaries.common_causes import cause_of_delta
from buildmatrix.judge.variants.conditions import thread_changes
from buildmatrix.matrix.archs import in_order
from buildmatrix.metrics import CALL_TIMES, METRICS, Scope
from buildmatrix.report import phrases
from buildmatrix.report.findings.build_time import why_longer
from buildmatrix.report.findings.gpu_findings import changed_kernels, kernel_or_launch
from buildmatrix.report.findings.per_pair import Sentence, told_for_each_pair
from buildmatrix.report.phrases import DOUBTFUL, Finding, Weight, marked
from buildmatrix.report.render.document import code, counted, listing, strong
from buildmatrix.units import format_bytes, format_percent, format_seconds

_MOST_OF_A_KIND = 20
_NAME_WIDTH = 60
AXIS_NAMES = {"cuda": "CUDA version", "torch": "torch version", "compiler": "compiler",
               "stdlib": "standard library", "archs": "architecture list", "flags": "flag set",
               "python": "Python version", "images": "image"}  # fmt: skip


def change_findings(comparison: Comparison, names: phrases.TestNames) -> list[Finding]:
    """Return a sentence for each change, the largest first, and then a count of those that had no room."""
    told: list[SummarisedChange] = []
    untold: list[Finding] = []
    for alike in notable_changes(comparison):
        told += alike[:_MOST_OF_A_KIND]
        if rest := alike[_MOST_OF_A_KIND:]:
            first, count = rest[0].delta, sum(len(change.members) for change in rest)
            what = f"{phrases.label(first.metric)} is {'worse' if leans_worse(first) else 'better'}"
            untold.append(_finding(comparison, rest, f"{what} in {counted(count, 'more comparison')}; see the JSON."))
    told.sort(key=lambda change: worst_first(change.delta))
    return [_finding(comparison, [change], _sentence(comparison, names, change)) for change in told] + untold


def thread_findings(comparison: Comparison, names: phrases.TestNames) -> Iterator[Finding]:
    """Yield where the sides use different numbers of threads, as part of what is told about those benchmarks."""
    base = "the base" if comparison.judges else "the baseline"

    def sentences(pair: Pair) -> Iterator[Sentence]:
        changes = thread_changes(comparison.measurements, pair.base.entry.key, pair.head.entry.key)
        for (old, new), tests in changes.items():
            listed = listing([code(names(test)) for test in tests], 2)
            text = (
                f"the threads differ: {old} in {base}, and {new} in {{who}}, for {listed}. "
                "The ratio of their times depends on how many cores are free."
            )
            delta = pair.delta("runtime", tests[0])
            if delta and delta.verdict is not Verdict.INCONCLUSIVE:
                yield Sentence(text, Weight.WARNING, cause_of_delta(comparison, pair, delta))
            else:
                yield Sentence(text, Weight.WARNING, DOUBTFUL)

    if comparison.run.origin.has_builds:  # other tools' results do not count threads
        yield from told_for_each_pair(comparison, sentences)


def _finding(comparison: Comparison, changes: list[SummarisedChange], text: str) -> Finding:
    pair, delta, _members = changes[0]
    deltas = [change.delta for change in changes]
    weight = Weight.WORSE if leans_worse(delta) else Weight.BETTER
    return replace(marked(delta, text, weight, cause_of_delta(comparison, pair, delta), deltas), deltas=deltas)


def _sentence(comparison: Comparison, names: phrases.TestNames, change: SummarisedChange) -> str:
    pair, delta = change.pair, change.delta
    if not pair.head.build:
        return f"{code(names(delta.name))} {_verb(delta)}: {_figures(delta)}."
    is_whole_build = delta.name == TOTAL and METRICS[delta.metric].scope is Scope.BUILD
    subject = "the build" if is_whole_build else code(names(delta.name))
    why = _why_size(pair, delta) if delta.metric == "size" else _why_slower(comparison, pair, delta)
    return f"{subject} {_verb(delta)} {_where(comparison, change)}: {_figures(delta)}.{why}"


def _verb(delta: Delta) -> str:
    if delta.max_size is not None:
        return f"is past max_size, {format_bytes(delta.max_size)}"
    verbs = METRICS[delta.metric].verbs
    assert verbs
    if delta.verdict is Verdict.INCONCLUSIVE:
        return verbs.maybe_worse if leans_worse(delta) else verbs.maybe_better
    return verbs.worse if leans_worse(delta) else verbs.better


def _figures(delta: Delta) -> str:
    if delta.base is None:
        return strong(phrases.amount(delta.metric, delta.head))
    details = [phrases.before_and_after(delta)]
    if interval := phrases.interval(delta):
        details.append(f"interval {interval}")
    if delta.note:
        details.append(delta.note)
    if delta.over_budget and delta.budget is not None:
        details.append(f"budget {format_percent(delta.budget)}")
    return f"{strong(phrases.change(delta) or 'from nothing')} ({', '.join(details)})"


def _where(comparison: Comparison, change: SummarisedChange) -> str:
    if axes := change.delta.axes:
        labels = listing([f"{AXIS_NAMES[axis]} {code(change.pair.head.entry.axes[axis])}" for axis in axes])
        return f"with {labels}"
    is_alone = comparison.judges and len(comparison.pairs) == 1
    return f"{'on' if is_alone else 'in'} {phrases.who(comparison, [pair for pair, _ in change.members])}"


def _why_size(pair: Pair, delta: Delta) -> str:
    base, head = pair.base.good_build, pair.head.good_build
    assert head
    if delta.max_size is not None and head.binary.targets:
        shares = [(target, head.binary.parts.get(device_part(target), 0)) for target in in_order(head.binary.targets)]
        return " Shares: " + ", ".join(f"{t} {format_bytes(n)} ({n / head.binary.size:.0%})" for t, n in shares) + "."
    if delta.name != TOTAL or not base:
        return ""
    added = [code(size.name) for size in pair.of("size") if size.verdict is Verdict.ADDED]
    text = f" It now has {listing(added)}." if added else ""
    if files := causes.members_that_moved(base, head):
        named = [f"{code(name)} {_signed_bytes(growth)}{' (new)' * is_new}" for name, growth, is_new in files]
        text += f" In the wheel, {listing(named, 3)}."
    if moves := causes.parts_that_moved(base, head):
        text += f" Mostly {listing([f'{part} {_signed_bytes(growth)}' for part, growth in moves])}."
    if families := families_that_grew(base.binary, head.binary) if leans_worse(delta) and pair.kernels else []:
        named = [
            f"{code(brief(name))} (about {_signed_bytes(gain)}" + (f", {count:+,} instances)" if count > 1 else ")")
            for name, count, gain in families[:3]
        ]
        text += f" Of the kernels, {listing(named)} grew most."
    return text


def _signed_bytes(growth: int) -> str:
    return f"+{format_bytes(growth)}" if growth > 0 else format_bytes(growth)


def _why_slower(comparison: Comparison, pair: Pair, delta: Delta) -> str:
    if delta.metric == "build_time" and leans_worse(delta):
        return why_longer(pair, delta.causes)
    if delta.metric not in CALL_TIMES:
        return ""
    text = kernel_or_launch(pair, delta)
    if not leans_worse(delta):
        return text
    text += changed_kernels(comparison, pair, delta.name)
    if flags := causes.suspect_flags(pair, delta, comparison.pairs):
        text += f" The compiler commands {phrases.flag_list(flags)}."
    if gains := causes.gains_of(comparison.run, pair, delta.name):
        gain = gains[0]
        on_device = pair.delta("device_time", delta.name)
        uses_gpu = any(cell.uses_gpu for cell in comparison.measurements.cells(pair.head.entry.key, delta.name))
        # Whichever host function waits for the GPU seems to have gained, unless the GPU's own time stood still.
        if uses_gpu and not gain.is_kernel and not (on_device and on_device.verdict is Verdict.SAME):
            return text
        what = f"The {'kernel' if gain.is_kernel else 'function'} {code(brief(gain.name, _NAME_WIDTH))}"
        text += f" {what} slowed most, by {format_seconds(gain.head - gain.base)} a call."
    return text
