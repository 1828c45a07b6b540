"""What differs between two builds' files: kernels, GPU cover, and what they need to load."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from buildmatrix.binary.alternatives import alternatives_in
from buildmatrix.binary.coverage import RANK, cover_of, gpus_to_watch, is_cover_unknown
from buildmatrix.binary.facts import Binary, Kernel, TargetCode, version_key
from buildmatrix.binary.names import demangle
from buildmatrix.judge.artifacts import match_artifacts
from buildmatrix.judge.delta import Basis, Delta, Reason, Verdict, verdict_beyond
from buildmatrix.judge.hazards.lost_kernels import kernels_in
from buildmatrix.matrix.archs import in_order
from buildmatrix.results.records import Build

_MAX_NAMED_KERNELS = 200
_NO_TARGETS = ""  # as a key of `kernels_by_targets`
_VERSION_OWNERS = {"GLIBC": "glibc", "GLIBCXX": "libstdc++", "CXXABI": "libstdc++"}
_OLDEST_DRIVER = {"11": "450", "12": "525", "13": "580"}


@dataclass(frozen=True)
class KernelChange:
    """A kernel that differs between two builds, for one target."""

    target: str
    name: str
    base: Kernel | None
    head: Kernel | None

    @property
    def kind(self) -> str:
        """Return what changed: "added", "removed", "constants" or "code"."""
        if self.base is None or self.head is None:
            return "added" if self.base is None else "removed"
        return "constants" if self.base.same_but_for_shared_constants(self.head) else "code"

    @property
    def growth(self) -> int:
        """Return the bytes of code that the kernel gained."""
        return (self.head.size if self.head else 0) - (self.base.size if self.base else 0)


def kernel_changes(base: Binary, head: Binary) -> list[KernelChange]:
    """Return the kernels that differ, for the targets that both sides have."""
    changes = []
    for target in in_order(base.targets.keys() & head.targets.keys()):
        old, new = base.targets[target].kernels, head.targets[target].kernels
        if old and new:
            names = sorted(old.keys() | new.keys())
            changed = [
                name for name in names if name not in old or name not in new or not old[name].same_code(new[name])
            ]
            changes += [KernelChange(target, name, old.get(name), new.get(name)) for name in changed]
    return changes


def _fingerprint(code: TargetCode | None) -> str | None:
    return code.fingerprint() if code else None


def device_code_deltas(base: Binary, head: Binary, changes: list[KernelChange], variant: str) -> Iterator[Delta]:
    """Yield a delta for each target, which says whether its kernels are the same."""
    for target in in_order([*base.targets, *head.targets]):
        old, new = _fingerprint(base.targets.get(target)), _fingerprint(head.targets.get(target))
        if old or new:
            if old and new:
                verdict = Verdict.SAME if old == new else Verdict.CHANGED
            else:
                verdict = Verdict.MISSING if old else Verdict.ADDED
            names = [change.name for change in changes if change.target == target][:_MAX_NAMED_KERNELS]
            kernels = list(map(demangle, names))
            basis = Basis.IDENTICAL if verdict is Verdict.SAME else Basis.MEASURED
            yield Delta(variant, "device_code", target, old, new, verdict, kernels=kernels, basis=basis)


def with_stranded_kernels(base: Build, head: Build) -> Binary:
    """Return head's code, in which no GPU can run the kernels of a library that is still built but has lost them all.

    One kernel may be deleted on purpose. A library with none left has more likely fallen back to a build for the CPU.
    """
    is_one_file = len(base.binary.each_file) == len(head.binary.each_file) == 1
    old, new = (build.artifacts if is_one_file else build.binary.each_file for build in (base, head))
    matches = match_artifacts(old, new)
    gained = {name for match in matches for name in _kernels_of(match.head) - _kernels_of(match.base)}
    emptied = [_kernels_of(match.base) for match in matches if match.head and not _kernels_of(match.head)]
    stranded = {name for had in emptied if not had & gained for name in had}  # else they moved to another file
    if not stranded:
        return head.binary
    lost = Binary("", 0, kernels_by_targets={_NO_TARGETS: sorted(stranded)})
    by_targets = head.binary.kernels_by_targets | lost.kernels_by_targets
    return replace(head.binary, kernels_by_targets=by_targets, files=[*head.binary.each_file, lost])


def _kernels_of(file: Binary | None) -> set[str]:
    return {name for names in file.kernels_by_targets.values() for name in names} if file else set()


def coverage_deltas(base: Binary, head: Binary, gpus: list[str], variant: str) -> Iterator[Delta]:
    """Yield a delta for each watched GPU, which says how well it can run each side."""
    if not (base.kernels_by_targets or head.kernels_by_targets or base.unread or head.unread):
        return
    for gpu in gpus or gpus_to_watch([base, head]):
        old, new = cover_of(base, gpu), cover_of(head, gpu)
        if not gpus and old.level == new.level == "none":
            continue
        is_unknown = is_cover_unknown(head, gpu) or (
            is_cover_unknown(base, gpu) and bool(new.uncovered or new.level == "none")
        )
        # What was read may show a loss all the same, if what was not has stayed as it is.
        if is_unknown and not (RANK[new.level] < RANK[old.level] and base.unread == head.unread):
            yield Delta(variant, "coverage", gpu, None, None, Verdict.NOT_MEASURED, reason=Reason.UNREAD)
            continue
        verdict = verdict_beyond(RANK[old.level] - RANK[new.level], margin=0)
        lost = sorted(set(new.uncovered) - set(old.uncovered))
        if old.level == new.level == "partial":
            # A new kernel for other GPUs takes nothing away from this one.
            lost = sorted(kernels_in(base).intersection(lost))
            verdict = Verdict.WORSE if lost else verdict
        elif old.level == "partial" and verdict is Verdict.BETTER and kernels_in(head).isdisjoint(old.uncovered):
            verdict = Verdict.SAME  # it runs no more than before: the kernels that it lacked are gone for all
        elif (old.level, new.level) == ("native", "jit"):
            verdict = Verdict.CHANGED
        if verdict is Verdict.WORSE:
            named = lost
        elif new.level == "partial":
            named = list(new.uncovered)
        else:
            named = []
        kernels = list(map(demangle, named[:_MAX_NAMED_KERNELS]))
        delta = Delta(variant, "coverage", gpu, old.level, new.level, verdict, kernels=kernels, basis=Basis.MEASURED)
        if verdict is Verdict.WORSE and lost and set(lost) <= set(new.hollow):
            # They load, as stubs. Whether any did work before is for the hazard to say, and so is failing.
            delta = delta._replace(verdict=Verdict.CHANGED)
        yield delta


def alternatives_without_cover(base: Binary, head: Binary, gpus: list[str]) -> dict[tuple[str, str], list[str]]:
    """Return the GPUs that one of several alternatives has lost and another serves, by its name and its cover."""
    found = defaultdict(list)
    partners = {match.head.name: match.base for match in match_artifacts(base.files, head.files) if match.head}
    for group in (group for group in alternatives_in(head) if len(group) > 1):
        for gpu in gpus or gpus_to_watch([base, head]):
            covers = {file.name: cover_of(file, gpu) for file in group}
            for name, cover in covers.items() if any(not cover.uncovered for cover in covers.values()) else ():
                if cover.uncovered and (old := partners.get(name)) and not cover_of(old, gpu).uncovered:
                    found[name, cover.level].append(gpu)
    return dict(found)


def new_needs(base: Build, head: Build) -> list[str]:
    """Return the libraries that a machine must have for head, and not for base."""
    old, new = base.binary.needs, head.binary.needs
    own = {artifact.name.rpartition("/")[2] for artifact in head.artifacts}
    needs = [library for library in new.libraries if library not in old.libraries and library not in own]
    for family, version in new.versions.items():
        before = old.versions.get(family)
        if before is None or version_key(version) > version_key(before):
            need = f"{_VERSION_OWNERS[family]} with {family}_{version}" + (f" (was {before})" if before else "")
            needer = next((file.name for file in head.binary.files if file.needs.versions.get(family) == version), None)
            needs.append(f"{need}, because of {needer}" if needer else need)
    return needs


def newer_driver(base: Build, head: Build) -> str | None:
    """Return the driver that head needs, if base needed an older one."""
    if any(len(group) > 1 for group in alternatives_in(head.binary)):
        return None  # it depends on the library that is loaded
    old, new = base.binary.needs, head.binary.needs
    before, after = _cuda_major(base), _cuda_major(head)
    if before and after and int(after) > int(before):
        return f"a CUDA {after} driver" + (f" ({_OLDEST_DRIVER[after]} or newer)" if after in _OLDEST_DRIVER else "")
    if new.cuda and old.cuda and version_key(new.cuda) > version_key(old.cuda):
        return f"a CUDA {new.cuda} driver (was {old.cuda}) if its GPU has to run the PTX"
    return None


def _cuda_major(build: Build) -> str | None:
    needs = build.binary.needs
    linked = [name.rpartition(".")[2] for name in needs.libraries if name.startswith("libcudart.so.")]
    built_with = build.tools.get("cuda") if build.binary.targets else None
    candidates = [*linked, *(version.partition(".")[0] for version in (built_with, needs.cuda) if version)]
    return next((major for major in candidates if major.isdigit()), None)
