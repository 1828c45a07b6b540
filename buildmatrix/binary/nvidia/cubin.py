"""The kernels of one cubin. Parsed with struct: torch's library holds thousands, and pyelftools takes minutes."""

import math
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from buildmatrix.binary.digests import digest
from buildmatrix.binary.facts import Depth, Kernel, Module, UnreadableError
from buildmatrix.binary.names import stable_name
from buildmatrix.binary.nvidia.machine_code import InstructionFacts, read_instructions

_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
# From the ELF header's e_shoff on: where the section table is, its length, and which section holds the others' names.
_SECTION_TABLE = struct.Struct("<Q12xHH")
_SECTION_TABLE_OFFSET = 40
_SEE_FIRST_SECTION = 0xFFFF  # SHN_XINDEX
_SECTION = struct.Struct("<I20xQQII16x")  # Elf64_Shdr, as the fields of `Section`
_SYMBOL = struct.Struct("<IBBHQQ")  # Elf64_Sym: name, info, other, section, value, size
_SYMBOL_TYPE_MASK = 0xF  # of a symbol's info
_OBJECT = 1
_FUNCTION = 2
_IS_KERNEL = 0x10  # in a symbol's other: the host can launch this function

# .nv.info is a row of records. Each has a form, an attribute and two more bytes, which in one form are a length.
_RECORD = struct.Struct("<BBH")
_FORM_WITH_LENGTH = 4
_SYMBOL_AND_VALUE = struct.Struct("<II")
_FRAME_SIZE = 0x11
_MIN_STACK_SIZE = 0x12
_REGISTER_COUNT = 0x2F
# The record of a block's most threads, or of their exact number. A search finds it sooner than a walk through them all.
_LAUNCH_BOUNDS = re.compile(rb"\x04[\x05\x10]\x0c\0(.{12})", re.DOTALL)
_CALLED_FROM_OUTSIDE = 0x0F  # the symbols that a kernel needs from the driver
_THREE_DIMENSIONS = struct.Struct("<III")
_UNBOUNDED_STACK = 0xFFFFFFFF  # of a recursive kernel
_REGISTERS_SHIFT = 24  # without a record, the count is the top byte of the code section's info

# Up to version 7 of the ABI the header's own version is the toolkit's, as 124 for 12.4. Later a note holds that.
_ABI_AND_VERSION = struct.Struct("<8xB11xI")
_LAST_ABI_WITH_VERSION = 7
_RELEASE = re.compile(rb"release (\d+\.\d+)")
# Every cubin has a table of frames, so that is no sign of a flag.
_DEBUG_SECTION = re.compile(r"(\.nv\.merc)?(\.rela?)?\.(nv_)?debug_(?!frame)")
_BYTES_ABOUT_A_SECTION = 140
_LARGEST_STUB = 2048  # bytes
_PRINTERS = {"vprintf", "__assertfail"}
_SHARED_DATA = re.compile(r"\.nv\.(constant\d+|global\.init)")
_SOURCE_PATH = re.compile(rb"[^\0]*/([^/\0]+\.(?:cuh?|h|hpp|hxx|inl|cc|cpp)\0*)")


class Section(NamedTuple):
    """The fields of an ELF section header that are used here. `name` is an offset into the table of names."""

    name: int
    offset: int
    size: int
    link: int
    info: int


def is_unnamed(symbol: str) -> bool:
    """Return whether the compiler made this symbol up, for a string literal or a function's own name."""
    return "$str" in symbol or "__unnamed_" in symbol


def stable_data(symbol: str, content: bytes) -> bytes:
    """Return a constant's bytes without what differs between two builds of the same code.

    An assertion holds its file's path and its function's name. Neither is a change of code.
    """
    if "$str" in symbol and (path := _SOURCE_PATH.fullmatch(content)):
        return path[1]
    if "__unnamed_" in symbol:
        return re.sub(rb"(_GLOBAL__N__|_INTERNAL_|(CUB|THRUST|_V)_\d{6}_)\w+", b"", content)
    return content


