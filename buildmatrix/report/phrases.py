"""How a delta, a test and a variant are worded, the same in every part of a report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

from buildmatrix.binary.coverage import files_without_cover
from buildmatrix.binary.facts import Binary
from buildmatrix.judge.delta import TOTAL, Delta, Reason, Verdict
from buildmatrix.judge.variants.labels import choices_of
from buildmatrix.matrix.archs import target_named
from buildmatrix.metrics import METRICS, Unit
from buildmatrix.report.render.document import code, listing, strong
from buildmatrix.units import format_bytes, format_ratio, format_seconds

if TYPE_CHECKING:  # `inspect` does not wait for the comparator
    from buildmatrix.judge.comparison import Comparison
    from buildmatrix.judge.flags import FlagChange
    from buildmatrix.judge.pairs import Pair
    from buildmatrix.judge.variants.outcomes import Outcome

NOT_MEASURED = "not measured"
UNCHECKED = "unchecked"  # the cause of every finding on what was not checked
DOUBTFUL = "doubtful"  # and of those on an undecided reading that looks bad
TIME_VERDICTS = {
    Verdict.WORSE: "slower",
    Verdict.BETTER: "faster",
    Verdict.SAME: "same",
    Verdict.INCONCLUSIVE: "unclear",
}
_PAST_A_BUDGET = (Verdict.WORSE, Verdict.CHANGED)


class Weight(IntEnum):
    """How early in a report a finding comes."""

    FAILURE = 0
    OVER_BUDGET = 1
    HAZARD = 2
    WORSE = 3
    WARNING = 4
    BETTER = 5
    FACT = 6


@dataclass(frozen=True)
class Finding:
    """One statement at the top of a report."""

    weight: Weight
    text: str
    cause: Hashable = None  # findings with one cause are told together; None if it has a cause of its own
    brief: str = ""  # a sentence that stands for it behind a graver finding. Without one, its deltas or its text do
    deltas: Sequence[Delta] = ()  # the numbers that it is about
    accept: Sequence[str] = ()  # what --accept must be given for it not to fail


def marked(delta: Delta, text: str, weight: Weight, cause: Hashable = None, also: Sequence[Delta] = ()) -> Finding:
    """Return a finding about a delta and any that it `also` tells of, labelled if it fails the run or was accepted."""
    if delta.accepted:
        return Finding(Weight.WARNING, f"{strong('Accepted with --accept:')} {text}", ("accepted", cause or text))
    if delta.over_budget:
        prefix = "Over budget:" if delta.budget is not None and delta.verdict in _PAST_A_BUDGET else "Fails:"
        patterns = [pattern for each in (delta, *also) if each.over_budget for pattern in patterns_for(each)]
        return Finding(Weight.OVER_BUDGET, f"{strong(prefix)} {text}", cause, accept=patterns)
    return Finding(weight, capitalised(text), cause)


def patterns_for(delta: Delta) -> list[str]:
    """Return the narrowest patterns of --accept that let a delta through."""
    if delta.reason is Reason.VARIANT_GONE:
        return [delta.variant]
    own = delta.metric if delta.name == TOTAL else f"{delta.metric}:{delta.name.partition('::')[2] or delta.name}"
    if delta.max_size is None:
        return [own]
    has_grown = delta.ratio and delta.budget is not None and delta.ratio > 1 + delta.budget
    return ["max_size", own] if has_grown else ["max_size"]


def who(comparison: Comparison, pairs: list[Pair]) -> str:
    """Return the shortest way to name the head variants of some pairs."""
    if comparison.judges and len(comparison.pairs) == 1:
        if comparison.run.manifest.kind == "gate":
            return "head"
        return "the new wheel" if (name := pairs[0].head.entry.label).endswith(".whl") else code(name)
    if len(pairs) == len(comparison.pairs) > 2:
        return "every variant"
    if not comparison.judges and len(pairs) > 1 and (label := _label_of_just(comparison, pairs)):
        return code(label)
    return listing([code(pair_label(pair, comparison)) for pair in pairs])


def _label_of_just(comparison: Comparison, pairs: list[Pair]) -> str | None:
    """Return a label that these variants have, and no other."""
    for axis, label in pairs[0].head.entry.axes.items():
        having = [pair for pair in comparison.pairs if pair.is_built and pair.head.entry.axes.get(axis) == label]
        if list(map(id, having)) == list(map(id, pairs)) and pairs[0].base.entry.axes.get(axis) != label:
            return label
    return None


def variant_label(comparison: Comparison, variant: str) -> str:
    """Return what a report calls the variant of this id."""
    return comparison.outcomes[variant].entry.label if variant in comparison.outcomes else variant


def label(metric: str) -> str:
    """Return the metric's name as a sentence has it."""
    return METRICS[metric].label


def heading(metric: str) -> str:
    """Return the metric's name as the head of a column has it."""
    return capitalised(label(metric))


