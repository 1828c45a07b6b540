"""What is known about one built file."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from operator import attrgetter
from pathlib import PurePosixPath
from typing import NamedTuple

from buildmatrix.binary.digests import digest
from buildmatrix.matrix.archs import in_order

# The fields that say whether two kernels are the same, in the order in which the fingerprint takes them. The set is
# closed: a run that was stored without a field would differ from every later one.
IDENTITY_FIELDS = ("code", "data", "size", "registers", "stack", "shared")
_identity = attrgetter(*IDENTITY_FIELDS)
_own_identity = attrgetter(*(name for name in IDENTITY_FIELDS if name != "data"))

FOR_LINKING = "device code for linking"
OF_ANY_KIND = "of an unknown kind"
UNREAD = "unread device code"
DEBUG_INFO = "debug info"
_COPIED_FROM_NVIDIA = re.compile(r"lib(cu|nv|nccl|npp)\w*[-.][0-9a-f]{8}\.so")  # as auditwheel renames them


class Depth(IntEnum):
    """How much of a file's device code is read."""

    HEADERS = 0  # no image is unpacked
    KERNELS = 1  # but not the code of long ones, which then cannot be compared with another build's
    INSTRUCTIONS = 2  # but only the start of a long kernel tells it from another of its name
    IDENTITIES = 3


class UnreadableError(Exception):
    """The file is cut, corrupt, foreign or too large. The message says which."""


class UnknownFormatError(UnreadableError):
    """The file may be sound, but is in a form that this version cannot read."""


class Instructions(NamedTuple):
    """How many instructions of each telling kind a kernel has. PTX shows the first three and the last three."""

    fp64: int
    tensor_core: int
    async_copy: int
    vector_load: int | None = None  # of 128 bits or more
    vector_store: int | None = None
    local_memory: int | None = None
    total: int | None = None  # but for padding
    fp32: int | None = None  # additions and multiplications
    flushing: int | None = None  # those of them that take subnormal numbers as zero
    approximate: int | None = None  # sines, cosines and square roots


class Kernel(NamedTuple):
    """One kernel, compiled for one target. Records store it as an array, in the order of these fields.

    Compare kernels with the methods below, and not with `==`. A new statistic goes last, with None as its default,
    and stays out of `IDENTITY_FIELDS`.
    """

    code: str  # digest of its instructions and its own constants
    data: str  # digest of the constants and functions that its source file's kernels share
    size: int  # unpacked
    registers: int | None = None  # these three are unknown for PTX
    stack: int | None = None
    shared: int | None = None
    max_threads: int | None = None  # its launch bounds, if it has any
    is_stub: bool | None = None  # it only returns, prints or traps; None where its code cannot be read
    instructions: Instructions | None = None
    asserts: bool | None = None
    spills: int | None = None  # here and below, for AMD only: vector registers that it spills
    scalar_registers: int | None = None
    scalar_spills: int | None = None

    def same_code(self, other: "Kernel") -> bool:
        """Return whether the two kernels run the same instructions on the same constants."""
        return _identity(self) == _identity(other)

    def same_but_for_shared_constants(self, other: "Kernel") -> bool:
        """Return whether the two are the same once what they share with their source file's kernels is set aside."""
        return _own_identity(self) == _own_identity(other)

    def fingerprint(self, name: str) -> bytes:
        """Return the bytes that stand for this kernel, under this name, in its target's fingerprint."""
        return repr((name, *_identity(self))).encode()


class Module(NamedTuple):
    """What one cubin or one piece of PTX holds."""

    kernels: dict[str, Kernel]  # by symbol
    debug_ranges: list[tuple[int, int]]  # the start and the end of each piece of debug information
    has_device_debug: bool = False
    toolkit: str | None = None
    debug_overhead: int = 0  # about what the headers, symbols and names of those pieces take


@dataclass
class TargetCode:
    """The device code that a file holds for one target."""

    bytes: int = 0
    kernel_count: int = 0  # distinct symbols, as cuobjdump lists them
    kernels: dict[str, Kernel] = field(default_factory=dict)  # by name, less the parts that differ between builds
    is_zstd: bool = False  # an image is compressed in a way that older drivers cannot unpack
    unpacked_bytes: int = 0
    copies: dict[str, int] = field(default_factory=dict)  # of each kernel that several source files hold alike

    def fingerprint(self) -> str | None:
        """Return a digest of every kernel's name and identity, or None if no kernel was read."""
        if not self.kernels:
            return None
        return digest(self.kernels[name].fingerprint(name) for name in sorted(self.kernels))


