"""Where a binary's device code repeats itself: kernels that several source files hold, and large templates."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from buildmatrix.binary.facts import Binary
from buildmatrix.binary.names import function_of

_MOST_GROWN = 5
_MINOR_SHARE = 0.05  # of the whole growth


class Duplicate(NamedTuple):
    """A kernel that is stored more than once. `bytes` is what all but one copy take, over all targets."""

    kernel: str
    copies: int
    bytes: int


class Family(NamedTuple):
    """The instances of one template."""

    name: str
    instances: int
    bytes: int


def duplicates_in(binary: Binary) -> list[Duplicate]:
    """Return the kernels that several source files of one library hold alike, the most wasteful first."""
    most: Counter[str] = Counter()
    wasted: dict[str, float] = defaultdict(float)
    for name, copies, size in _stored(binary):
        if copies > 1:
            most[name] = max(most[name], copies)
            wasted[name] += (copies - 1) * size
    return sorted((Duplicate(name, most[name], round(wasted[name])) for name in most), key=lambda found: -found.bytes)


def families_in(binary: Binary) -> list[Family]:
    """Return the templates that have several instances, the largest first."""
    sizes: dict[str, float] = defaultdict(float)
    for name, copies, size in _stored(binary):
        sizes[name] += copies * size
    members = defaultdict(list)
    for name in sizes:
        members[function_of(name)].append(sizes[name])
    families = [Family(name, len(each), round(sum(each))) for name, each in members.items() if len(each) > 1]
    return sorted(families, key=lambda family: -family.bytes)


def families_that_grew(base: Binary, head: Binary) -> list[Family]:
    """Return the few functions whose kernels gained most, with the instances and the bytes that each gained.

    Only the targets of both sides count: a new one makes every kernel grow.
    """
    shared = base.targets.keys() & head.targets.keys()
    sizes: dict[str, float] = defaultdict(float)
    instances: Counter[str] = Counter()
    for binary, sign in ((base, -1), (head, 1)):
        by_kernel: dict[str, float] = defaultdict(float)
        for name, copies, size in _stored(binary, shared):
            by_kernel[name] += copies * size
        for name, size in by_kernel.items():
            sizes[function_of(name)] += sign * size
            instances[function_of(name)] += sign
    grown = sorted(sizes, key=lambda name: -sizes[name])[:_MOST_GROWN]
    least = max(_MINOR_SHARE * (head.size - base.size), 1)
    return [Family(name, instances[name], round(sizes[name])) for name in grown if sizes[name] >= least]


def _stored(binary: Binary, targets: Collection[str] | None = None) -> Iterator[tuple[str, int, float]]:
    """Yield each kernel of each file and target, with its copies and about what one takes in the binary.

    With no `targets`, the files that the project's flags do not shape are left out.
    """
    for file in (file for file in binary.each_file if targets is not None or file.follows_the_build):
        zipped = binary.packed_sizes.get(file.name, file.size) / max(file.size, 1)
        for code in (code for target, code in file.targets.items() if targets is None or target in targets):
            share = zipped * min(1, code.bytes / code.unpacked_bytes) if code.unpacked_bytes else zipped
            yield from ((name, code.copies.get(name, 1), kernel.size * share) for name, kernel in code.kernels.items())
