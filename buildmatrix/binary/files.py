"""Opens a shared library, object, archive, fatbin, cubin, PTX or wheel."""

import io
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from buildmatrix.binary import elf, fatbin, loose
from buildmatrix.binary.device_code import read_device_code
from buildmatrix.binary.facts import Binary, UnknownFormatError, UnreadableError, absorb, add_part
from buildmatrix.binary.spans import OTHER, Span, tiled
from buildmatrix.errors import InputError

MAX_WHEEL_BYTES = 16 << 30
_ARCHIVE = b"!<arch>\n"
_THIN_ARCHIVE = b"!<thin>\n"
_ZIP = b"PK\x03\x04"
_NATIVE = (elf.MAGIC, _ARCHIVE, fatbin.MAGIC)
_LONGEST_MAGIC = len(_ARCHIVE)

# Each member of an archive follows a header of text, which gives its size in decimal.
_MEMBER_HEADER = 60
_MEMBER_SIZE = slice(48, 58)
_MEMBER_HEADER_END = b"`\n"

_CHUNK = 1 << 20
_MOST_IN_MEMORY = 64 << 20  # a larger member of a wheel is unpacked to the disk
_RAW_DEFLATE = -zlib.MAX_WBITS  # without zlib's own header, as in a zip file


def is_binary(path: Path) -> bool:
    """Return whether a file starts as a library, a program, an object, an archive, device code or a wheel does."""
    with path.open("rb") as file:
        start = file.read(loose.START_BYTES)
    return start.startswith((*_NATIVE, _THIN_ARCHIVE, _ZIP)) or loose.is_loose(start)


def read_binary(path: Path, kernels: bool = True, name: str | None = None) -> Binary:
    """Return what a built file holds, or raise InputError. Without `kernels`, only headers are read."""
    if not path.is_file():
        fault = "is not a file" if path.exists() else "no such file"
        raise InputError(f"{path}: {fault}. Name a library or a wheel.")
    binary = Binary(name or path.name, path.stat().st_size)
    try:
        with path.open("rb") as file:
            start = file.read(loose.START_BYTES)
            if start.startswith(_ZIP):
                _read_wheel(file, binary, kernels)
            elif loose.is_loose(start):
                loose.read_loose(start + file.read(), binary, kernels)
            else:
                for span in _read_native(file, binary, kernels):
                    add_part(binary, span.part, span.size)
    except UnknownFormatError as error:
        raise InputError(f"{path}: cannot be read: {error}. Upgrade buildmatrix.") from None
    except UnreadableError as error:
        advice = "Check the file, or build or fetch it again."
        raise InputError(f"{path}: cannot be read: {error}. {advice}") from None
    return binary


def _read_native(file: IO[bytes], binary: Binary, kernels: bool) -> list[Span]:
    file.seek(0)
    magic = file.read(_LONGEST_MAGIC)
    if magic.startswith(elf.MAGIC):
        spans = elf.read_elf(file, binary, kernels)
    elif magic.startswith(fatbin.MAGIC):
        spans = read_device_code(file, [(0, binary.size)], binary, kernels)
    elif magic == _ARCHIVE:
        spans = list(_read_archive(file, binary, kernels))
    elif magic == _THIN_ARCHIVE:
        raise UnreadableError("it is a thin archive, which only names its objects. Measure those, or a full archive")
    else:
        raise UnreadableError("it is not a Linux shared library, executable, object, archive, fatbin or wheel")
    return list(tiled(spans, binary.size))


def _read_archive(file: IO[bytes], archive: Binary, kernels: bool) -> Iterator[Span]:
    position = len(_ARCHIVE)
    while position < archive.size:
        header = fatbin.read_exactly(file, position, _MEMBER_HEADER)
        if not header.endswith(_MEMBER_HEADER_END) or not header[_MEMBER_SIZE].strip().isdigit():
            raise UnreadableError(f"the archive is corrupt at byte {position}")
        start = position + _MEMBER_HEADER
        size = int(header[_MEMBER_SIZE])
        if start + size > archive.size:
            raise UnreadableError("it is cut short")
        content = fatbin.read_exactly(file, start, size)
        if content.startswith(elf.MAGIC):
            member = Binary("", size)
            for span in _read_native(io.BytesIO(content), member, kernels):
                yield span._replace(offset=start + span.offset)
            absorb(archive, member)
        position = start + size + size % 2  # members are padded to an even length