def read_cubin(data: bytes, capability: int, depth: Depth = Depth.IDENTITIES) -> Module:
    """Return what an unpacked cubin for this compute capability holds."""
    try:
        return _Cubin(data, capability, depth).module()
    except (struct.error, IndexError, KeyError, ValueError, OverflowError) as error:
        raise UnreadableError(f"its device code is corrupt: a cubin cannot be read ({error})") from None


class _Cubin:
    def __init__(self, data: bytes, capability: int, depth: Depth) -> None:
        if not data.startswith(_MAGIC):
            raise ValueError("not a 64-bit ELF image")
        self._data = data
        self._capability = capability
        self._depth = depth
        self._callable: set[str] = set()  # the functions outside their own sections that its kernels could call
        self._assert_symbol: int | None = None
        self._view = memoryview(data)
        table, count, names = _SECTION_TABLE.unpack_from(data, _SECTION_TABLE_OFFSET)
        # Numbers that are too large for the header are kept in the first section.
        first = Section(*_SECTION.unpack_from(data, table))
        count = count or first.size
        if names == _SEE_FIRST_SECTION:
            names = first.link
        rows = self._slice(table, count * _SECTION.size)
        self._sections = [Section(*row) for row in _SECTION.iter_unpack(rows)]
        self._names = [self._string(self._sections[names], section.name) for section in self._sections]
        self._named = dict(zip(self._names, self._sections, strict=True))

    def _slice(self, offset: int, size: int) -> memoryview:
        if offset + size > len(self._data):
            raise ValueError("a section overruns")
        return self._view[offset : offset + size]

    def _content(self, name: str) -> memoryview:
        section = self._named.get(name)
        return self._slice(section.offset, section.size) if section else self._view[:0]

    def _string(self, table: Section, offset: int) -> str:
        start = table.offset + offset
        return self._data[start : self._data.index(b"\0", start)].decode("latin-1")

    def module(self) -> Module:
        """Return all that is read of the cubin."""
        debug = [section for name, section in self._named.items() if "debug_" in name and _DEBUG_SECTION.match(name)]
        ranges = [(section.offset, section.offset + section.size) for section in debug if section.size]
        overhead = _BYTES_ABOUT_A_SECTION * len(ranges)
        return Module(self._kernels(), ranges, bool(self._content(".debug_info")), self._toolkit(), overhead)

    def _toolkit(self) -> str | None:
        abi, version = _ABI_AND_VERSION.unpack_from(self._data)
        if abi <= _LAST_ABI_WITH_VERSION:
            return f"{version // 10}.{version % 10}" if version > 1 else None
        release = _RELEASE.search(self._content(".note.nv.tkinfo"))
        return release[1].decode() if release else None

    def _kernels(self) -> dict[str, Kernel]:
        """Return the kernels by symbol. Every other function and constant goes into the digest that they share."""
        if ".symtab" not in self._named:
            return {}
        strings = self._sections[self._named[".symtab"].link]
        kernel_symbols = {}  # by index in the symbol table
        shared_pieces = []
        sections_with_objects = set()
        for index, row in enumerate(_SYMBOL.iter_unpack(self._content(".symtab"))):
            name, info, other, section, value, size = row
            kind = info & _SYMBOL_TYPE_MASK
            if kind == _FUNCTION and not section:
                self._callable.add(called := self._string(strings, name))
                if called == "__assertfail":
                    self._assert_symbol = index
            if not section or kind not in (_OBJECT, _FUNCTION):
                continue
            symbol = self._string(strings, name)
            if kind == _FUNCTION and other & _IS_KERNEL:
                kernel_symbols[index] = symbol
            elif kind == _FUNCTION and f".text.{symbol}" in self._named:
                self._callable.add(symbol)
                shared_pieces.append(digest([self._content(f".text.{symbol}")]))
            elif section < len(self._names) and _SHARED_DATA.fullmatch(self._names[section]):
                sections_with_objects.add(self._names[section])
                if not symbol.startswith("__cudart_"):  # libdevice's tables come and go with the kernels using them
                    content = bytes(self._slice(self._sections[section].offset + value, size))
                    label = "" if is_unnamed(symbol) else stable_name(symbol)
                    shared_pieces.append(digest([label.encode(), stable_data(symbol, content)]))
        for name in self._named.keys() - sections_with_objects:
            # Address tables are all zeros until they are relocated.
            if _SHARED_DATA.fullmatch(name) and any(content_view := self._content(name)):
                shared_pieces.append(digest([content_view]))
        shared_data = digest(piece.encode() for piece in sorted(shared_pieces))
        attributes = self._attributes()
        return {
            symbol: self._kernel(symbol, shared_data, attributes.get(index, {}))
            for index, symbol in kernel_symbols.items()
        }

    def _kernel(self, symbol: str, shared_data: str, attributes: dict[int, int]) -> Kernel:
        text = self._named[f".text.{symbol}"]
        shared = self._named.get(f".nv.shared.{symbol}")
        stack = attributes.get(_MIN_STACK_SIZE, _UNBOUNDED_STACK)
        if stack == _UNBOUNDED_STACK:
            stack = attributes.get(_FRAME_SIZE, 0)
        instructions = self._slice(text.offset, text.size)
        calls_only_print = bool(self._callable) and self._callable <= _PRINTERS
        if self._depth is Depth.KERNELS and text.size > _LARGEST_STUB:
            instructions, reading = instructions[:0], InstructionFacts(is_stub=False, instructions=None)
        else:
            reading = read_instructions(instructions, self._capability, calls_only_print)
        if self._depth is Depth.INSTRUCTIONS:
            instructions = instructions[:_LARGEST_STUB]
        return Kernel(
            code=digest([instructions, self._content(f".nv.constant2.{symbol}")]),
            data=shared_data,
            size=text.size,
            registers=attributes.get(_REGISTER_COUNT, text.info >> _REGISTERS_SHIFT),
            stack=stack,
            shared=shared.size if shared else 0,
            max_threads=self._launch_bounds(symbol),
            is_stub=reading.is_stub,
            instructions=reading.instructions,
            asserts=self._assert_symbol is not None and self._calls_assert(symbol),
        )

    def _calls_assert(self, symbol: str) -> bool:
        records = _records(self._content(f".nv.info.{symbol}"))
        called = (content for attribute, content in records if attribute == _CALLED_FROM_OUTSIDE)
        return any(self._assert_symbol in content.cast("I") for content in called if len(content) % 4 == 0)

    def _launch_bounds(self, symbol: str) -> int | None:
        record = _LAUNCH_BOUNDS.search(self._content(f".nv.info.{symbol}"))
        return math.prod(_THREE_DIMENSIONS.unpack(record[1])) if record else None

    def _attributes(self) -> dict[int, dict[int, int]]:
        """Return the stack and register attributes of each symbol, by its index in the symbol table."""
        found: dict[int, dict[int, int]] = {}
        for attribute, content in _records(self._content(".nv.info")):
            if attribute in (_FRAME_SIZE, _MIN_STACK_SIZE, _REGISTER_COUNT):
                symbol, value = _SYMBOL_AND_VALUE.unpack_from(content)
                found.setdefault(symbol, {})[attribute] = value
        return found


def _records(info: memoryview) -> Iterator[tuple[int, memoryview]]:
    """Yield the attribute and the content of each record that has a length."""
    position = 0
    while position + _RECORD.size <= len(info):
        form, attribute, length = _RECORD.unpack_from(info, position)
        position += _RECORD.size
        if form == _FORM_WITH_LENGTH:
            yield attribute, info[position : position + length]
            position += length
