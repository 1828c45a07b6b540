"""The kernels of one code object: an ELF file whose note describes them in MessagePack."""

import struct
from collections.abc import Iterator
from typing import Any

import msgpack

from buildmatrix.binary.digests import digest
from buildmatrix.binary.facts import Kernel, UnreadableError
from buildmatrix.binary.symbols import FUNCTION, Symbol, symbols_in

_HEADER = struct.Struct("<4s14xH20xQ12xH")  # the magic, e_machine, e_shoff and e_shnum
_EM_AMDGPU = 224
_SECTION = struct.Struct("<4xI8xQQQI20x")  # its type, address, offset, size and link
_SYMTAB, _NOTE, _DYNSYM = 2, 7, 11
_NOTE_HEADER = struct.Struct("<III")  # the sizes of its name and its content, and its type
_METADATA = 32
_EMPTY_KERNEL_BYTES = 4  # s_endpgm
_DAMAGE = (struct.error, IndexError, KeyError, ValueError, TypeError, AttributeError, OverflowError)


def is_code_object(start: bytes) -> bool:
    """Return whether a file that starts with these bytes is an ELF file for an AMD GPU."""
    return len(start) >= _HEADER.size and _HEADER.unpack_from(start)[:2] == (b"\x7fELF", _EM_AMDGPU)


def read_code_object(data: bytes) -> tuple[str, dict[str, Kernel]] | None:
    """Return a code object's target as it spells it, and its kernels. None: it is too old to describe them."""
    try:
        return _read(data)
    except _DAMAGE as error:
        raise UnreadableError(f"its device code is corrupt: a code object cannot be read ({error!r})") from None


def _read(data: bytes) -> tuple[str, dict[str, Kernel]] | None:
    if not is_code_object(data):
        raise ValueError("not an ELF file for AMD")
    _, _, table, count = _HEADER.unpack_from(data)
    sections = [_SECTION.unpack_from(data, table + number * _SECTION.size) for number in range(count)]

    def content(number: int) -> bytes:
        _, _, offset, size, _ = sections[number]
        return data[offset : offset + size]

    by_kind = {section[0]: number for number, section in enumerate(sections)}
    notes = list(_metadata(content(by_kind[_NOTE]))) if _NOTE in by_kind else []
    if not notes:
        return None
    table = by_kind.get(_SYMTAB) or by_kind[_DYNSYM]
    symbols = symbols_in(content(table), content(sections[table][-1]))
    functions = {symbol.name: symbol for symbol in symbols if symbol.kind == FUNCTION and symbol.section}
    if sum({symbol.value: symbol.size for symbol in functions.values()}.values()) > len(data):
        raise ValueError("its functions overlap")

    def code_of(symbol: Symbol) -> memoryview:
        _, address, offset, _, _ = sections[symbol.section]
        return memoryview(data)[offset + symbol.value - address :][: symbol.size]

    described = {each[".symbol"].removesuffix(".kd"): each for note in notes for each in note.get("amdhsa.kernels", [])}
    callees = digest(
        sorted(digest([code_of(each)]).encode() for name, each in functions.items() if name not in described)
    )
    kernels = {name: _kernel(facts, code_of(functions[name]), callees) for name, facts in described.items()}
    return str(notes[0].get("amdhsa.target", "")), kernels


def _metadata(notes: bytes) -> Iterator[dict[str, Any]]:
    position = 0
    while position < len(notes):
        name_size, size, kind = _NOTE_HEADER.unpack_from(notes, position)
        start = position + _NOTE_HEADER.size + name_size + -name_size % 4
        if kind == _METADATA:
            yield msgpack.unpackb(notes[start : start + size])
        position = start + size + -size % 4


def _kernel(facts: dict[str, Any], code: memoryview, callees: str) -> Kernel:
    return Kernel(
        code=digest([code]),
        data=callees,
        size=len(code),
        registers=int(facts[".vgpr_count"]),
        stack=int(facts[".private_segment_fixed_size"]),
        shared=int(facts[".group_segment_fixed_size"]),
        max_threads=int(facts[".max_flat_workgroup_size"]),
        is_stub=0 < len(code) <= _EMPTY_KERNEL_BYTES,
        spills=int(facts.get(".vgpr_spill_count", 0)),
        scalar_registers=int(facts[".sgpr_count"]),
        scalar_spills=int(facts.get(".sgpr_spill_count", 0)),
    )
