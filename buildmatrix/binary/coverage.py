"""Which GPUs can run a binary's kernels."""

from collections.abc import Iterable
from typing import NamedTuple

from buildmatrix.binary.alternatives import alternatives_in
from buildmatrix.binary.facts import OF_ANY_KIND, Binary, Kernel
from buildmatrix.matrix.archs import Target, in_order, target_named
from buildmatrix.matrix.gpus import ONLY_BESIDE_ARM, USUAL_GPUS, amd_gpus_for, capability_of, chosen_target, is_amd

RANK = {"none": 0, "partial": 1, "jit": 2, "native": 3}


class Cover(NamedTuple):
    """How well one GPU can run a binary. `level` is a key of `RANK`."""

    level: str
    uncovered: list[str]  # kernels that cannot run
    jit: list[str]  # kernels that the driver must compile
    used_targets: set[str]
    hollow: list[str]  # those of the uncovered kernels that do load, as stubs


class Running(NamedTuple):
    """The code that a GPU runs for one kernel."""

    target: Target
    kernel: Kernel


def cover_of(binary: Binary, gpu: str) -> Cover:
    """Return which of a binary's kernels a GPU can run, and from which targets. One of its alternatives is enough."""
    if not binary.files:
        return _cover_of_file(binary, capability_of(gpu))
    covers = []
    used: set[str] = set()
    for group in alternatives_in(binary):
        each = [_cover_of_file(file, capability_of(gpu)) for file in group]
        covers.append(max(each, key=lambda cover: (RANK[cover.level], -len(cover.uncovered))))
        used.update(*(cover.used_targets for cover in each))
    return _cover(
        runs_any=any(cover.level != "none" for cover in covers),
        uncovered={name for cover in covers for name in cover.uncovered},
        jit={name for cover in covers for name in cover.jit},
        used=used,
        hollow={name for cover in covers for name in cover.hollow},
    )


def _cover_of_file(file: Binary, capability: int) -> Cover:
    uncovered: set[str] = set()
    hollow: set[str] = set()
    jit: set[str] = set()
    used = set()
    runs_any = False
    for names_of_targets, kernels in file.kernels_by_targets.items():
        targets = list(map(target_named, names_of_targets.split()))
        if targets and is_amd(targets[0].number) != is_amd(capability):
            continue  # no GPU is meant to run the other vendor's kernels
        target = chosen_target(targets, capability)
        if target is None:
            uncovered.update(kernels)
            continue
        used.add(str(target))
        stubs = _left_behind(file, kernels, target, targets, capability)
        hollow.update(stubs)
        runs_any |= len(stubs) < len(kernels)
        if target.is_ptx:
            jit.update(kernels)
    return _cover(runs_any, uncovered | hollow, jit - hollow, used, hollow)


def _left_behind(file: Binary, names: list[str], loaded: Target, targets: list[Target], capability: int) -> list[str]:
    """Return the kernels that are stubs for a GPU only because it falls back to code for an older one.

    Any other stub is the source's own choice, as when a library has one kernel for each generation.
    """
    newer = [
        target
        for target in targets
        if (loaded.number, bool(loaded.suffix)) < (target.number, bool(target.suffix)) and target.number <= capability
    ]
    if not newer or str(loaded) not in file.targets:
        return []
    own, others = file.targets[str(loaded)].kernels, [file.targets[str(target)].kernels for target in newer]
    return [name for name in names if own[name].is_stub and any(other[name].is_stub is False for other in others)]


def _cover(runs_any: bool, uncovered: set[str], jit: set[str], used: set[str], hollow: set[str]) -> Cover:
    if not runs_any:
        level = "none"
    elif uncovered:
        level = "partial"
    elif jit:
        level = "jit"
    else:
        level = "native"
    return Cover(level, sorted(uncovered), sorted(jit), used, sorted(hollow))


def running_on(file: Binary, gpu: str) -> dict[str, Running]:
    """Return the code that a GPU would run for each of one file's kernels that it can load."""
    found: dict[str, Running] = {}
    for targets, names in file.kernels_by_targets.items():
        target = chosen_target(map(target_named, targets.split()), capability_of(gpu))
        if target and (code := file.targets.get(str(target))):
            for name in names:
                if name in code.kernels and (name not in found or found[name].kernel.is_stub):
                    found[name] = Running(target, code.kernels[name])
    return found


def gpus_to_watch(binaries: list[Binary]) -> list[str]:
    """Return the GPUs to check when nobody has said which matter.

    An x86-64 file loads on no Arm machine, so it has no such GPU to lose, unless it was built for that GPU.
    """
    names = [name for binary in binaries for name in binary.targets]
    is_x86 = all(binary.processors == ["EM_X86_64"] for binary in binaries)
    out_of_reach = ONLY_BESIDE_ARM - {target_named(name).number for name in names} if is_x86 else set()
    return [*(gpu for gpu in USUAL_GPUS if capability_of(gpu) not in out_of_reach), *amd_gpus_for(names)]


def is_cover_unknown(binary: Binary, gpu: str) -> bool:
    """Return whether a GPU lacks kernels that it may yet find in device code which was not read."""
    kinds = {"OpenMP", OF_ANY_KIND, *(["HIP"] if is_amd(capability_of(gpu)) else [])}
    return not kinds.isdisjoint(binary.unread) and RANK[cover_of(binary, gpu).level] < RANK["jit"]


def files_without_cover(binary: Binary, gpu: str) -> dict[str, str]:
    """Return the cover of each file that has kernels which a GPU cannot run, unless an alternative to it runs whole."""
    found: dict[str, str] = {}
    for group in alternatives_in(binary):
        covers = {file.name: cover_of(file, gpu) for file in group}
        if all(cover.uncovered for cover in covers.values()):
            found |= {name: cover.level for name, cover in covers.items()}
    return found


def unused_targets(binary: Binary, gpus: Iterable[str]) -> list[str]:
    """Return the binary's targets that none of these GPUs would load."""
    used = {target for gpu in gpus for target in cover_of(binary, gpu).used_targets}
    return in_order(binary.targets.keys() - used)
