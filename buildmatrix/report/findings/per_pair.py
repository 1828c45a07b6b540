"""Turns sentences about single pairs into findings, in which the variants with the same sentence are named together."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.summaries.common_causes import choices_behind
from buildmatrix.report import phrases
from buildmatrix.report.phrases import Finding, Weight, marked


class Sentence(NamedTuple):
    """What holds for one pair. Its text has {who} where the variants are to be named."""

    text: str
    weight: Weight
    cause: Hashable = None  # in a gate; in a matrix the variants' labels are the cause
    brief: str = ""
    deltas: Sequence[Delta] = ()


def told_for_each_pair(comparison: Comparison, sentences: Callable[[Pair], Iterator[Sentence]]) -> Iterator[Finding]:
    """Yield one finding for each different sentence."""
    alike: dict[tuple[str, Weight], tuple[Sentence, list[Pair]]] = {}
    for pair in comparison.pairs:
        for sentence in sentences(pair):
            alike.setdefault((sentence.text, sentence.weight), (sentence, []))[1].append(pair)
    for (text, weight, cause, brief, deltas), pairs in alike.values():
        text = text.replace("{who}", phrases.who(comparison, pairs), 1)
        cause = cause if comparison.judges else choices_behind(comparison, pairs) or None
        if deltas:
            yield replace(marked(deltas[0], text, weight, cause, deltas), brief=brief)
        else:
            yield Finding(weight, phrases.capitalised(text), cause, brief)
