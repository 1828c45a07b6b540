"""Whether the GPU can run a build's code. A launch that fails unchecked would be timed as a very quick call."""

from typing import NamedTuple

from buildmatrix.binary.coverage import cover_of
from buildmatrix.binary.facts import Binary, version_key
from buildmatrix.matrix.archs import target_named
from buildmatrix.results.records import Gpu
from buildmatrix.worker.protocol import NO_CODE, SkipKind


class Misfit(NamedTuple):
    """Why a GPU cannot run some of a build's kernels, or all of them."""

    reason: str
    is_total: bool
    skip: SkipKind | None = None


def misfit_of(binary: Binary, gpu: Gpu) -> Misfit | None:
    """Return what keeps the GPU from the binary's kernels, if anything does."""
    if not (binary.kernels_by_targets and gpu.capability.replace(".", "").isdigit()):
        return None
    cover = cover_of(binary, gpu.capability)
    if cover.level == "none":
        return Misfit(NO_CODE, is_total=True)
    if cover.jit and binary.needs.cuda and gpu.cuda and version_key(binary.needs.cuda) > version_key(gpu.cuda):
        reason = f"the driver is for CUDA {gpu.cuda}, and cannot compile PTX of {binary.needs.cuda}"
        return Misfit(
            reason, is_total=all(target_named(name).is_ptx for name in cover.used_targets), skip="refused by CUDA"
        )
    return Misfit(NO_CODE, is_total=False) if cover.uncovered else None