def capitalised(text: str) -> str:
    """Return the text with a capital first letter, and the rest as it is."""
    return text[0].upper() + text[1:]


def amount(metric: str, value: float | str | None) -> str:
    """Return a value in the metric's unit, or "not measured" for None."""
    if value is None or isinstance(value, str):
        return value or NOT_MEASURED
    match METRICS[metric].unit:
        case Unit.SECONDS:
            return format_seconds(value)
        case Unit.BYTES:
            return format_bytes(value)
        case _:
            return f"{value:.4g}"


def verdict(delta: Delta) -> str:
    """Return the verdict for a table, in bold if it is worse or better."""
    return strong(delta.verdict) if delta.is_worse_or_better else delta.verdict.value


def side_label(comparison: Comparison, outcome: Outcome) -> str:
    """Return a variant's label, marked if it is on the base side."""
    is_base = comparison.judges and outcome.entry.side == "base"
    return f"{code(outcome.entry.label)} (base)" if is_base else code(outcome.entry.label)


def before_and_after(delta: Delta) -> str:
    """Return base's and head's values, with an arrow between."""
    return f"{amount(delta.metric, delta.base)} → {amount(delta.metric, delta.head)}"


def change(delta: Delta) -> str:
    """Return the ratio as a percentage or a factor, or nothing if there is none."""
    return "" if delta.ratio is None else format_ratio(delta.ratio)


def tally(times: Sequence[tuple[Verdict, float]]) -> list[str]:
    """Return the forms "2 slower (up to 3.1x)" and "4 same", given some benchmarks' verdicts and ratios."""
    parts = []
    for counted, word in TIME_VERDICTS.items():
        if ratios := [ratio for own, ratio in times if own is counted]:
            text = f"{len(ratios)} {word}"
            if counted in (Verdict.WORSE, Verdict.BETTER):
                furthest = max(ratios) if counted is Verdict.WORSE else min(ratios)
                text += f" ({'up to ' * (len(ratios) > 1)}{format_ratio(furthest)})"
            parts.append(strong(text) if counted is Verdict.WORSE else text)
    return parts


def is_proved(delta: Delta) -> bool:
    """Return whether the delta's interval shows that there is a change."""
    return delta.low is not None and delta.high is not None and not delta.low <= 1 <= delta.high


def interval(delta: Delta) -> str:
    """Return the ends of the interval, or nothing if it is unbounded."""
    if delta.low is None or delta.high is None:
        return ""
    return f"{format_ratio(delta.low)} to {format_ratio(delta.high)}"


def pair_label(pair: Pair, comparison: Comparison) -> str:
    """Return head's label. Where a variant is compared with its replacement, say what was replaced."""
    base, head = pair.base.entry, pair.head.entry
    if not comparison.judges or base.id == head.id:
        return head.label
    old, new = ("-".join(label for _, label in choices_of(*sides)) for sides in ((base, head), (head, base)))
    return f"{head.label} ({old} → {new})" if old and new and head.label != head.id else f"{base.id} → {head.id}"


def part_order(part: str) -> tuple[object, ...]:
    """Return a key that sorts a binary's parts by name, with device code last and by target."""
    target = part.removeprefix("device code ")
    return (1, target_named(target)) if target.startswith(("sm_", "compute_", "gfx")) else (0, part)


def lacking_files(binary: Binary, gpu: str) -> str:
    """Return the form "any kernel of a.so, or some of b.so", for the files that a GPU cannot run whole."""
    lacking = files_without_cover(binary, gpu)
    names = [[code(name) for name in lacking if (lacking[name] == "none") is is_lost] for is_lost in (True, False)]
    parts = zip(("any kernel", "some kernels"), names, strict=True)
    return ", or ".join(f"{how_many} of {listing(files)}" for how_many, files in parts if files)


def flag_list(changes: list[FlagChange], most: int = 5) -> str:
    """Return the form "lost a and b; gained c"."""
    lost = [code(changed.flag) for changed in changes if not changed.is_gained]
    gained = [code(changed.flag) for changed in changes if changed.is_gained]
    return "; ".join(f"{verb} {listing(flags, most)}" for verb, flags in (("lost", lost), ("gained", gained)) if flags)


class TestNames:
    """Shortens a test's name by its file, unless another file has a test of that name."""

    __test__ = False

    def __init__(self, comparison: Comparison) -> None:
        tests: set[str] = set()
        if comparison.run.origin.has_test_ids:  # other tools' names may hold "::" for other reasons
            tests = {test for key in comparison.outcomes for test in comparison.measurements.tests(key)}
        self._uses = Counter(test.partition("::")[2] for test in tests)

    def __call__(self, test: str) -> str:
        """Return the name to show for a test."""
        function = test.partition("::")[2]
        return function if function and self._uses[function] == 1 else test
