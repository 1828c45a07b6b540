"""Reads one file of code: a library, a program, an object, an archive, or device code on its own."""

import io
from collections.abc import Iterator
from typing import IO

from buildmatrix.binary import elf
from buildmatrix.binary.amd import bundles
from buildmatrix.binary.amd.code_objects import is_code_object
from buildmatrix.binary.amd.device_code import read_hip_sections, read_loose_object
from buildmatrix.binary.facts import UNREAD, Binary, Depth, Traits, UnreadableError, absorb, add_part
from buildmatrix.binary.nvidia import fatbin, loose
from buildmatrix.binary.nvidia.device_code import read_device_code
from buildmatrix.binary.nvidia.spans import Span, tiled

_ARCHIVE = b"!<arch>\n"
THIN_ARCHIVE = b"!<thin>\n"
_SPIR_V = b"\x03\x02\x23\x07"
MAGICS = (elf.MAGIC, _ARCHIVE, fatbin.MAGIC, bundles.PLAIN, bundles.COMPRESSED, _SPIR_V)

# Each member of an archive follows a header of text, which gives its size in decimal.
_MEMBER_HEADER = 60
_MEMBER_SIZE = slice(48, 58)
_MEMBER_HEADER_END = b"`\n"


def read_code(file: IO[bytes], binary: Binary, depth: Depth) -> list[Span]:
    """Fill in `binary` and its parts from native or loose device code, and return spans that cover each byte once."""
    file.seek(0)
    start = file.read(loose.START_BYTES)
    if loose.is_loose(start):
        spans = loose.read_loose(start + file.read(), binary, depth)
    elif is_code_object(start):
        spans = read_loose_object(start + file.read(), binary)
    elif start.startswith((bundles.PLAIN, bundles.COMPRESSED)):
        spans = tiled(read_hip_sections(file, [(0, binary.size)], binary, depth), binary.size)
        binary.is_loose = True
        binary.unread = ["HIP"] if any(span.part == UNREAD for span in spans) else []
    elif start.startswith(_SPIR_V):
        spans, binary.is_loose, binary.unread = [Span(0, binary.size, UNREAD)], True, ["SPIR-V"]
    elif start.startswith(elf.MAGIC):
        spans = tiled(elf.read_elf(file, binary, depth), binary.size)
    elif start.startswith(fatbin.MAGIC):
        spans = tiled(read_device_code(file, [(0, binary.size)], [], binary, depth), binary.size)
    elif start.startswith(_ARCHIVE):
        spans = tiled(_read_archive(file, binary, depth), binary.size)
    elif start.startswith(THIN_ARCHIVE):
        raise UnreadableError("it is a thin archive, which only names its objects. Measure those, or a full archive")
    else:
        raise UnreadableError("it is not a Linux shared library, executable, object, archive, fatbin or wheel")
    for span in spans:
        add_part(binary, span.part, span.size)
    return spans


def _read_archive(file: IO[bytes], archive: Binary, depth: Depth) -> Iterator[Span]:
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
            member = Binary("", size, traits=Traits())
            for span in tiled(elf.read_elf(io.BytesIO(content), member, depth), size):
                image = span.image and span.image._replace(offset=start + span.image.offset)
                yield span._replace(offset=start + span.offset, image=image)
            absorb(archive, member)
        position = start + size + size % 2  # members are padded to an even length
