"""Clang's offload bundle: a list of entries, one for each target. The whole may be compressed."""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

import zstandard

from buildmatrix.binary.facts import UnknownFormatError, UnreadableError
from buildmatrix.binary.nvidia.fatbin import MAX_IMAGE_BYTES, past_zeros, read_exactly

PLAIN, COMPRESSED = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_MOST_BYTES = 16 << 30  # that the bundles of one file may unpack to
_COUNT = struct.Struct("<24sQ")
_ENTRY = struct.Struct("<QQQ")  # its offset in the bundle, its size, and the length of its name
_MOST_ENTRIES, _LONGEST_NAME = 1024, 1024
_START = struct.Struct("<4sHH")  # of a compressed one: the magic, the version and the method
_SIZES = {2: struct.Struct("<II8x"), 3: struct.Struct("<QQ8x")}  # by version: on disk, and unpacked
_ZLIB, _ZSTD = 0, 1


class BundleEntry(NamedTuple):
    """One target's code in a bundle."""

    name: str  # like hipv4-amdgcn-amd-amdhsa--gfx942:xnack-
    offset: int
    size: int


class Bundle(NamedTuple):
    """Where a bundle lies in a file, and how it is packed."""

    offset: int
    size: int
    unpacked_size: int
    method: int | None = None  # None: it is not compressed
    header_size: int = 0


def bundles(file: IO[bytes], start: int, end: int) -> list[Bundle]:
    """Return the bundles between two offsets. Only headers are read."""
    found = []
    position, window = past_zeros(file, start, end)
    while window:
        found.append(_bundle_at(file, position, window))
        position += found[-1].size
        if position > end:
            raise UnreadableError(f"its device code is cut or corrupt: the bundle at byte {found[-1].offset} overruns")
        position, window = past_zeros(file, position, end)
    if (claimed := sum(bundle.unpacked_size for bundle in found)) > _MOST_BYTES:
        raise UnreadableError(f"its bundles claim to unpack to {claimed:,} bytes, past the limit of 16 GiB")
    return found


def _bundle_at(file: IO[bytes], position: int, window: bytes) -> Bundle:
    if window.startswith(PLAIN):
        entries, listed = _entries(file, position)
        size = max([listed, *(entry.offset + entry.size for entry in entries)])
        return Bundle(position, size, size)
    if not window.startswith(COMPRESSED):
        raise UnreadableError(f"its device code is corrupt: no bundle starts at byte {position}")
    _, version, method = _START.unpack(read_exactly(file, position, _START.size))
    if version not in _SIZES or method not in (_ZLIB, _ZSTD):
        raise UnknownFormatError(f"it holds a bundle of version {version} and method {method}, which is unknown here")
    size, unpacked = _SIZES[version].unpack(read_exactly(file, position + _START.size, _SIZES[version].size))
    header_size = _START.size + _SIZES[version].size
    if size <= header_size:
        raise UnreadableError(f"its device code is corrupt: the bundle at byte {position} makes no sense")
    if unpacked > MAX_IMAGE_BYTES:
        raise UnreadableError(f"a bundle claims to unpack to {unpacked:,} bytes, past the limit of 1 GiB")
    return Bundle(position, size, unpacked, method, header_size)


def _entries(file: IO[bytes], start: int) -> tuple[list[BundleEntry], int]:
    """Return the entries of a plain bundle, and the size of their list."""
    magic, count = _COUNT.unpack(read_exactly(file, start, _COUNT.size))
    if magic != PLAIN or count > _MOST_ENTRIES:
        raise UnreadableError("its device code is corrupt: a bundle's list of entries makes no sense")
    entries, position = [], start + _COUNT.size
    for _ in range(count):
        offset, size, length = _ENTRY.unpack(read_exactly(file, position, _ENTRY.size))
        if length > _LONGEST_NAME or max(offset, size) > _MOST_BYTES:
            raise UnreadableError("its device code is corrupt: an entry of a bundle makes no sense")
        entries.append(BundleEntry(read_exactly(file, position + _ENTRY.size, length).decode("latin-1"), offset, size))
        position += _ENTRY.size + length
    return entries, position - start


def contents(file: IO[bytes], bundle: Bundle, reads_code: bool) -> Iterator[tuple[BundleEntry, bytes]]:
    """Yield each entry that is not empty, with its code if that is asked for."""
    start = bundle.offset
    if bundle.method is not None:
        most_listed = _COUNT.size + _MOST_ENTRIES * (_ENTRY.size + _LONGEST_NAME)
        wanted = bundle.unpacked_size if reads_code else min(bundle.unpacked_size, most_listed)
        file, start = io.BytesIO(_unpacked(file, bundle, wanted)), 0
    entries = [entry for entry in _entries(file, start)[0] if entry.size]
    ends = [entry.offset + entry.size for entry in entries]
    if max([sum(entry.size for entry in entries), *ends]) > bundle.unpacked_size:
        raise UnreadableError(f"its device code is corrupt: the entries of the bundle at byte {bundle.offset} overrun")
    for entry in entries:
        if entry.size > MAX_IMAGE_BYTES:
            raise UnreadableError(f"an image has {entry.size:,} bytes, past the limit of 1 GiB")
        yield entry, read_exactly(file, start + entry.offset, entry.size) if reads_code else b""


def _unpacked(file: IO[bytes], bundle: Bundle, size: int) -> bytes:
    packed = read_exactly(file, bundle.offset + bundle.header_size, bundle.size - bundle.header_size)
    try:
        if bundle.method == _ZLIB:
            data = zlib.decompressobj().decompress(packed, size or 1)
        else:
            data = zstandard.ZstdDecompressor(max_window_size=MAX_IMAGE_BYTES).stream_reader(packed).read(size)
    except (zlib.error, zstandard.ZstdError):
        data = b""
    if not data or len(data) != size:
        raise UnreadableError(f"its device code is corrupt: the bundle at byte {bundle.offset} does not unpack")
    return data
