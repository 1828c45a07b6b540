"""Calls a matrix's variants by the labels in which they differ from the baseline."""

from buildmatrix.results.records import Entry, Manifest

Choice = tuple[str, str]  # an axis, and one of its labels


def choices_of(entry: Entry, baseline: Entry) -> tuple[Choice, ...]:
    """Return what sets a variant apart from the baseline."""
    return tuple((axis, label) for axis, label in entry.axes.items() if baseline.axes.get(axis) != label)


def briefly_labelled(manifest: Manifest) -> list[Entry]:
    """Return a run's entries. They get short labels, unless two would then be called alike."""
    sides = [entry.side for entry in manifest.entries if not entry.is_projects_own]
    if manifest.kind == "gate" and len(sides) == len(set(sides)):
        # A recipe's only variant is called by its list of targets, which is what sets it apart from `own`.
        return [each.model_copy(update={"label": each.axes.get("archs", each.label)}) for each in manifest.entries]
    baseline = next((entry for entry in manifest.entries if entry.key == manifest.baseline), None)
    if manifest.kind != "run" or baseline is None:
        return manifest.entries
    labels = ["-".join(label for _, label in choices_of(entry, baseline)) or entry.label for entry in manifest.entries]
    if len(set(labels)) < len(labels):
        return manifest.entries
    return [entry.model_copy(update={"label": label}) for entry, label in zip(manifest.entries, labels, strict=True)]
