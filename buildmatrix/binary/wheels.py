"""Reads a wheel, member by member."""

import re
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from email.parser import HeaderParser
from itertools import product
from pathlib import PurePosixPath
from typing import IO, NamedTuple

from buildmatrix.binary import native
from buildmatrix.binary.facts import Binary, Depth, Traits, UnreadableError, absorb_all, add_part
from buildmatrix.binary.nvidia import loose
from buildmatrix.binary.nvidia.spans import OTHER, Span

MAGIC = b"PK\x03\x04"
MAX_WHEEL_BYTES = 16 << 30
_CHUNK = 1 << 20
_MOST_IN_MEMORY = 64 << 20  # a larger member is unpacked to the disk
_MOST_TEXT_BYTES = 1 << 20
_MOST_TAGS = 16
# A member is large if it has this size unpacked, and packed either this size or this share of the wheel.
_LARGE_MEMBER, _LARGE_PACKED, _LARGE_SHARE = 64 << 10, 100_000, 0.05
_RAW_DEFLATE = -zlib.MAX_WBITS  # without zlib's own header, as in a zip file
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError)


class Member(NamedTuple):
    """One file of a wheel. One that holds no code has no spans, and is not unpacked."""

    info: zipfile.ZipInfo
    content: IO[bytes]  # until the next member is read
    binary: Binary
    spans: list[Span]


def members_of(file: IO[bytes], depth: Depth) -> Iterator[Member]:
    """Yield each member of a wheel, unpacked in turn."""
    try:
        with zipfile.ZipFile(file) as wheel:
            claimed = sum(info.file_size for info in wheel.infolist())
            if claimed > MAX_WHEEL_BYTES:
                raise UnreadableError(f"it claims to unpack to {claimed:,} bytes, past the limit of 16 GiB")
            if not any(name.endswith(".dist-info/WHEEL") or ".so" in name for name in wheel.namelist()):
                raise UnreadableError("it is a zip file, but not a wheel")
            for info in wheel.infolist():
                with wheel.open(info) as packed, tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY) as unpacked:
                    yield _member(info, packed, unpacked, depth)
    except _DAMAGE as error:
        raise UnreadableError(f"the wheel is cut or corrupt ({error})") from None


def _member(info: zipfile.ZipInfo, packed: IO[bytes], unpacked: IO[bytes], depth: Depth) -> Member:
    binary = Binary(info.filename, info.file_size, traits=Traits())
    start = packed.read(loose.START_BYTES)
    if not (start.startswith(native.MAGICS) or loose.is_loose(start)):
        return Member(info, unpacked, binary, [])
    unpacked.write(start)
    shutil.copyfileobj(packed, unpacked, _CHUNK)
    try:
        return Member(info, unpacked, binary, native.read_code(unpacked, binary, depth))
    except UnreadableError as error:
        raise type(error)(f"{info.filename}: {error}") from None


def read_wheel(file: IO[bytes], wheel: Binary, depth: Depth) -> None:
    """Fill in `wheel`, with each of its files that holds code."""
    wheel.unpacked_size = 0
    for member in members_of(file, depth):
        wheel.unpacked_size += member.info.file_size
        wheel.packed_sizes[member.info.filename] = member.info.compress_size
        if member.spans:
            wheel.files.append(member.binary)
            _share_out(member, wheel)
        else:
            add_part(wheel, "other files", member.info.compress_size)
    if sum(wheel.parts.values()) > wheel.size:
        raise UnreadableError("the wheel is corrupt: its members overlap")
    add_part(wheel, OTHER, wheel.size - sum(wheel.parts.values()))
    absorb_all(wheel, wheel.files)
    wheel.native_files = {member.name: member.size for member in wheel.files if not member.is_loose}
    carried = {PurePosixPath(name).name for name in wheel.packed_sizes}
    stems = {name.partition(".so")[0] for name in carried}
    needed = {library for library in wheel.needs.libraries if library.partition(".so")[0] in stems}
    wheel.needs.libraries = [library for library in wheel.needs.libraries if library not in carried]
    try:
        with zipfile.ZipFile(file) as archive:
            tags = _tags(archive, wheel.name)
            wheel.platform_tags = list(dict.fromkeys(platform for _, _, platform in tags))
            wheel.python_tags = list(dict.fromkeys(f"{python}-{abi}" for python, abi, _ in tags))
            metadata = HeaderParser().parsestr(next(_texts(archive, ".dist-info/METADATA"), ""))
            wheel.requirements = [str(line) for line in metadata.get_all("Requires-Dist", [])]
            wheel.duplicates = _duplicates(archive, wheel)
            wheel.named_in_python = _named_in_python(archive, needed)
    except _DAMAGE as error:
        raise UnreadableError(f"the wheel is cut or corrupt ({error})") from None


