"""Calls a matrix's variants by the labels in which they differ from the baseline."""

from buildmatrix.results.records import Entry, Manifest

Choice = tuple[str, str]  # an axis, and one of its labels


def choices_of(entry: Entry, baseline: Entry) -> tuple[Choice, ...]:
    """Return what sets a variant apart from the baseline."""
    return tuple((axis, label) for axis, label in entry.axes.items() if baseline.axes.get(axis) != label)


def briefly_labelled(manifest: Manifest) -> list[Entry]:
    """Return a run's entries. Those of a matrix get short labels, unless two would then be called alike."""
    baseline = next((entry for entry in manifest.entries if entry.key == manifest.baseline), None)
    if manifest.kind != "run" or baseline is None:
        return manifest.entries
    labels = ["-".join(label for _, label in choices_of(entry, baseline)) or entry.label for entry in manifest.entries]
    if len(set(labels)) < len(labels):
        return manifest.entries
    return [entry.model_copy(update={"label": label}) for entry, label in zip(manifest.entries, labels, strict=True)]
