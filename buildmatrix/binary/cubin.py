"""The kernels of one cubin. Parsed with struct: torch's library holds thousands, and pyelftools takes minutes."""

import hashlib
import re
import struct
from collections.abc import Iterable
from typing import NamedTuple

from buildmatrix.binary.facts import Kernel, UnreadableError
from buildmatrix.binary.names import stable_name

_SECTION = struct.Struct("<II16xQQII16x")
_SYMBOL = struct.Struct("<IBBHQQ")
_OBJECT, _FUNCTION, _ENTRY = 1, 2, 0x10
_FRAME_SIZE, _MIN_STACK_SIZE, _REGISTER_COUNT = 0x11, 0x12, 0x2F
_SHARED_DATA = re.compile(r"\.nv\.(constant\d+|global\.init)")
_SOURCE_PATH = re.compile(rb"[^\0]*/([^/\0]+\.(?:cuh?|h|hpp|hxx|inl|cc|cpp)\0*)")


class Section(NamedTuple):
    name: int
    kind: int
    offset: int
    size: int
    link: int
    info: int


def digest(pieces: Iterable[bytes | memoryview]) -> str:
    state = hashlib.sha1(usedforsecurity=False)
    for piece in pieces:
        state.update(len(piece).to_bytes(8, "little"))
        state.update(piece)
    return state.hexdigest()[:16]


def stable_data(symbol: str, content: bytes) -> bytes:
    """An assertion holds its file's path and its function's name. Neither is a change of code."""
    if "$str" in symbol and (path := _SOURCE_PATH.fullmatch(content)):
        return path[1]
    if "__unnamed_" in symbol:
        return re.sub(rb"(_GLOBAL__N__|_INTERNAL_|(CUB|THRUST|_V)_\d{6}_)\w+", b"", content)
    return content


def cubin_kernels(data: bytes) -> dict[str, Kernel]:
    try:
        return _Cubin(data).kernels()
    except (struct.error, IndexError, KeyError, ValueError, OverflowError) as error:
        raise UnreadableError(f"its device code is corrupt: a cubin cannot be read ({error})") from None


class _Cubin:
    def __init__(self, data: bytes) -> None:
        if not data.startswith(b"\x7fELF\x02\x01"):
            raise ValueError("not a 64-bit ELF image")
        self._data, self._view = data, memoryview(data)
        table, count, names = struct.unpack_from("<Q12xHH", data, 40)
        first = Section(*_SECTION.unpack_from(data, table))
        count, names = count or first.size, first.link if names == 0xFFFF else names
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

    def kernels(self) -> dict[str, Kernel]:
        if ".symtab" not in self._named:
            return {}
        strings = self._sections[self._named[".symtab"].link]
        entries, shared_pieces, sections_with_objects = {}, [], set()
        for index, (name, info, other, home, value, size) in enumerate(_SYMBOL.iter_unpack(self._content(".symtab"))):
            if not home or info & 15 not in (_OBJECT, _FUNCTION):
                continue
            symbol = self._string(strings, name)
            if info & 15 == _FUNCTION and other & _ENTRY:
                entries[index] = symbol
            elif info & 15 == _FUNCTION and f".text.{symbol}" in self._named:
                shared_pieces.append(digest([self._content(f".text.{symbol}")]))
            elif home < len(self._names) and _SHARED_DATA.fullmatch(self._names[home]):
                sections_with_objects.add(self._names[home])
                if not symbol.startswith("__cudart_"):  # libdevice's tables come and go with the kernels using them
                    content = bytes(self._slice(self._sections[home].offset + value, size))
                    label = "" if "$str" in symbol or "__unnamed_" in symbol else stable_name(symbol)
                    shared_pieces.append(digest([label.encode(), stable_data(symbol, content)]))
        for name in self._named.keys() - sections_with_objects:
            # Address tables are all zeros until they are relocated.
            if _SHARED_DATA.fullmatch(name) and any(content_view := self._content(name)):
                shared_pieces.append(digest([content_view]))
        shared_data = digest(piece.encode() for piece in sorted(shared_pieces))
        attributes = self._attributes()
        return {symbol: self._kernel(symbol, shared_data, attributes.get(i, {})) for i, symbol in entries.items()}

    def _kernel(self, symbol: str, shared_data: str, attributes: dict[int, int]) -> Kernel:
        text, shared = self._named[f".text.{symbol}"], self._named.get(f".nv.shared.{symbol}")
        stack = attributes.get(_MIN_STACK_SIZE, 0xFFFFFFFF)
        return Kernel(
            code=digest([self._slice(text.offset, text.size), self._content(f".nv.constant2.{symbol}")]),
            data=shared_data,
            size=text.size,
            registers=attributes.get(_REGISTER_COUNT, text.info >> 24),
            stack=attributes.get(_FRAME_SIZE, 0) if stack == 0xFFFFFFFF else stack,  # unbounded when recursive
            shared=shared.size if shared else 0,
        )

    def _attributes(self) -> dict[int, dict[int, int]]:
        """Symbol index to attribute to value, from .nv.info's type-length-value records."""
        info, position = self._content(".nv.info"), 0
        found: dict[int, dict[int, int]] = {}
        while position + 4 <= len(info):
            form, attribute, length = struct.unpack_from("<BBH", info, position)
            position += 4
            if form == 4:
                if attribute in (_FRAME_SIZE, _MIN_STACK_SIZE, _REGISTER_COUNT):
                    symbol, value = struct.unpack_from("<II", info, position)
                    found.setdefault(symbol, {})[attribute] = value
                position += length
        return found
