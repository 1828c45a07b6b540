"""The architecture lists that a built file allows us to vouch for, and what each means for the listed GPUs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations

from buildmatrix.binary.coverage import cover_of, gpus_to_watch
from buildmatrix.binary.facts import Binary, Kernel
from buildmatrix.matrix.archs import Target, Targets, in_order, target_named
from buildmatrix.matrix.gpus import capability_of, chosen_target, runs_on

_TELLING_PATHS = ("tensor_core", "async_copy")
_LIKE_IN_SIZE = 1.25  # the most that the same source differs between two generations' machine code, as a rule


@dataclass
class ArchList:
    """One list, with what it changes for the listed GPUs."""

    targets: Targets
    sources: list[str]  # the file's own targets that stand for these and for its special ones, in size
    compiling: list[str] = field(default_factory=list)  # GPUs that had machine code, and would compile PTX
    sharing: dict[str, Target] = field(default_factory=dict)  # GPUs that would run an older GPU's machine code
    lost_paths: dict[tuple[str, str], int] = field(default_factory=dict)  # by GPU and kind: how many kernels lose it
    is_estimated: bool = False  # it has PTX for a target for which the file has none

    @property
    def has_forward_ptx(self) -> bool:
        """Return whether GPUs that are yet to come could run it."""
        return any(target.is_ptx and not target.suffix for target in self.targets)


class Lists:
    """The lists that can be made of a binary's targets. Files that follow no list stay as they are."""

    def __init__(self, binary: Binary, gpus: list[str]) -> None:
        self._binary = binary
        self._gpus = {gpu: capability_of(gpu) for gpu in gpus}
        self._files = [file for file in binary.each_file if file.kernels_by_targets and file.follows_the_build]
        self._groups = [
            (file, tuple(map(target_named, targets.split())), names)
            for file in self._files
            for targets, names in file.kernels_by_targets.items()
        ]
        self._present = {target for _, targets, _ in self._groups for target in targets}
        self.current = tuple(sorted({t for file in self._files for t in _main_targets(file)} or self._present))
        self._special = self._present - set(self.current)  # a project builds these for a few files, as with sm_90a
        self._lists_in_use = {tuple(t for t in had if t in self.current) for _, had, _ in self._groups}
        self._can_move_ptx_to = cache(self._is_like_the_ptx)
        self._losses = cache(self._losses_of)

    @property
    def differ_by_file(self) -> bool:
        """Return whether the libraries were built for different lists."""
        return len({frozenset(_main_targets(file)) for file in self._files}) > 1

    def harmless(self) -> list[ArchList]:
        """Return each list that leaves no listed GPU a stub or a missing kernel where it has a real one today."""
        found = [judged for targets in self._candidates() if (judged := self._judged(targets))]
        return found or [ArchList(self.current, in_order(map(str, self._present)))]

    def _candidates(self) -> Iterator[Targets]:
        usable = [
            target
            for target in self.current
            if not target.is_ptx and any(runs_on(_ptx_of(target), capability) for capability in self._gpus.values())
        ]
        # Where the PTX can't move to a kept target it may stay where it is, with the machine code that comes with it.
        newest = max((target for target in self.current if target.is_ptx and not target.suffix), default=None)
        carried = [target for target in self.current if newest and _ptx_of(target) == newest]
        for count in range(1, len(usable) + 1):
            for kept in combinations(usable, count):
                forward = [_ptx_of(target) for target in kept if not target.suffix and self._can_move_ptx_to(target)]
                for targets in (kept, *((*kept, ptx) for ptx in forward)):
                    if self._has_no_idle_target(targets):
                        yield targets
                if not forward and carried and self._has_no_idle_target(kept):
                    yield (*kept, *(target for target in carried if target not in kept))

    def _is_like_the_ptx(self, machine_code: Target) -> bool:
        """Return whether PTX for a target would be like the PTX that is there, so that its size is known.

        It is not if the source takes other paths for the two, which their machine code shows.
        """
        if _ptx_of(machine_code) in self._present:
            return True
        if not any(target.is_ptx for target in self._present):
            return False
        twin = self._stand_in_size(_ptx_of(machine_code))._replace(is_ptx=False)
        pairs = [
            (kernel, other)
            for file in self._files
            for name, kernel in _kernels_for(file, machine_code).items()
            if (other := file.targets[str(twin)].kernels.get(name) if str(twin) in file.targets else None)
        ]
        sizes = sorted(sum(kernel.size for kernel in side) for side in zip(*pairs, strict=True))
        takes_one_path = all(_paths(kernel) == _paths(other) for kernel, other in pairs)
        return bool(pairs) and takes_one_path and sizes[1] <= _LIKE_IN_SIZE * sizes[0]

    def _has_no_idle_target(self, targets: Targets) -> bool:
        """Return whether a listed GPU loads each target that is machine code, or its PTX."""
        kept = [self._kept(had, targets) for had in self._lists_in_use]
        loaded = {chosen_target(own, capability) for own in kept for capability in self._gpus.values()}
        return all(target in loaded or _ptx_of(target) in loaded for target in targets if not target.is_ptx)

    def _special_with(self, targets: Targets) -> list[Target]:
        """Return the special targets that stay: all but those that go with a generation which the list drops."""
        dropped = {t.number // 10 for t in self.current} - {t.number // 10 for t in targets}
        return [
            target
            for target in sorted(self._special)
            if target.number // 10 not in dropped or any(runs_on(target, gpu) for gpu in self._gpus.values())
        ]

    def _judged(self, targets: Targets) -> ArchList | None:
        sources = [str(self._stand_in_size(target)) for target in (*targets, *self._special_with(targets))]
        found = ArchList(targets, sources, is_estimated=not self._present.issuperset(targets))
        for gpu, capability in self._gpus.items():
            for number, (_, had, _) in enumerate(self._groups):
                before, after = chosen_target(had, capability), chosen_target(self._kept(had, targets), capability)
                if before is None or before == after:
                    continue
                if after is None or (losses := self._losses(number, before, after)) is None:
                    return None
                for kind, count in losses.items():
                    found.lost_paths[gpu, kind] = found.lost_paths.get((gpu, kind), 0) + count
                if after.is_ptx and not before.is_ptx and gpu not in found.compiling:
                    found.compiling.append(gpu)
                elif not after.is_ptx:
                    found.sharing[gpu] = after
        return found

    def _kept(self, had: Targets, targets: Targets) -> list[Target]:
        """Return what a source file with these targets would be built for under another list."""
        kept = [target for target in had if target in targets or target in self._special]
        if any(target.is_ptx for target in had):
            kept += [t for t in targets if t.is_ptx and t not in had and t._replace(is_ptx=False) in had]
        return kept

    def _stand_in_size(self, target: Target) -> Target:
        if target in self._present:
            return target
        return min((ptx for ptx in self._present if ptx.is_ptx), key=lambda ptx: abs(ptx.number - target.number))

    def _losses_of(self, group: int, before: Target, after: Target) -> Counter[str] | None:
        """Return how many kernels lose each kind of instruction with another target, or None if one becomes a stub."""
        file, _, names = self._groups[group]
        old, new = _kernels_for(file, before), _kernels_for(file, after)
        losses: Counter[str] = Counter()
        for name in names:
            if new[name].is_stub and not old[name].is_stub:
                return None
            if (had := old[name].instructions) and (has := new[name].instructions):
                losses.update(kind for kind in _TELLING_PATHS if getattr(had, kind) and not getattr(has, kind))
        return losses

    def cover_with(self, targets: Targets) -> dict[str, str]:
        """Return each listed GPU's cover if the binary were built for this list."""
        files = [self._rebuilt(file, targets) if file.follows_the_build else file for file in self._binary.each_file]
        whole = replace(self._binary, files=files)
        return {gpu: cover_of(whole, gpu).level for gpu in self._gpus}

    def needing_dropped_ptx(self, targets: Targets) -> list[str]:
        """Return the GPUs, listed or not, that compile some kernels from PTX today, and could not with this list."""
        return [
            gpu
            for gpu in gpus_to_watch([self._binary])
            if any(
                (today := chosen_target(had, capability_of(gpu)))
                and today.is_ptx
                and not chosen_target(self._kept(had, targets), capability_of(gpu))
                for _, had, _ in self._groups
            )
        ]

    def _rebuilt(self, file: Binary, targets: Targets) -> Binary:
        groups: dict[str, list[str]] = {}
        for had, names in file.kernels_by_targets.items():
            kept = self._kept(tuple(map(target_named, had.split())), targets)
            groups.setdefault(" ".join(in_order(map(str, kept))), []).extend(names)
        twins = {str(t): str(t._replace(is_ptx=False)) for t in targets if t.is_ptx}
        borrowed = {ptx: file.targets[twin] for ptx, twin in twins.items() if twin in file.targets}
        return replace(file, kernels_by_targets=groups, targets=file.targets | borrowed)


def _main_targets(file: Binary) -> set[Target]:
    """Return the list that a library's build was given.

    That is each target that all of its kernels have, and each plain one that most have of those with any plain one.
    """
    groups = [
        (set(map(target_named, targets.split())), len(names)) for targets, names in file.kernels_by_targets.items()
    ]
    counts: Counter[Target] = Counter()
    ordinary = 0
    for targets, count in groups:
        plain = [target for target in targets if not target.suffix]
        counts.update(dict.fromkeys(plain, count))
        ordinary += count * bool(plain)
    in_all = set.intersection(*(targets for targets, _ in groups))
    return in_all | {target for target, count in counts.items() if 2 * count >= ordinary}


def _ptx_of(target: Target) -> Target:
    return target._replace(is_ptx=True)


def _paths(kernel: Kernel) -> tuple[bool | None, ...]:
    """Return what tells one path through a kernel's source from another."""
    return kernel.is_stub, *(bool(getattr(kernel.instructions, kind, 0)) for kind in _TELLING_PATHS)


def _kernels_for(file: Binary, target: Target) -> dict[str, Kernel]:
    """Return a target's kernels. PTX that was not built takes the same paths through the source as its machine code."""
    code, twin = (file.targets.get(str(each)) for each in (target, target._replace(is_ptx=False)))
    return (twin.kernels if twin else {}) | (code.kernels if code else {})
