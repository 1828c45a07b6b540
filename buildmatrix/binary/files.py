"""Opens a shared library, object, archive, fatbin or wheel."""

import io
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from buildmatrix.binary import elf, fatbin
from buildmatrix.binary.device_code import read_device_code
from buildmatrix.binary.facts import Binary, UnreadableError, absorb, add_part
from buildmatrix.binary.spans import OTHER, Span, tiled
from buildmatrix.errors import InputError

MAX_WHEEL_BYTES = 16 << 30
_ARCHIVE, _THIN_ARCHIVE, _ZIP = b"!<arch>\n", b"!<thin>\n", b"PK\x03\x04"
_NATIVE = (elf.MAGIC, _ARCHIVE, fatbin.MAGIC)
_MEMBER_HEADER = 60
_CHUNK = 1 << 20


def is_binary(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8).startswith((*_NATIVE, _ZIP))


def read_binary(path: Path, kernels: bool = True, name: str | None = None) -> Binary:
    """Without `kernels`, only headers are read."""
    if not path.is_file():
        raise InputError(f"{path}: {'is not a file' if path.exists() else 'no such file'}. Name a library or a wheel.")
    binary = Binary(name or path.name, path.stat().st_size)
    try:
        with path.open("rb") as file:
            if file.read(4) == _ZIP:
                _read_wheel(file, binary, kernels)
            else:
                for span in _read_native(file, binary, kernels):
                    add_part(binary, span.part, span.size)
    except UnreadableError as error:
        advice = "Upgrade buildmatrix." if "unknown to" in str(error) else "Check the file, or build or fetch it again."
        raise InputError(f"{path}: cannot be read: {error}. {advice}") from None
    return binary


def _read_native(file: IO[bytes], binary: Binary, kernels: bool) -> list[Span]:
    file.seek(0)
    magic = file.read(8)
    if magic.startswith(elf.MAGIC):
        spans = elf.read_elf(file, binary, kernels)
    elif magic.startswith(fatbin.MAGIC):
        spans = read_device_code(file, [(0, binary.size)], binary, kernels)
    elif magic == _ARCHIVE:
        spans = list(_read_archive(file, binary, kernels))
    elif magic == _THIN_ARCHIVE:
        raise UnreadableError("it is a thin archive, which only names its objects")
    else:
        raise UnreadableError("it is not a Linux shared library, executable, object, archive, fatbin or wheel")
    return list(tiled(spans, binary.size))


def _read_archive(file: IO[bytes], archive: Binary, kernels: bool) -> Iterator[Span]:
    position = len(_ARCHIVE)
    while position < archive.size:
        header = fatbin.read_exactly(file, position, _MEMBER_HEADER)
        if not header.endswith(b"`\n") or not header[48:58].strip().isdigit():
            raise UnreadableError(f"the archive is corrupt at byte {position}")
        start, size = position + _MEMBER_HEADER, int(header[48:58])
        if start + size > archive.size:
            raise UnreadableError("it is cut short")
        content = fatbin.read_exactly(file, start, size)
        if content.startswith(elf.MAGIC):
            member = Binary("", size)
            for span in _read_native(io.BytesIO(content), member, kernels):
                yield span._replace(offset=start + span.offset)
            absorb(archive, member)
        position = start + size + size % 2


def _native_members(file: IO[bytes], kernels: bool) -> Iterator[tuple[zipfile.ZipInfo, IO[bytes], Binary, list[Span]]]:
    """Each member of a wheel, unpacked in turn. One that is not native code has no spans."""
    try:
        with zipfile.ZipFile(file) as wheel:
            claimed = sum(info.file_size for info in wheel.infolist())
            if claimed > MAX_WHEEL_BYTES:
                raise UnreadableError(f"it claims to unpack to {claimed:,} bytes, past the limit of 16 GiB")
            if not any(name.endswith(".dist-info/WHEEL") or ".so" in name for name in wheel.namelist()):
                raise UnreadableError("it is a zip file, but not a wheel")
            for info in wheel.infolist():
                member = Binary(info.filename, info.file_size)
                with wheel.open(info) as packed, tempfile.SpooledTemporaryFile(64 * _CHUNK) as unpacked:
                    start, spans = packed.read(20), []
                    is_cubin = start.startswith(elf.MAGIC) and start[18:20] == b"\xbe\0"
                    if start.startswith(_NATIVE) and not is_cubin:
                        unpacked.write(start)
                        shutil.copyfileobj(packed, unpacked, _CHUNK)
                        try:
                            spans = _read_native(unpacked, member, kernels)
                        except UnreadableError as error:
                            raise UnreadableError(f"{info.filename}: {error}") from None
                    yield info, unpacked, member, spans
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError, OSError) as error:
        raise UnreadableError(f"the wheel is cut or corrupt ({error})") from None


def _read_wheel(file: IO[bytes], wheel: Binary, kernels: bool) -> None:
    wheel.unpacked_size = 0
    carried = set()
    for info, unpacked, member, spans in _native_members(file, kernels):
        wheel.unpacked_size += info.file_size
        carried.add(Path(info.filename).name)
        if not spans:
            add_part(wheel, "other files", info.compress_size)
            continue
        absorb(wheel, member)
        # A zip records one size for a member. It is shared out by how well each part compresses.
        weights: Counter[str] = Counter()
        for span in spans:
            weights[span.part] += span.size if not info.compress_type else _deflated_size(unpacked, [span], level=1)
        for part, weight in weights.items():
            add_part(wheel, part, info.compress_size * weight // weights.total())
    if sum(wheel.parts.values()) > wheel.size:
        raise UnreadableError("the wheel is corrupt: its members overlap")
    add_part(wheel, OTHER, wheel.size - sum(wheel.parts.values()))
    wheel.needs.libraries = [library for library in wheel.needs.libraries if library not in carried]


def wheel_size_without(path: Path, parts: Collection[str]) -> int:
    """Compresses each library again without these parts, since targets compress against each other."""
    size = path.stat().st_size
    with path.open("rb") as file:
        for info, unpacked, _, spans in _native_members(file, kernels=False):
            kept = [span for span in spans if span.part not in parts]
            if len(kept) < len(spans):
                level = zlib.Z_DEFAULT_COMPRESSION if info.compress_type else 0
                share = _deflated_size(unpacked, kept, level) / _deflated_size(unpacked, spans, level)
                size -= round(info.compress_size * (1 - share))
    return size


def _deflated_size(file: IO[bytes], spans: list[Span], level: int) -> int:
    deflater, size = zlib.compressobj(level, wbits=-15), 0
    for span in spans:
        file.seek(span.offset)
        for done in range(0, span.size, _CHUNK):
            size += len(deflater.compress(file.read(min(_CHUNK, span.size - done))))
    return size + len(deflater.flush())
