"""Which GPUs can run a binary's kernels."""

from collections.abc import Iterable
from typing import NamedTuple

from buildmatrix.binary.facts import Binary
from buildmatrix.matrix.archs import in_order, target_named
from buildmatrix.matrix.gpus import ONLY_BESIDE_ARM, USUAL_GPUS, capability_of, chosen_target

RANK = {"none": 0, "partial": 1, "jit": 2, "native": 3}


class Cover(NamedTuple):
    """How well one GPU can run a binary. `level` is a key of `RANK`."""

    level: str
    uncovered: list[str]  # kernels that cannot run
    jit: list[str]  # kernels that the driver must compile
    used_targets: set[str]


def cover_of(binary: Binary, gpu: str) -> Cover:
    """Return which of a binary's kernels a GPU can run, and from which targets."""
    capability = capability_of(gpu)
    uncovered: set[str] = set()
    jit: set[str] = set()
    used = set()
    for targets, kernels in binary.kernels_by_targets.items():
        target = chosen_target(map(target_named, targets.split()), capability)
        if target is None:
            uncovered.update(kernels)
            continue
        used.add(str(target))
        if target.is_ptx:
            jit.update(kernels)
    if not used:
        level = "none"
    elif uncovered:
        level = "partial"
    elif jit:
        level = "jit"
    else:
        level = "native"
    return Cover(level, sorted(uncovered), sorted(jit), used)


def gpus_to_watch(binaries: list[Binary]) -> list[str]:
    """Return the GPUs to check when nobody has said which matter.

    An x86-64 file loads on no Arm machine, so it has no such GPU to lose, unless it was built for that GPU.
    """
    if any(binary.processors != ["EM_X86_64"] for binary in binaries):
        return list(USUAL_GPUS)
    targeted = {target_named(name).number for binary in binaries for name in binary.targets}
    return [gpu for gpu in USUAL_GPUS if capability_of(gpu) not in ONLY_BESIDE_ARM - targeted]


def unused_targets(binary: Binary, gpus: Iterable[str]) -> list[str]:
    """Return the binary's targets that none of these GPUs would load."""
    used = {target for gpu in gpus for target in cover_of(binary, gpu).used_targets}
    return in_order(binary.targets.keys() - used)
