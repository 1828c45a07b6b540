"""The kernels that the base had, and of which head has no copy for any GPU."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from buildmatrix.binary.facts import Binary
from buildmatrix.binary.names import unqualified_function_of
from buildmatrix.hazard_kinds import HazardKind
from buildmatrix.judge.hazards.hazard import Hazard
from buildmatrix.results.records import Build


def kernels_in(binary: Binary) -> set[str]:
    """Return the name of every kernel, whatever its targets."""
    return {name for code in binary.targets.values() for name in code.kernels}


def lost_kernels(base: Binary, head: Binary) -> set[str]:
    """Return the lost kernels, less those that live on under another name or with other template arguments."""
    if set(head.unread) - set(base.unread):
        return set()  # they may be in there
    before, after = kernels_in(base), kernels_in(head)
    gone, added = before - after, after - before
    if not (gone and added):
        return gone
    instances_gone, instances_added = (Counter(map(unqualified_function_of, names)) for names in (gone, added))
    new_code = {kernel.code for code in head.targets.values() for name, kernel in code.kernels.items() if name in added}
    renamed = {
        name for code in base.targets.values() for name, kernel in code.kernels.items() if kernel.code in new_code
    }
    return {
        name
        for name in gone - renamed
        if instances_gone[unqualified_function_of(name)] > instances_added[unqualified_function_of(name)]
    }


def lost_kernel_hazards(base: Build, head: Build, files: list[tuple[Binary | None, Binary]]) -> Iterator[Hazard]:
    """Yield the lost kernels of each file that head still builds, by the source that the build has left out."""
    lost = lost_kernels(base.binary, head.binary)
    for before, after in files if lost else ():
        by_source = defaultdict(list)
        for name in sorted(lost & kernels_in(before)) if before else ():
            by_source[head.kernels_left_out.get(name)].append(name)
        for source, names in by_source.items():
            yield Hazard(HazardKind.LOST_KERNEL, after.name, lost=names, is_left_out=bool(source), cause=source)
