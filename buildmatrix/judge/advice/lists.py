"""The architecture lists that a built file allows us to vouch for, and what each means for the listed GPUs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import combinations

from buildmatrix.binary.coverage import cover_of
from buildmatrix.binary.facts import Binary, Kernel
from buildmatrix.matrix.archs import Target, Targets, in_order, target_named
from buildmatrix.matrix.gpus import capability_of, chosen_target, runs_on

_TELLING_PATHS = ("tensor_core", "async_copy")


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
        self.current = self._main_targets()
        # A project builds these for a few files, as with sm_90a. They stay for as long as a listed GPU loads them.
        self._special = {
            target
            for _, targets, _ in self._groups
            for capability in self._gpus.values()
            if (target := chosen_target(targets, capability)) and target not in self.current
        }
        self._losses = cache(self._losses_of)

    def _main_targets(self) -> Targets:
        """Return the list that the build was given: the targets that at least half of a file's kernels have."""
        found: set[Target] = set()
        for file in self._files:
            counts: Counter[str] = Counter()
            for targets, names in file.kernels_by_targets.items():
                counts.update(dict.fromkeys(targets.split(), len(names)))
            total = sum(map(len, file.kernels_by_targets.values()))
            found.update(target_named(name) for name, count in counts.items() if 2 * count >= total)
        return tuple(sorted(found or self._present))

    def harmless(self) -> Iterator[ArchList]:
        """Yield each list that leaves no listed GPU a stub or a missing kernel where it has a real one today."""
        for targets in dict.fromkeys([*self._candidates(), self.current]):
            if found := self._judged(targets):
                yield found

    def _candidates(self) -> Iterator[Targets]:
        machine_code = [target for target in self.current if not target.is_ptx]
        usable = [
            target
            for target in machine_code
            if any(runs_on(target._replace(is_ptx=True), c) for c in self._gpus.values())
        ]
        has_ptx = any(target.is_ptx for target in self._present)
        for count in range(1, min(len(usable), 2 * len(self._gpus)) + 1):
            for kept in combinations(usable, count):
                forward = [target._replace(is_ptx=True) for target in kept if has_ptx and not target.suffix]
                for targets in (kept, *((*kept, ptx) for ptx in forward)):
                    if self._has_no_idle_target(targets):
                        yield targets

    def _has_no_idle_target(self, targets: Targets) -> bool:
        """Return whether every GPU has a target, and each one that is machine code is used or comes with the PTX."""
        loaded = {chosen_target(targets, capability) for capability in self._gpus.values()}
        used = {target._replace(is_ptx=False) for target in loaded if target}
        return None not in loaded and all(target in used for target in targets if not target.is_ptx)

    def _judged(self, targets: Targets) -> ArchList | None:
        sources = [str(self._stand_in_size(target)) for target in (*targets, *sorted(self._special))]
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

    def _rebuilt(self, file: Binary, targets: Targets) -> Binary:
        groups: dict[str, list[str]] = {}
        for had, names in file.kernels_by_targets.items():
            kept = self._kept(tuple(map(target_named, had.split())), targets)
            groups.setdefault(" ".join(in_order(map(str, kept))), []).extend(names)
        twins = {str(t): str(t._replace(is_ptx=False)) for t in targets if t.is_ptx}
        borrowed = {ptx: file.targets[twin] for ptx, twin in twins.items() if twin in file.targets}
        return replace(file, kernels_by_targets=groups, targets=file.targets | borrowed)


def _kernels_for(file: Binary, target: Target) -> dict[str, Kernel]:
    """Return a target's kernels. PTX that was not built takes the same paths through the source as its machine code."""
    code, twin = (file.targets.get(str(each)) for each in (target, target._replace(is_ptx=False)))
    return (twin.kernels if twin else {}) | (code.kernels if code else {})
