"""Reads a 64-bit ELF file's tables of symbols. With struct, since torch has 100,000 and pyelftools takes a minute."""

import re
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from buildmatrix.binary.facts import Symbols
from buildmatrix.binary.nvidia.fatbin import read_exactly

_ROW = struct.Struct("<IBxHQQ")  # Elf64_Sym
_VERSION = struct.Struct("<H")
_FIRST_VERSION = 2  # lower numbers mean that it has none
_LOCAL, _GLOBAL = 0, 1
_UNDEFINED = 0
_ABSOLUTE = 0xFFF1  # where a version script's own names go
OBJECT, FUNCTION = 1, 2
_DEFINITIONS = (OBJECT, FUNCTION, 6, 10)  # with thread-local objects and indirect functions
_LONGEST_NAME = 1 << 20
_MOST_NAME_BYTES = 1 << 30  # of a table. Names may overlap, so a small table can spell out far more than its size
_PARALLEL_REGION = re.compile(r"(.*?)\._?omp_(?:fn\.\d+|outlined).*")


class Symbol(NamedTuple):
    """One row of a table."""

    name: str
    binding: int
    kind: int
    section: int
    value: int
    size: int


def symbols_in(table: bytes, names: bytes) -> Iterator[Symbol]:
    """Yield the rows of a table of symbols. Raises ValueError or struct.error if it is damaged."""
    spelled = 0
    for start, info, section, value, size in _ROW.iter_unpack(table):
        name = names[start : names.index(b"\0", start, start + _LONGEST_NAME)].decode("latin-1")
        if (spelled := spelled + len(name)) > _MOST_NAME_BYTES:
            raise ValueError("the names of its symbols take over 1 GiB")
        yield Symbol(name, info >> 4, info & 0xF, section, value, size)


def read_symbols(file: IO[bytes], elf: Any, sections: list[Any]) -> Symbols:
    """Return what a file imports and exports. An object, or a file that is not 64-bit little-endian, shows nothing."""
    found = Symbols()
    if elf.elfclass != 64 or not elf.little_endian:
        return found
    tables = {section["sh_type"]: section for section in sections}

    def content(section: Any) -> bytes:
        return read_exactly(file, section["sh_offset"], section["sh_size"])

    if table := tables.get("SHT_DYNSYM"):
        versions = content(tables["SHT_GNU_versym"]) if "SHT_GNU_versym" in tables else b""
        for number, symbol in enumerate(symbols_in(content(table), content(table.stringtable))):
            if symbol.section == _UNDEFINED and symbol.binding == _GLOBAL:
                has_version = versions and _VERSION.unpack_from(versions, _VERSION.size * number)[0] >= _FIRST_VERSION
                (found.versioned_imports if has_version else found.imports).append(symbol.name)
            elif (
                symbol.section not in (_UNDEFINED, _ABSOLUTE)
                and symbol.binding != _LOCAL
                and symbol.kind in _DEFINITIONS
            ):
                (found.exports if symbol.binding == _GLOBAL else found.weak_exports).append(symbol.name)
        for names in (found.imports, found.versioned_imports, found.exports, found.weak_exports):
            names[:] = sorted(set(names))
    if table := tables.get("SHT_SYMTAB"):
        text = content(table.stringtable)
        rows = symbols_in(content(table), text) if b"omp_" in text else ()
        matches = (
            _PARALLEL_REGION.fullmatch(row.name) for row in rows if "omp_" in row.name and ".cold" not in row.name
        )
        found.parallel_regions = sorted(match[1] for match in matches if match)
    loads = list(elf.iter_segments("PT_LOAD"))
    found.page_size = min((segment["p_align"] for segment in loads), default=0)
    found.is_library = elf["e_type"] == "ET_DYN" and not any(True for _ in elf.iter_segments("PT_INTERP"))
    return found
