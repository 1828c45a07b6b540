"""The searches behind `bisect`, as pure logic over a function that measures."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise, takewhile
from typing import NamedTuple, TypeVar

from buildmatrix.judge.delta import Delta, Verdict
from buildmatrix.metrics import METRICS

# A set of settings shows an effect if it has this share of it: more than either of two equal causes has alone.
_SHARE_OF_EFFECT = 0.65
T = TypeVar("T")


class Signal(NamedTuple):
    """What a bisection follows: one metric of one name in one variant."""

    variant: str
    metric: str
    name: str


@dataclass(frozen=True)
class Suspect:
    """A range of commits, by index, across which some signals moved."""

    before: int
    after: int  # more than one past `before` when unusable commits, or a gradual change, lie between
    signals: frozenset[Signal]
    is_gradual: bool = False


def signal_of(delta: Delta) -> Signal:
    """Return what a delta is about."""
    return Signal(delta.variant, delta.metric, delta.name)


def has_moved(delta: Delta) -> bool:
    """Return whether a metric that is bisected is shown to differ."""
    return METRICS[delta.metric].is_bisected and (delta.is_beyond_its_threshold or delta.verdict is Verdict.CHANGED)


def is_worth_following(delta: Delta, threshold: float) -> bool:
    """Return whether a delta moved, or reads as over half its threshold.

    A lead needs no proof, since whatever it leads to is measured again before it is named.
    """
    looks_moved = abs(math.log(delta.ratio or 1)) > math.log1p(threshold) / 2
    return has_moved(delta) or (delta.verdict is Verdict.INCONCLUSIVE and looks_moved)


Split = Callable[[int, int, int, frozenset[Signal]], tuple[frozenset[Signal], frozenset[Signal]] | None]


def find_suspects(
    count: int,
    signals: frozenset[Signal],
    split: Split,
    likely: int | None = None,
    has_time: Callable[[], bool] = lambda: True,
) -> Iterator[Suspect]:
    """Yield the suspects, following every half that moved in a line of `count` commits whose ends are known to differ.

    `split(before, middle, after, signals)` gives what moved in each half, or None if the middle is unusable.
    The commit `likely` is tried first. Once time is up, each range that is left is a suspect as it stands.
    """
    unusable: set[int] = set()
    ranges = [(0, count - 1, signals)]
    while ranges:
        before, after, moved = ranges.pop()
        first = [likely] if likely is not None and before < likely < after and likely not in unusable else []
        middles = chain(first, _middle_first(before, after, unusable))
        for middle in takewhile(lambda _: has_time(), middles):
            if (halves := split(before, middle, after, moved)) is None:
                unusable.add(middle)
                continue
            if lost := moved - halves[0] - halves[1]:
                yield Suspect(before, after, lost, is_gradual=True)
            ranges += [half for half in ((middle, after, halves[1]), (before, middle, halves[0])) if half[2]]
            break
        else:
            yield Suspect(before, after, moved)


def _middle_first(before: int, after: int, unusable: set[int]) -> Iterator[int]:
    """Broken commits come in runs, so each further try halves the longest stretch that is still unknown."""
    while True:
        known = sorted({before, after, *(index for index in unusable if before < index < after)})
        start, end = max(pairwise(known), key=lambda gap: gap[1] - gap[0])
        if end - start < 2:
            return
        yield (start + end) // 2


def stretches_beside(culprits: Mapping[Signal, list[Suspect]], count: int) -> dict[tuple[int, int], list[Signal]]:
    """Return the ranges of several commits that lie before, between and after each signal's culprits, in order."""
    stretches = defaultdict(list)
    for signal, suspects in culprits.items():
        edges = [0, *(edge for suspect in suspects for edge in (suspect.before, suspect.after)), count - 1]
        for first, last in zip(edges[::2], edges[1::2], strict=True):
            if last - first > 1:
                stretches[first, last].append(signal)
    return stretches


def shows_effect(delta: Delta | None, whole: Delta) -> bool:
    """Return whether a delta has most of the whole effect, in the same direction."""
    if delta is None:
        return False
    if not whole.ratio or not delta.ratio:
        return has_moved(delta) and delta.verdict == whole.verdict
    return delta.verdict is not Verdict.SAME and math.log(delta.ratio) / math.log(whole.ratio) >= _SHARE_OF_EFFECT


def smallest_set(items: Sequence[T], shows: Callable[[list[T]], bool]) -> list[T]:
    """Return a set from which nothing can be dropped, given that all the items show the effect and none do not.

    This is Junker's QuickXplain: about 2k log(n/k) tries for k guilty items. Earlier items are preferred.
    """

    def reduce(kept: list[T], candidates: list[T], kept_grew: bool) -> list[T]:
        if kept_grew and shows(kept):
            return []
        if len(candidates) <= 1:
            return candidates
        first, second = candidates[: len(candidates) // 2], candidates[len(candidates) // 2 :]
        from_second = reduce(kept + first, second, True)
        return reduce(kept + from_second, first, bool(from_second)) + from_second

    return reduce([], list(items), False)
