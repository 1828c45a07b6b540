"""Where a binary's device code repeats itself: kernels that several source files hold, and large templates."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from buildmatrix.binary.facts import Binary
from buildmatrix.binary.names import function_of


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


def _stored(binary: Binary) -> Iterator[tuple[str, int, float]]:
    """Yield each kernel of each file and target, with its copies and about what one takes in the binary."""
    for file in (file for file in binary.each_file if file.follows_the_build):
        zipped = binary.packed_sizes.get(file.name, file.size) / max(file.size, 1)
        for code in file.targets.values():
            share = zipped * min(1, code.bytes / code.unpacked_bytes) if code.unpacked_bytes else zipped
            yield from ((name, code.copies.get(name, 1), kernel.size * share) for name, kernel in code.kernels.items())