@dataclass
class Needs:
    """What must be on a machine for the file to load."""

    libraries: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)  # "GLIBCXX": the newest version used
    cuda: str | None = None  # the toolkit whose PTX it holds
    toolkit: str | None = None  # the one that made its machine code
    search_paths: list[str] = field(default_factory=list)  # its RUNPATH or RPATH
    are_paths_inherited: bool = False  # by the libraries that it loads, as an RPATH is


@dataclass
class Traits:
    """What a file does to the process that loads it, and how it was built."""

    has_executable_stack: bool = False
    flushes_to_zero: bool = False
    private_symbols: int | None = None  # the functions and objects that it keeps to itself; None if it is stripped
    has_device_debug: bool = False  # -G
    has_line_info: bool = False


@dataclass
class Symbols:
    """What a library or a program takes from others, and offers to them. Each list is sorted."""

    imports: list[str] = field(default_factory=list)  # without which it does not load
    versioned_imports: list[str] = field(default_factory=list)  # the same, but each is bound to one library
    exports: list[str] = field(default_factory=list)
    weak_exports: list[str] = field(default_factory=list)  # templates and inline functions
    parallel_regions: list[str] | None = None  # the functions that OpenMP has split off; None if it is stripped
    is_library: bool = False
    page_size: int = 0  # the largest with which its segments can be loaded


@dataclass
class TorchFit:
    """What a file lacks on one release of torch."""

    missing: list[str]  # symbols, and libraries
    from_the_machine: list[str] = field(default_factory=list)  # CUDA's libraries that this torch does not bring


@dataclass
class Weights:
    """What a file's parts would weigh if it were built otherwise. In a wheel these are bytes of the zip."""

    # By target, and then by the name of a `Packing`. All that is there because of a target counts towards it.
    targets: dict[str, dict[str, int]] = field(default_factory=dict)
    host_debug: int = 0
    host_symbols: int = 0  # those that loading does not need
    sampled_share: float = 1  # of the device code that was really compressed


@dataclass
class Binary:
    """The sizes, device code and needs of one built file, or of several taken as one."""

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
    native_files: dict[str, int] | None = None  # wheels only: the unpacked size of each library or program
    exports: int | None = None  # ELF files only: the functions and objects that it offers to others, less weak ones
    is_loose: bool = False  # a cubin or PTX, in a file of its own
    traits: Traits | None = None  # None in the records of a release that did not read them
    files: list["Binary"] = field(default_factory=list)  # of a wheel or a build: each that has code, unpacked
    packed_sizes: dict[str, int] = field(default_factory=dict)  # wheels only: of every member
    platform_tags: list[str] = field(default_factory=list)  # wheels only
    named_in_python: list[str] = field(default_factory=list)  # wheels only: its libraries that its Python may load
    weights: Weights | None = None  # only where advice may be asked for
    unread: list[str] = field(default_factory=list)  # the kinds of device code that it has and that cannot be read
    symbols: Symbols | None = None  # None in the records of a release that did not read them
    torch: dict[str, TorchFit] = field(default_factory=dict)  # by version, for those that it was held against
    python_tags: list[str] = field(default_factory=list)  # wheels only, here and below: like "cp310-abi3"
    requirements: list[str] = field(default_factory=list)
    duplicates: list[list[str]] = field(default_factory=list)  # large members with the same content

    @property
    def has_line_info(self) -> bool:
        """Return whether any of its files was built with -lineinfo."""
        return any(file.traits and file.traits.has_line_info for file in self.each_file)

    @property
    def each_file(self) -> list["Binary"]:
        """Return the files with code that this stands for, which is itself unless it is a wheel or a build."""
        return self.files or [self]

    @property
    def follows_the_build(self) -> bool:
        """Return whether the project's flags for nvcc shape it: not if it is loose, for AMD, or NVIDIA's own."""
        is_for_amd = bool(self.targets) and all(name.startswith("gfx") for name in self.targets)
        return not (self.is_loose or is_for_amd or _COPIED_FROM_NVIDIA.match(PurePosixPath(self.name).name))

    @property
    def spare_copies(self) -> list[str]:
        """Return the members of a wheel that repeat another."""
        return [name for copies in self.duplicates for name in copies[1:]]

    @property
    def is_program(self) -> bool:
        """Return whether this is a file of host code that is not named as a library, an object or a wheel is."""
        suffixes = PurePosixPath(self.name).suffixes
        return bool(self.processors) and not {".so", ".a", ".o", ".whl"} & set(suffixes)


