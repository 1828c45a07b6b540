"""Says which findings have one cause, as far as the builds show it, so that a report can tell them together."""

from collections.abc import Hashable, Sequence

from buildmatrix.binary.facts import device_part
from buildmatrix.judge.causes import parts_that_moved
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.summaries.kernel_use import KernelUse
from buildmatrix.judge.variants.labels import Choice, choices_of
from buildmatrix.metrics import METRICS, Scope

TARGETS = "the list of targets"
FLAGS = "the compiler's flags"


def cause_of_delta(comparison: Comparison, pair: Pair, delta: Delta) -> Hashable:
    """Return a key that the changes of one cause have in common."""
    if not comparison.judges:
        choices = choices_of(pair.head.entry, pair.base.entry)
        return _nearest_choices(comparison, [each for each in choices if each[0] in delta.axes] or choices, delta)
    if _follows_the_targets(pair, delta):
        return TARGETS
    if pair.flags:
        return FLAGS
    if METRICS[delta.metric].scope is not Scope.BENCHMARK:
        return delta.metric
    has_kernels = comparison.run.surveys and pair.is_built
    kernels = KernelUse(comparison.run, comparison.measurements, pair).changed_in(delta.name) if has_kernels else ()
    return tuple(kernels) or ("an answer" if delta.metric == "answer" else "a call's cost")


def _nearest_choices(comparison: Comparison, choices: Sequence[Choice], delta: Delta) -> tuple[Choice, ...]:
    """Return a choice that moves the same number about as far by itself, or else those that do not move it alone."""
    if len(choices) == 1:
        return tuple(choices)
    alone = {
        own[0]: other
        for pair in comparison.pairs
        if len(own := choices_of(pair.head.entry, pair.base.entry)) == 1 and own[0] in choices
        if (other := pair.delta(delta.metric, delta.name)) and other.verdict is delta.verdict
    }
    for choice, other in alone.items():
        if delta.low and other.low and delta.low <= (other.high or 0) and other.low <= (delta.high or 0):
            return (choice,)
    return tuple(choice for choice in choices if choice not in alone) or tuple(choices[-1:])


def moved_targets(pair: Pair) -> tuple[list[str], list[str]]:
    """Return the targets that only the base has, and those that only head has."""
    old, new = (list(side.good_build.binary.targets) if side.good_build else [] for side in (pair.base, pair.head))
    if not pair.is_built:
        return [], []
    return [target for target in old if target not in new], [target for target in new if target not in old]


def _follows_the_targets(pair: Pair, delta: Delta) -> bool:
    lost, gained = moved_targets(pair)
    if delta.metric == "size" and pair.base.good_build and pair.head.good_build:
        largest = parts_that_moved(pair.base.good_build, pair.head.good_build)[:1]
        return any(part in map(device_part, lost + gained) for part, _ in largest)
    if delta.metric == "build_time":
        return any(cause.kind == "target" for cause in delta.causes) or bool(lost and delta.reads_lower)
    return delta.metric == "coverage" and bool(lost or gained or not pair.is_built)


def choices_behind(comparison: Comparison, pairs: Sequence[Pair]) -> tuple[Choice, ...]:
    """Return the labels that these variants of a matrix have and no other that was built, or else those they share."""
    keys = {pair.head.entry.key for pair in pairs}
    first, *others = (choices_of(pair.head.entry, pair.base.entry) for pair in pairs)
    shared = [choice for choice in first if all(choice in each for each in others)]
    rest = [pair.head.entry.axes for pair in comparison.pairs if pair.is_built and pair.head.entry.key not in keys]
    return tuple(choice for choice in shared if all(choice not in axes.items() for axes in rest)) or tuple(shared)
