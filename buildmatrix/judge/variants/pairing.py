"""Matches the variants of two sides by what they are, not by their place in the recipe.

On each axis, a label of head stands for the base's label with the same content; failing that, for the one with the
same name; failing that, for the one that it replaced. Two variants pair when all their labels do.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

from buildmatrix.results.records import Entry

_NO_LABEL = ""  # the one label of a side whose recipe lacks the axis
_VERSIONED_AXES = ("cuda", "torch", "compiler", "python")


@dataclass(frozen=True)
class _Axis:
    """One axis of one side."""

    contents: dict[str, frozenset[str]]  # by label; a label such as "gcc" may mean one thing under each CUDA version
    baseline: str | None
    buildable: set[str]


def on_base_side(entry: Entry) -> Entry:
    """Return the entry as it stands on the base side of a comparison."""
    return entry.model_copy(update={"key": f"base/{entry.id}", "side": "base"})


def pair_entries(
    base: list[Entry], head: list[Entry], baselines: tuple[str | None, str | None]
) -> list[tuple[str, str]]:
    """Return the keys of the variants to compare. Each variant of head is in one pair at most.

    Two sides that have nothing else in common are compared by their baselines.
    """
    everyone = [*base, *head]
    axes = list(dict.fromkeys(axis for entry in everyone for axis in entry.axes))
    old_baseline, new_baseline = baselines
    stands_for = {
        axis: _match_labels(axis, _axis_of(base, axis, old_baseline), _axis_of(head, axis, new_baseline))
        for axis in axes
    }
    by_labels: dict[tuple[str | None, ...], Entry] = {
        tuple(_label(entry, axis) for axis in axes): entry for entry in base
    }
    pairs = [
        (partner.key, entry.key)
        for entry in head
        if (partner := by_labels.get(tuple(stands_for[axis].get(_label(entry, axis)) for axis in axes)))
    ]
    return pairs or [(old.key, new.key) for old in base for new in head if (old.id, new.id) == baselines]


def _label(entry: Entry, axis: str) -> str:
    return entry.axes.get(axis, _NO_LABEL)


def _axis_of(entries: list[Entry], axis: str, baseline: str | None) -> _Axis:
    contents = defaultdict(set)
    for entry in entries:
        contents[_label(entry, axis)].add(entry.settings.get(axis, ""))
    return _Axis(
        contents={label: frozenset(found) for label, found in contents.items()},
        baseline=next((_label(entry, axis) for entry in entries if entry.id == baseline), None),
        buildable={_label(entry, axis) for entry in entries if not entry.unsupported},
    )


def _match_labels(axis: str, old: _Axis, new: _Axis) -> dict[str, str]:
    """Return, for each label of head that has one, the base's label that it stands for."""
    matched = {label: label for label, content in new.contents.items() if old.contents.get(label) == content}
    for label, content in new.contents.items():
        alike = [other for other in old.contents if old.contents[other] == content and other not in matched.values()]
        if alike and label not in matched:
            matched[label] = alike[0]
    # An edited label is the change to judge, even where a new label keeps its old content.
    matched |= {label: label for label in new.contents if label in old.contents and label not in matched}
    gone = [label for label in old.contents if label not in matched.values()]
    added = [label for label in new.contents if label not in matched]
    added = [label for label in added if label in new.buildable] or added
    if axis in _VERSIONED_AXES:
        matched |= _newer_versions(old, new, gone, added)
    gone = [label for label in gone if label not in matched.values()]
    added = [label for label in added if label not in matched]
    return matched | _replacements(old, new, gone, added)


def _newer_versions(old: _Axis, new: _Axis, gone: list[str], added: list[str]) -> dict[str, str]:
    """Match the versions of each tool in order, so that gcc replaces gcc and the oldest replaces the oldest."""
    matched: dict[str, str] = {}
    old_tools, new_tools = _versions_by_tool(old, gone), _versions_by_tool(new, added)
    for tool, after in new_tools.items():
        before = old_tools.get(tool, [])
        if len(before) != len(after) and old.baseline in before and new.baseline in after:
            matched[after.pop(after.index(new.baseline))] = before.pop(before.index(old.baseline))
        matched |= dict(zip(after, before, strict=False))
    return matched


def _versions_by_tool(axis: _Axis, labels: list[str]) -> dict[str, list[str]]:
    """Return the labels from the oldest to the newest, by a compiler's family, or under "" for plain versions."""
    spelled = {label: min(axis.contents[label]) for label in labels}
    tools = defaultdict(list)
    for label in sorted(labels, key=lambda label: [int(number) for number in re.findall(r"\d+", spelled[label])]):
        tools[re.split(r"[@\d]", spelled[label])[0]].append(label)
    return tools


def _replacements(old: _Axis, new: _Axis, gone: list[str], added: list[str]) -> dict[str, str]:
    """Match the two baselines' labels, and then the last label left on each side. More would be a guess."""
    matched: dict[str, str] = {}
    if old.baseline in gone and new.baseline in added:
        matched[new.baseline] = old.baseline
        gone = [label for label in gone if label != old.baseline]
        added = [label for label in added if label != new.baseline]
    if len(gone) == len(added) == 1:
        matched[added[0]] = gone[0]
    return matched
