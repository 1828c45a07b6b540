"""What is known about one built file."""

from dataclasses import dataclass, field
from typing import NamedTuple


class UnreadableError(Exception):
    """The file is cut, corrupt, foreign or too large. The message says which."""


class Kernel(NamedTuple):
    code: str  # digest of its instructions and its own constants
    data: str  # digest of the constants and functions that its source file's kernels share
    size: int  # unpacked
    registers: int | None = None  # these three are unknown for PTX
    stack: int | None = None
    shared: int | None = None


@dataclass
class TargetCode:
    bytes: int = 0
    kernel_count: int = 0  # distinct symbols, as cuobjdump lists them
    kernels: dict[str, Kernel] = field(default_factory=dict)  # by name, less the parts that differ between builds


@dataclass
class Needs:
    """What must be on a machine for the file to load."""

    libraries: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)  # "GLIBCXX": the newest version used
    cuda: str | None = None  # the toolkit whose PTX it holds


@dataclass
class Binary:
    name: str
    size: int
    parts: dict[str, int] = field(default_factory=dict)  # sums to size
    targets: dict[str, TargetCode] = field(default_factory=dict)
    # Space-separated targets, to the kernels that one fatbin holds for exactly those. The driver chooses per fatbin.
    kernels_by_targets: dict[str, list[str]] = field(default_factory=dict)
    needs: Needs = field(default_factory=Needs)
    compilers: list[str] = field(default_factory=list)
    stdlibs: list[str] = field(default_factory=list)
    processors: list[str] = field(default_factory=list)  # of the host code, as ELF names them
    unpacked_size: int | None = None  # wheels only
    notes: list[str] = field(default_factory=list)


def device_part(target: str) -> str:
    return f"device code {target}"


def combined(binaries: list[Binary]) -> Binary:
    """A variant's artifacts as one."""
    if len(binaries) == 1:
        return binaries[0]
    total = Binary("total", sum(binary.size for binary in binaries))
    for binary in binaries:
        absorb(total, binary)
        for part, size in binary.parts.items():
            add_part(total, part, size)
    return total


def add_part(binary: Binary, part: str, size: int) -> None:
    if size:
        binary.parts[part] = binary.parts.get(part, 0) + size


def add_kernel(code: TargetCode, name: str, kernel: Kernel) -> None:
    """Several files may hold a kernel of one name. Each different one counts, whatever their order."""
    known = code.kernels.setdefault(name, kernel)
    if known != kernel:
        digests = ("+".join(sorted({*a.split("+"), *b.split("+")})) for a, b in zip(known[:2], kernel[:2], strict=True))
        largest = max(known, kernel, key=lambda k: (k.registers or 0, k.size, k.stack or 0, k.shared or 0))
        code.kernels[name] = largest._replace(code=next(digests), data=next(digests))


def absorb(whole: Binary, member: Binary) -> None:
    """Everything but the sizes, which an archive and a wheel account for in their own ways."""
    for target, code in member.targets.items():
        into = whole.targets.setdefault(target, TargetCode())
        into.bytes += code.bytes
        before = len(into.kernels)
        for name, kernel in code.kernels.items():
            add_kernel(into, name, kernel)
        into.kernel_count += code.kernel_count - (before + len(code.kernels) - len(into.kernels))
    for targets, names in member.kernels_by_targets.items():
        whole.kernels_by_targets[targets] = sorted({*whole.kernels_by_targets.get(targets, []), *names})
    whole.needs.libraries = sorted({*whole.needs.libraries, *member.needs.libraries})
    for family, version in member.needs.versions.items():
        whole.needs.versions[family] = max(version, whole.needs.versions.get(family, "0"), key=version_key)
    whole.needs.cuda = max(filter(None, [whole.needs.cuda, member.needs.cuda]), key=version_key, default=None)
    whole.compilers = sorted({*whole.compilers, *member.compilers})
    whole.stdlibs = sorted({*whole.stdlibs, *member.stdlibs})
    whole.processors = sorted({*whole.processors, *member.processors})
    whole.notes = list(dict.fromkeys([*whole.notes, *member.notes]))


def version_key(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split("."))
