"""The fatbin container: a header, then one image for each target, compressed or not."""

import struct
from collections.abc import Iterator
from typing import IO, NamedTuple

import lz4.block
import zstandard

from buildmatrix.binary.facts import UnknownFormatError, UnreadableError

MAGIC = b"\x50\xed\x55\xba"
MAX_IMAGE_BYTES = 1 << 30
_HEADER = struct.Struct("<4sHHQ")  # magic, version, header size, size of the images
# kind, version, header size, payload size, packed size, PTX minor and major version, capability, flags, unpacked size
_IMAGE = struct.Struct("<HHIQI4xHHI8xQ8xQ")
_VERSION = 1
_IMAGE_VERSION = 0x101
_PREFIXES = {1: "compute", 2: "sm"}  # by an image's kind
_PLAUSIBLE_CAPABILITIES = range(10, 1000)
_WINDOW_BYTES = 256  # read at a time, to step over the zeros between fatbins

# An image's flags.
_LZ4 = 0x2000
_ZSTD = 0x8000
_OTHER_COMPRESSION = 0x1000 | 0x4000
_ARCH_SPECIFIC = 0x100000
_FAMILY_SPECIFIC = 0x200000


class Image(NamedTuple):
    """Where one target's cubin or PTX lies in a file, and how it is packed."""

    target: str | None  # None for what no GPU loads, such as LTO's intermediate code
    offset: int
    size: int  # on disk, with its header
    header_size: int
    packed_size: int
    unpacked_size: int
    flags: int
    isa: tuple[int, int]
    capability: int

    @property
    def is_zstd(self) -> bool:
        """Return whether it is compressed with Zstandard."""
        return bool(self.flags & _ZSTD)

    @property
    def is_compressed(self) -> bool:
        """Return whether it is compressed at all."""
        return bool(self.flags & (_LZ4 | _ZSTD))


def read_exactly(file: IO[bytes], offset: int, size: int) -> bytes:
    """Return `size` bytes from `offset`, or raise UnreadableError if the file ends before them."""
    file.seek(offset)
    data = file.read(size)
    if len(data) != size:
        raise UnreadableError("it is cut short")
    return data


def past_zeros(file: IO[bytes], position: int, end: int) -> tuple[int, bytes]:
    """Return where the padding at a position ends, and the first bytes after it. There are none if it reaches `end`."""
    while position < end:
        window = read_exactly(file, position, min(_WINDOW_BYTES, end - position))
        if window[0]:
            return position, window
        position += len(window) - len(window.lstrip(b"\0"))
    return position, b""


def fatbins(file: IO[bytes], start: int, end: int) -> Iterator[list[Image]]:
    """Yield the images of each fatbin between two offsets. Only headers are read."""
    position, window = past_zeros(file, start, end)
    while window:
        if len(window) < _HEADER.size or not window.startswith(MAGIC):
            raise UnreadableError(f"its device code is corrupt: no fatbin starts at byte {position}")
        _, version, header_size, size = _HEADER.unpack_from(window)
        if version != _VERSION:
            raise UnknownFormatError(f"it holds fatbin version {version}, which is unknown to this buildmatrix")
        if header_size < _HEADER.size or position + header_size + size > end:
            raise UnreadableError(f"its device code is cut or corrupt: the fatbin at byte {position} overruns")
        yield list(_images(file, position + header_size, position + header_size + size))
        position, window = past_zeros(file, position + header_size + size, end)


def embedded(file: IO[bytes], start: int, end: int) -> Iterator[tuple[int, int]]:
    """Yield the start and the end of each fatbin that lies among other data, such as an array that bin2c made."""
    data = read_exactly(file, start, end - start)
    position = data.find(MAGIC)
    while 0 <= position <= len(data) - _HEADER.size:
        _, _, header_size, size = _HEADER.unpack_from(data, position)
        stop = position + header_size + size
        is_fatbin = stop <= len(data) and _holds_images(file, start + position, start + stop)
        if is_fatbin:
            yield start + position, start + stop
        position = data.find(MAGIC, stop if is_fatbin else position + 1)


def _holds_images(file: IO[bytes], start: int, end: int) -> bool:
    try:
        images = next(fatbins(file, start, end), [])
        return bool(images and unpack(file, images[0]))
    except UnreadableError:
        return False  # other data that happens to hold the magic number


def _images(file: IO[bytes], position: int, end: int) -> Iterator[Image]:
    while position < end:
        fields = _IMAGE.unpack(read_exactly(file, position, _IMAGE.size))
        kind, version, header_size, size, packed, minor, major, arch, flags, unpacked = fields
        if version != _IMAGE_VERSION:
            raise UnknownFormatError(
                f"it holds fatbin image version {version:#x}, which is unknown to this buildmatrix"
            )
        fits = header_size >= _IMAGE.size and position + header_size + size <= end and packed <= size
        if not fits or arch not in _PLAUSIBLE_CAPABILITIES:
            raise UnreadableError(f"its device code is corrupt: the image at byte {position} makes no sense")
        if max(unpacked, size) > MAX_IMAGE_BYTES:
            raise UnreadableError(
                f"an image claims to unpack to {max(unpacked, size):,} bytes, past the limit of 1 GiB"
            )
        target = f"{_PREFIXES[kind]}_{arch}{_suffix(flags)}" if kind in _PREFIXES else None
        yield Image(target, position, header_size + size, header_size, packed, unpacked, flags, (major, minor), arch)
        position += header_size + size


def _suffix(flags: int) -> str:
    if flags & _ARCH_SPECIFIC:
        return "a"
    return "f" if flags & _FAMILY_SPECIFIC else ""


def unpack(file: IO[bytes], image: Image) -> bytes:
    """Return an image's cubin or PTX, decompressed."""
    data = read_exactly(file, image.offset + image.header_size, image.size - image.header_size)
    if image.flags & _OTHER_COMPRESSION:
        raise UnknownFormatError("its device code is compressed in a way that is unknown to this buildmatrix")
    if not image.is_compressed:
        return data
    packed = data[: image.packed_size]
    try:
        if image.flags & _LZ4:
            data = lz4.block.decompress(packed, uncompressed_size=image.unpacked_size)
        else:
            # Streamed, since a one-shot call believes the frame's own claim of its size. Asking for one byte
            # more than is expected shows an image that is too long.
            data = zstandard.ZstdDecompressor().stream_reader(packed).read(image.unpacked_size + 1)
    except (lz4.block.LZ4BlockError, zstandard.ZstdError):
        data = b""
    if not data or len(data) != image.unpacked_size:
        raise UnreadableError(f"its device code is corrupt: the image at byte {image.offset} does not unpack")
    return data