def _native_members(file: IO[bytes], kernels: bool) -> Iterator[tuple[zipfile.ZipInfo, IO[bytes], Binary, list[Span]]]:
    """Yield each member of a wheel, unpacked in turn. One that is not native code has no spans."""
    try:
        with zipfile.ZipFile(file) as wheel:
            claimed = sum(info.file_size for info in wheel.infolist())
            if claimed > MAX_WHEEL_BYTES:
                raise UnreadableError(f"it claims to unpack to {claimed:,} bytes, past the limit of 16 GiB")
            if not any(name.endswith(".dist-info/WHEEL") or ".so" in name for name in wheel.namelist()):
                raise UnreadableError("it is a zip file, but not a wheel")
            for info in wheel.infolist():
                member = Binary(info.filename, info.file_size)
                with wheel.open(info) as packed, tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY) as unpacked:
                    start = packed.read(loose.START_BYTES)
                    spans = []
                    if start.startswith(_NATIVE) and not loose.is_loose(start):
                        unpacked.write(start)
                        shutil.copyfileobj(packed, unpacked, _CHUNK)
                        try:
                            spans = _read_native(unpacked, member, kernels)
                        except UnreadableError as error:
                            raise type(error)(f"{info.filename}: {error}") from None
                    yield info, unpacked, member, spans
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError) as error:
        raise UnreadableError(f"the wheel is cut or corrupt ({error})") from None


def _read_wheel(file: IO[bytes], wheel: Binary, kernels: bool) -> None:
    wheel.unpacked_size = 0
    wheel.native_files = {}
    carried = set()
    for info, unpacked, member, spans in _native_members(file, kernels):
        wheel.unpacked_size += info.file_size
        carried.add(Path(info.filename).name)
        if not spans:
            add_part(wheel, "other files", info.compress_size)
            continue
        absorb(wheel, member)
        wheel.native_files[info.filename] = info.file_size
        # A zip records one size for a member. It is shared out by how well each part compresses.
        weights: Counter[str] = Counter()
        for span in spans:
            if info.compress_type == zipfile.ZIP_STORED:
                weights[span.part] += span.size
            else:
                weights[span.part] += _deflated_size(unpacked, [span], zlib.Z_BEST_SPEED)
        for part, weight in weights.items():
            add_part(wheel, part, info.compress_size * weight // weights.total())
    if sum(wheel.parts.values()) > wheel.size:
        raise UnreadableError("the wheel is corrupt: its members overlap")
    add_part(wheel, OTHER, wheel.size - sum(wheel.parts.values()))
    wheel.needs.libraries = [library for library in wheel.needs.libraries if library not in carried]


def wheel_size_without(path: Path, parts: Collection[str]) -> int:
    """Return the size that a wheel would have without these parts.

    Each library is compressed again, since targets compress against each other.
    """
    size = path.stat().st_size
    with path.open("rb") as file:
        for info, unpacked, _, spans in _native_members(file, kernels=False):
            kept = [span for span in spans if span.part not in parts]
            if len(kept) < len(spans):
                is_stored = info.compress_type == zipfile.ZIP_STORED
                level = zlib.Z_NO_COMPRESSION if is_stored else zlib.Z_DEFAULT_COMPRESSION
                share_kept = _deflated_size(unpacked, kept, level) / _deflated_size(unpacked, spans, level)
                size -= round(info.compress_size * (1 - share_kept))
    return size


def _deflated_size(file: IO[bytes], spans: list[Span], level: int) -> int:
    deflater = zlib.compressobj(level, wbits=_RAW_DEFLATE)
    size = 0
    for span in spans:
        file.seek(span.offset)
        for done in range(0, span.size, _CHUNK):
            size += len(deflater.compress(file.read(min(_CHUNK, span.size - done))))
    return size + len(deflater.flush())
