"""Judges what only dry runs show of a project's own settings, and what nothing shows."""

from collections.abc import Iterator

from buildmatrix.judge.delta import Basis, Delta, Reason, Verdict
from buildmatrix.judge.variants.outcomes import Outcome
from buildmatrix.matrix.archs import target_named
from buildmatrix.matrix.gpus import ONLY_BESIDE_ARM, USUAL_GPUS, capability_of, chosen_target
from buildmatrix.results.records import Manifest, SettingsChange


def cover_by_commands(targets: list[str], gpu: str) -> str:
    """Return the best cover that a GPU can get from code for these targets."""
    target = chosen_target(map(target_named, targets), capability_of(gpu))
    return "none" if target is None else "jit" if target.is_ptx else "native"


def gpus_lost(change: SettingsChange, gpus: list[str]) -> list[str]:
    """Return the GPUs for which a command of the base has a target, and none of head's has."""
    before, after = change.targets
    named = {target_named(target).number for target in before}
    watched = gpus or [gpu for gpu in USUAL_GPUS if capability_of(gpu) not in ONLY_BESIDE_ARM - named]
    return [gpu for gpu in watched if cover_by_commands(before, gpu) != "none" == cover_by_commands(after, gpu)]


def lost_cover_without_a_build(manifest: Manifest, head: Outcome) -> Iterator[Delta]:
    """Yield the GPUs that head's commands leave out. That needs no toolkit that can build the targets."""
    for change in manifest.settings_changes:
        for gpu in gpus_lost(change, manifest.gpus) if change.variant == head.entry.id else ():
            before = cover_by_commands(change.targets[0], gpu)
            yield Delta(change.variant, "coverage", gpu, before, "none", Verdict.WORSE, basis=Basis.MEASURED)


def unseen_comparisons(manifest: Manifest, working_variants: set[str]) -> Iterator[Delta]:
    """Yield an unchecked delta for each change that no build shows. A broken variant is unchecked already."""
    for change in manifest.unseen:
        if change.variable:
            name, reason = f"{change.file}:{change.line}", Reason.LIST_SET_ELSEWHERE
        elif change.variant in working_variants:
            name, reason = change.file, Reason.OWN_SETTINGS_UNSEEN
        else:
            continue
        yield Delta(
            change.variant, "coverage", name, None, None, Verdict.NOT_MEASURED, reason=reason, aliases=[change.file]
        )