def device_part(target: str) -> str:
    """Return the name under which a target's bytes are counted in `Binary.parts`."""
    return f"device code {target}"


def linking_part(target: str) -> str:
    """Return the name of the part that a target's relocatable code or LTO-IR counts towards."""
    return f"{FOR_LINKING} {target}"


def combined(binaries: list[Binary]) -> Binary:
    """Return a variant's artifacts as one binary."""
    if len(binaries) == 1:
        return binaries[0]
    total = Binary("total", sum(binary.size for binary in binaries))
    total.files = [file for binary in binaries for file in binary.each_file]
    absorb_all(total, binaries)
    for binary in binaries:
        for part, size in binary.parts.items():
            add_part(total, part, size)
    return total


def absorb_all(whole: Binary, members: list[Binary]) -> None:
    """Add files' kernels, needs and origins to the whole."""
    loose_targets: dict[tuple[str, bool], set[str]] = defaultdict(set)  # by kernel and vendor
    for member in members:
        absorb(whole, replace(member, kernels_by_targets={}) if member.is_loose else member)
        for target, code in member.targets.items() if member.is_loose else ():
            for name in code.kernels:
                loose_targets[name, target.startswith("gfx")].add(target)
    # A program picks among its loose files as the driver does within a fatbin.
    for (name, _), targets in sorted(loose_targets.items()):
        whole.kernels_by_targets.setdefault(" ".join(in_order(targets)), []).append(name)


def add_part(binary: Binary, part: str, size: int) -> None:
    """Count more bytes towards one part of a binary. An empty part is not listed."""
    if size:
        binary.parts[part] = binary.parts.get(part, 0) + size


def add_kernel(code: TargetCode, name: str, kernel: Kernel) -> None:
    """Add a kernel to a target's code.

    Several files may hold a kernel of one name. Each different one counts towards its identity, whatever their
    order, and the most demanding one gives the statistics.
    """
    known = code.kernels.setdefault(name, kernel)
    if known is kernel or known.same_code(kernel):
        return
    code.kernels[name] = max(known, kernel, key=_demands)._replace(
        code=_joined_digests(known.code, kernel.code), data=_joined_digests(known.data, kernel.data)
    )


def _demands(kernel: Kernel) -> tuple[int, int, int, int]:
    return kernel.registers or 0, kernel.size, kernel.stack or 0, kernel.shared or 0


def _joined_digests(first: str, second: str) -> str:
    """Return the union of two sets of digests, each of which is written like "a+b"."""
    return "+".join(sorted({*first.split("+"), *second.split("+")}))


def absorb(whole: Binary, member: Binary) -> None:
    """Add a member's kernels, needs and origins to the whole.

    Sizes are left out, since an archive and a wheel each account for them in their own way.
    """
    for target, code in member.targets.items():
        into = whole.targets.setdefault(target, TargetCode())
        into.bytes += code.bytes
        into.is_zstd |= code.is_zstd
        already_there = sum(1 for name in code.kernels if name in into.kernels)
        for name, kernel in code.kernels.items():
            add_kernel(into, name, kernel)
        into.kernel_count += code.kernel_count - already_there
    for targets, names in member.kernels_by_targets.items():
        whole.kernels_by_targets[targets] = sorted({*whole.kernels_by_targets.get(targets, []), *names})
    whole.needs.libraries = sorted({*whole.needs.libraries, *member.needs.libraries})
    for family, version in member.needs.versions.items():
        whole.needs.versions[family] = max(version, whole.needs.versions.get(family, "0"), key=version_key)
    whole.needs.cuda = newest([whole.needs.cuda, member.needs.cuda])
    whole.needs.toolkit = newest([whole.needs.toolkit, member.needs.toolkit])
    if whole.traits and member.traits:
        whole.traits.has_device_debug |= member.traits.has_device_debug
        whole.traits.has_line_info |= member.traits.has_line_info
    whole.compilers = sorted({*whole.compilers, *member.compilers})
    whole.stdlibs = sorted({*whole.stdlibs, *member.stdlibs})
    whole.processors = sorted({*whole.processors, *member.processors})
    whole.unread = sorted({*whole.unread, *member.unread})
    whole.notes = list(dict.fromkeys([*whole.notes, *member.notes]))


def newest(versions: Iterable[str | None]) -> str | None:
    """Return the highest of the versions that are known, if any is."""
    return max(filter(None, versions), key=version_key, default=None)


def version_key(version: str) -> tuple[int, ...]:
    """Return a dotted version as numbers, so that 3.10 sorts after 3.9."""
    return tuple(int(part) for part in version.split("."))
