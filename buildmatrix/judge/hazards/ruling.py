"""Decides which hazards fail a comparison, and whether those that a recipe fails on could be looked for."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from buildmatrix.binary.names import function_of
from buildmatrix.hazard_kinds import ALWAYS_FAILING, NEEDING_MACHINE_CODE, NEEDING_SYMBOLS, HazardKind
from buildmatrix.judge.budgets import name_matches
from buildmatrix.judge.delta import Basis, Delta, Reason, Verdict
from buildmatrix.judge.hazards.hazard import Hazard
from buildmatrix.judge.hazards.of_changes import can_show_hazards, has_symbols, what_runs
from buildmatrix.results.records import Build, Manifest


def ruled(hazards: list[Hazard], manifest: Manifest, variant: str) -> list[Hazard]:
    """Return the hazards, the gravest first, each marked as failing or accepted if it is."""
    for hazard in hazards:
        would_fail = hazard.kind in ALWAYS_FAILING or hazard.is_left_out or hazard.kind in manifest.fail_on
        hazard.accepted = would_fail and any(waives(pattern, hazard, variant) for pattern in manifest.accepted)
        hazard.fails = would_fail and not hazard.accepted
    return sorted(hazards, key=lambda hazard: hazard.rank)


def waives(pattern: str, hazard: Hazard, variant: str) -> bool:
    """Return whether a pattern of --accept names a hazard: by its kind, GPU, file or variant, or by all its kernels."""
    if pattern == hazard.kind:
        return True
    wanted = pattern.removeprefix(f"{hazard.kind}:")
    if hazard.gpu and name_matches(hazard.gpu, wanted):
        return True
    # A file's or a variant's bare name lets its size and times regress, and not that it stops working.
    names = (hazard.file, PurePosixPath(hazard.file).name, variant) if wanted != pattern else ()
    if any(name_matches(name, wanted) for name in names):
        return True
    return bool(hazard.kernels) and all(name_matches(function_of(name), wanted) for name in hazard.kernels)


def searches(base: Build | None, head: Build | None, manifest: Manifest, variant: str) -> Iterator[Delta]:
    """Yield a delta for each kind in `gate.fail_on`, which says only whether it could be looked for."""
    for kind in manifest.fail_on:
        search = Delta(variant, "hazard", kind, None, None, Verdict.NOT_MEASURED)
        if not (base and head):
            yield search._replace(reason=Reason.NO_BUILD)
        elif (
            not (can_show_hazards(base) and can_show_hazards(head))
            or (kind == HazardKind.NATIVE_CPU and not head.commands)
            or (kind in NEEDING_SYMBOLS and not (has_symbols(base) and has_symbols(head)))
        ):
            yield search._replace(reason=Reason.NOT_RECORDED)
        elif kind in NEEDING_MACHINE_CODE and _has_changes_only_in_ptx(base, head, manifest.gpus):
            yield search._replace(reason=Reason.ONLY_PTX)
        else:
            yield search._replace(verdict=Verdict.SAME, basis=Basis.MEASURED)


def _has_changes_only_in_ptx(base: Build, head: Build, gpus: list[str]) -> bool:
    """Return whether a listed GPU would compile a changed kernel itself. With none listed, whether all would."""
    if not gpus:
        old, new = base.binary.targets, head.binary.targets
        has_changed = any(
            name not in old or old[name].fingerprint() != code.fingerprint() for name, code in new.items()
        )
        return has_changed and not any(not name.startswith("compute_") and code.kernels for name, code in new.items())
    return any(
        code.target.is_ptx and not (name in before and before[name].kernel.same_code(code.kernel))
        for gpu in gpus
        for _files, before, now in what_runs(base.binary, head.binary, gpu)
        for name, code in now.items()
    )
