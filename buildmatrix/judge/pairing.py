"""Matches the variants of two sides."""

from collections.abc import Iterable

from buildmatrix.results.records import Entry


def on_base_side(entry: Entry) -> Entry:
    """Return the entry as it stands on the base side of a comparison."""
    return entry.model_copy(update={"key": f"base/{entry.id}", "side": "base"})


def pair_entries(
    base: list[Entry], head: list[Entry], baselines: tuple[str | None, str | None]
) -> list[tuple[str, str]]:
    """Return the keys of the variants to compare: baseline with baseline, and the rest by label.

    A label that was replaced stands for its replacement.
    """
    pairs = [(b.key, h.key) for b in base for h in head if (b.id, h.id) == baselines]
    old, new = _labels(base), _labels(head)
    shared = [axis for axis in old if axis in new]
    renamed = {
        (axis, before): after
        for axis in shared
        for before, after in zip(_only_in(old[axis], new[axis]), _only_in(new[axis], old[axis]), strict=False)
    }
    # On an axis that only one side has, the baseline's label stands for the side that lacks it.
    old_default, new_default = (
        next((entry.axes for entry in side if entry.id == baseline), {})
        for side, baseline in zip((base, head), baselines, strict=True)
    )
    candidates = {
        tuple(entry.axes.get(axis) for axis in shared): entry
        for entry in head
        if all(entry.axes[axis] == new_default.get(axis) for axis in entry.axes if axis not in shared)
    }
    for entry in base:
        partner = candidates.get(tuple(renamed.get((a, entry.axes[a]), entry.axes[a]) for a in shared))
        is_default = all(entry.axes[axis] == old_default.get(axis) for axis in entry.axes if axis not in shared)
        if partner and is_default and (entry.key, partner.key) not in pairs:
            pairs.append((entry.key, partner.key))
    return pairs


def _labels(entries: list[Entry]) -> dict[str, list[str]]:
    axes = dict.fromkeys(axis for entry in entries for axis in entry.axes)
    return {axis: list(dict.fromkeys(entry.axes[axis] for entry in entries)) for axis in axes}


def _only_in(labels: Iterable[str], others: list[str]) -> list[str]:
    return [label for label in labels if label not in others]
