"""What a host ELF file does to the process that loads it."""

import re
import struct
from collections.abc import Iterator
from typing import IO, Any

from buildmatrix.binary.nvidia.fatbin import read_exactly

_EXECUTABLE = 1  # PF_X
_ADDRESS = struct.Struct("<Q")
_RELOCATION = struct.Struct("<QQq")  # Elf64_Rela: the place, the symbol and the kind, and the addend
_CONSTRUCTOR_BYTES = 32
# The constructor that -ffast-math adds to a link. It sets the processor's flags for subnormal numbers, and returns.
_SETS_FLUSH_TO_ZERO = re.compile(
    rb"(\xf3\x0f\x1e\xfa)?\x0f\xae\x5c\x24.\x81\x4c\x24.\x40\x80\0\0\x0f\xae\x54\x24.\xc3"  # x86-64
    rb"|(....)?\0\x20\xa0[\x52\xd2]\0\x44\x1b\xd5",  # AArch64
    re.DOTALL,
)


def has_executable_stack(elf: Any) -> bool:
    """Return whether a library or a program asks for an executable stack. On x86-64, saying nothing is asking."""
    if elf["e_type"] not in ("ET_DYN", "ET_EXEC"):
        return False
    flags = [segment["p_flags"] for segment in elf.iter_segments("PT_GNU_STACK")]
    return bool(flags[0] & _EXECUTABLE) if flags else bool(elf["e_machine"] == "EM_X86_64")


def flushes_to_zero(file: IO[bytes], sections: list[Any]) -> bool:
    """Return whether loading a 64-bit file makes the whole process treat subnormal numbers as zero."""
    code = [section for section in sections if section.name.startswith(".text")]
    for address in _constructors(file, sections):
        for section in code:
            if 0 <= (inside := address - section["sh_addr"]) < section["sh_size"]:
                file.seek(section["sh_offset"] + inside)
                if _SETS_FLUSH_TO_ZERO.match(file.read(_CONSTRUCTOR_BYTES)):
                    return True
    return False


def _constructors(file: IO[bytes], sections: list[Any]) -> Iterator[int]:
    """Yield the address of each function that runs on loading. Linkers put it in the array, or in a relocation."""
    for array in (s for s in sections if s["sh_type"] == "SHT_INIT_ARRAY" and s["sh_addr"]):
        addresses = [address for (address,) in _rows(file, array, _ADDRESS)]
        yield from addresses
        places = range(array["sh_addr"], array["sh_addr"] + array["sh_size"])
        for table in (s for s in sections if s.name == ".rela.dyn" and not all(addresses)):
            yield from (addend for place, _, addend in _rows(file, table, _RELOCATION) if place in places)


def _rows(file: IO[bytes], section: Any, row: struct.Struct) -> Iterator[tuple[int, ...]]:
    size = section["sh_size"] // row.size * row.size
    return row.iter_unpack(read_exactly(file, section["sh_offset"], size))