def _share_out(member: Member, wheel: Binary) -> None:
    """Add a member to the wheel's parts. A zip records one size for it, which is shared by how well each compresses."""
    weights: Counter[str] = Counter()
    for span in member.spans:
        is_stored = member.info.compress_type == zipfile.ZIP_STORED
        weights[span.part] += span.size if is_stored else deflated_size(pieces(member.content, span), zlib.Z_BEST_SPEED)
    for part, weight in weights.items():
        add_part(wheel, part, member.info.compress_size * weight // weights.total())


def _texts(archive: zipfile.ZipFile, ending: str) -> Iterator[str]:
    for name in archive.namelist():
        # A package that it has vendored may have metadata too, further down.
        if name.endswith(ending) and (".dist-info" not in ending or name.count("/") == 1):
            with archive.open(name) as text:
                yield text.read(_MOST_TEXT_BYTES).decode(errors="replace")


def _tags(archive: zipfile.ZipFile, name: str) -> list[tuple[str, ...]]:
    """Return each Python, ABI and platform of a wheel. pip goes by its name; its metadata serves if it was renamed."""
    named = re.fullmatch(r"(?:[^-]+-){2,3}([^-]+-[^-]+-[^-]+)\.whl", PurePosixPath(name).name)
    wheel_file = "".join(_texts(archive, ".dist-info/WHEEL"))
    tags = [named[1]] if named else sorted(re.findall(r"(?m)^Tag:\s*([^-\s]+-[^-\s]+-[^-\s]+)", wheel_file))
    return [each for tag in tags[:_MOST_TAGS] for each in product(*(p.split(".")[:_MOST_TAGS] for p in tag.split("-")))]


def _duplicates(archive: zipfile.ZipFile, wheel: Binary) -> list[list[str]]:
    """Return the large members that have the same size and checksum. One that another file needs comes first."""
    alike = defaultdict(list)
    for info in archive.infolist():
        if info.file_size >= _LARGE_MEMBER and info.compress_size >= min(_LARGE_PACKED, _LARGE_SHARE * wheel.size):
            alike[info.file_size, info.CRC].append(info.filename)
    needed = {name for file in wheel.files for name in file.needs.libraries}
    groups = (sorted(names, key=lambda name: PurePosixPath(name).name not in needed) for names in alike.values())
    return [names for names in groups if len(names) > 1]


def _named_in_python(archive: zipfile.ZipFile, libraries: set[str]) -> list[str]:
    """Return those of the wheel's libraries that its Python names, as it does to load one ahead of another."""
    named: set[str] = set()
    for text in _texts(archive, ".py") if libraries else ():
        named.update(name for name in libraries if name.partition(".so")[0] in text)
    return sorted(named)


def pieces(file: IO[bytes], span: Span) -> Iterator[bytes]:
    """Yield a span's bytes, a piece at a time."""
    for done in range(0, span.size, _CHUNK):
        file.seek(span.offset + done)
        yield file.read(min(_CHUNK, span.size - done))


def deflated_size(content: Iterable[bytes], level: int) -> int:
    """Return what some bytes take in a zip file."""
    deflater = zlib.compressobj(level, wbits=_RAW_DEFLATE)
    return sum(len(deflater.compress(piece)) for piece in content) + len(deflater.flush())
