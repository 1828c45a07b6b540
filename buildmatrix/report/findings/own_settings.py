"""Words a change to the settings that a project itself chooses, and a change that no build could show."""

from collections.abc import Iterator

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.summaries.common_causes import FLAGS, TARGETS
from buildmatrix.report.phrases import UNCHECKED, Finding, Weight
from buildmatrix.report.render.document import code, listing, strong
from buildmatrix.results.records import Manifest, SettingsChange

_MOST_TARGETS = 12


def own_settings_findings(comparison: Comparison) -> Iterator[Finding]:
    """Yield what the project asks for anew, and which variant was built to judge that."""
    manifest = comparison.run.manifest
    own_labels = {entry.id: entry.label for entry in manifest.entries if entry.is_projects_own}
    told = set()
    for change in manifest.settings_changes:
        sentences = list(sentences_on(change))
        if label := own_labels.get(change.variant):
            sentences = sentences or ["The project's own flags or files change."]
            sentences.append(f"The recipe overrides that, so an extra build, {code(label)}, uses the project's own.")
        if sentences and (text := " ".join(sentences)) not in told:
            told.add(text)
            cause = TARGETS if set(change.targets[0]) != set(change.targets[1]) else FLAGS
            yield Finding(Weight.HAZARD, text, cause, brief=sentences[0])


def sentences_on(change: SettingsChange) -> Iterator[str]:
    """Yield a sentence each for the targets, the build type and the compiler, if it changes."""
    old, new = change.targets
    moves = [("gain", [name for name in new if name not in old]), ("lose", [name for name in old if name not in new])]
    if said := [f"{verb} {listing(targets, _MOST_TARGETS)}" for verb, targets in moves if targets]:
        origins = listing([code(origin) for origin in change.origins])
        yield f"The project's targets {', and '.join(said)}{f'; that comes from {origins}' if origins else ''}."
    if change.build_types[0] != change.build_types[1]:
        before, after = (code(name) if name else "none" for name in change.build_types)
        yield f"CMake's build type goes from {before} to {after}."
    if change.compilers[0] != change.compilers[1]:
        yield f"The project's own compiler goes from {change.compilers[0]} to {change.compilers[1]}."


def unseen_finding(manifest: Manifest, delta: Delta) -> Finding:
    """Return what to do about a change that no build shows."""
    change = next(c for c in manifest.unseen if delta.name in (c.file, f"{c.file}:{c.line}"))
    if change.variable:
        remedy = "that list judged, keep it under [matrix.archs] too, and change both together"
        text = (
            f"{code(delta.name)} changes {code(change.variable)}, and no build reads it there. "
            f"To have {'that judged, change it in the recipe too' if change.is_switch else remedy}."
        )
    else:
        text = (
            f"{code(change.file)} may change settings that the recipe overrides. "
            f"A build without the overrides failed: {code(change.error)}."
        )
    title = "Accepted with --accept, unchecked:" if delta.accepted else "Not checked:"
    return Finding(Weight.WARNING, f"{strong(title)} {text}", UNCHECKED)
