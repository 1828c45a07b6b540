"""One host ELF file: its parts, what built it, and what it needs to load."""

import re
import struct
import zlib
from typing import IO, Any

from elftools.common.exceptions import ELFError
from elftools.construct.core import ConstructError
from elftools.elf.elffile import ELFFile

from buildmatrix.binary.amd.device_code import read_hip_sections
from buildmatrix.binary.facts import DEBUG_INFO, OF_ANY_KIND, UNREAD, Binary, Depth, UnreadableError, version_key
from buildmatrix.binary.loading import flushes_to_zero, has_executable_stack
from buildmatrix.binary.nvidia.device_code import read_device_code
from buildmatrix.binary.nvidia.fatbin import embedded, read_exactly
from buildmatrix.binary.nvidia.spans import OTHER, Span
from buildmatrix.binary.symbols import read_symbols

MAGIC = b"\x7fELF"
_ALLOCATED = 2  # SHF_ALLOC
_EXECUTABLE = 4  # SHF_EXECINSTR
_SMALLEST_SECTION_HEADER = 40  # that of a 32-bit file
_SYMBOL_KINDS = {"SHT_SYMTAB", "SHT_DYNSYM", "SHT_STRTAB", "SHT_HASH", "SHT_GNU_HASH", "SHT_RELA", "SHT_REL",
                 "SHT_RELR", "SHT_GNU_versym", "SHT_GNU_verneed", "SHT_GNU_verdef"}  # fmt: skip
# pyelftools lets many kinds of error out of a damaged file.
_DAMAGE = (ELFError, ConstructError, struct.error, zlib.error, ValueError, OverflowError, AssertionError, KeyError,
           IndexError, AttributeError, TypeError, ZeroDivisionError, RecursionError, OSError)  # fmt: skip
_MAX_VERSIONS = 10_000  # a damaged version table can lead round in a circle
_VERSIONS_WITHOUT_A_NUMBER = {"GLIBC_ABI_DT_RELR": "GLIBC_2.36"}
_FATBINS = (".nv_fatbin", "__nv_relfatbin")
_HIP_FATBIN = ".hip_fatbin"
# Device code for SYCL, for OpenMP, and for HIP before its link.
_UNREAD_SECTIONS = ("__CLANG_OFFLOAD_BUNDLE__", ".llvm.offloading", ".omp_offloading", ".gnu.offload_lto")
_UNREAD_KINDS = {"__hip": "HIP", "__sycl": "SYCL", "openmp": "OpenMP", "omp_": "OpenMP"}  # by a part of the name
# A file that calls one of these has device code, wherever that lies.
_REGISTERS_CODE_FOR = {"__hipRegisterFatBinary": "HIP", "__sycl_register_lib": "SYCL", "__tgt_register_lib": "OpenMP",
                       "GOMP_offload_register_ver": "OpenMP"}  # fmt: skip
_DATA_SECTIONS = (".rodata", ".data")
_MAX_COMMENT_BYTES = 1 << 16
_SYMBOL = struct.Struct("<4xBxH16x")  # of an Elf64_Sym: its info and its section
_GLOBAL_DEFINITIONS = (0x11, 0x12, 0x1A)  # the info of a global object, function and indirect function
_LOCAL_DEFINITIONS = (0x01, 0x02)
_UNDEFINED = 0  # SHN_UNDEF
_ABSOLUTE = 0xFFF1  # SHN_ABS, where a version script's own names go


def read_elf(file: IO[bytes], binary: Binary, depth: Depth) -> list[Span]:
    """Fill in `binary` from an ELF file, and return the spans of its sections and its device code."""
    try:
        elf = ELFFile(file)
        if elf["e_machine"] == "EM_CUDA":
            raise UnreadableError("it is a bare cubin. Give the library, object or fatbin that holds it")
        binary.processors = [str(elf["e_machine"])]
        count = elf.num_sections()
        table_end = elf["e_shoff"] + count * elf["e_shentsize"]
        if not count or elf["e_shentsize"] < _SMALLEST_SECTION_HEADER or table_end > binary.size:
            raise UnreadableError("it is cut short, or its section table is missing")
        sections = [s for s in elf.iter_sections() if s["sh_type"] not in ("SHT_NULL", "SHT_NOBITS")]
        if any(section["sh_offset"] + section["sh_size"] > binary.size for section in sections):
            raise UnreadableError("it is cut short: a section ends past the end of the file")
        for section in sections:
            _read_origins_and_needs(file, section, binary)
        assert binary.traits
        binary.traits.has_executable_stack = has_executable_stack(elf)
        binary.traits.flushes_to_zero = flushes_to_zero(file, sections)
        binary.symbols = read_symbols(file, elf, sections)
    except _DAMAGE as error:
        raise UnreadableError(f"its ELF structure is cut or corrupt ({error})") from None

    linked, relocatable, for_amd = (
        [(s["sh_offset"], s["sh_offset"] + s["sh_size"]) for s in sections if s.name == name]
        for name in (*_FATBINS, _HIP_FATBIN)
    )
    # An object has only the relocatable code. A linked file keeps that too, beside what was made of it.
    device, relocatable = (linked, relocatable) if linked else (relocatable, [])
    is_linked = elf["e_type"] != "ET_REL"  # an object is of no use without its symbols
    spans = [_span_of(section, is_linked) for section in sections if section.name not in (*_FATBINS, _HIP_FATBIN)]
    if not device:
        # A program that uses the driver's API carries its fatbins as plain data.
        arrays = [s for s in sections if s.name.startswith(_DATA_SECTIONS)]
        device = [span for s in arrays for span in embedded(file, s["sh_offset"], s["sh_offset"] + s["sh_size"])]
        for start, end in device:
            spans = [piece for span in spans for piece in _around(span, start, end)]
    spans += read_device_code(file, device, relocatable, binary, depth)
    spans += read_hip_sections(file, for_amd, binary, depth)
    imports = {*binary.symbols.imports, *binary.symbols.versioned_imports}
    kinds = {kind for name, kind in _REGISTERS_CODE_FOR.items() if name in imports} - ({"HIP"} if for_amd else set())
    names = [section.name for section in sections if _part_of(section) == UNREAD]
    kinds |= {kind for mark, kind in _UNREAD_KINDS.items() if any(mark in name for name in names)}
    if not names and any(span.part == UNREAD for span in spans):
        kinds.add("HIP")
    binary.unread = sorted(kinds or ({OF_ANY_KIND} if names else ()))
    return spans


def _around(span: Span, start: int, end: int) -> list[Span]:
    """Return what is left of a span when a range that may lie inside it is taken out."""
    span_end = span.offset + span.size
    if not span.offset <= start < end <= span_end:
        return [span]
    return [span._replace(size=start - span.offset), span._replace(offset=end, size=span_end - end)]


def _span_of(section: Any, is_linked: bool) -> Span:
    part = _part_of(section)
    is_strippable = part == DEBUG_INFO or (is_linked and section.name in (".symtab", ".strtab"))
    return Span(section["sh_offset"], section["sh_size"], part, is_strippable=is_strippable)


def _part_of(section: Any) -> str:
    if section.name.removeprefix(".rela").startswith((".debug", ".zdebug", ".gdb_index")):
        return DEBUG_INFO
    if section.name.startswith(_UNREAD_SECTIONS) and "host-" not in section.name:
        return UNREAD
    if section["sh_type"] in _SYMBOL_KINDS:
        return "symbols and relocations"
    if section["sh_flags"] & _EXECUTABLE:
        return "host code"
    return "data" if section["sh_flags"] & _ALLOCATED else OTHER


def _is_export(info: int, section: int) -> bool:
    return info in _GLOBAL_DEFINITIONS and section not in (_UNDEFINED, _ABSOLUTE)


def _read_origins_and_needs(file: IO[bytes], section: Any, binary: Binary) -> None:
    """Note what a section tells of the compilers, the C++ library, and what is needed to load."""
    if section.name == ".comment":
        text = read_exactly(file, section["sh_offset"], min(section["sh_size"], _MAX_COMMENT_BYTES)).decode("latin-1")
        gcc = re.findall(r"GCC: \([^\0]*\) (\d+(?:\.\d+)*)", text)
        clang = re.findall(r"clang version (\d+(?:\.\d+)*)", text)
        binary.compilers = sorted({*(f"gcc {v}" for v in gcc), *(f"clang {v}" for v in clang)})
    elif section.name in (".dynstr", ".strtab"):
        names = read_exactly(file, section["sh_offset"], section["sh_size"])
        markers = {"libc++": (b"St3__1",), "libstdc++": (b"St7__cxx11", b"GLIBCXX_")}
        found = {stdlib for stdlib, marks in markers.items() if any(mark in names for mark in marks)}
        binary.stdlibs = sorted({*binary.stdlibs, *found})
    elif section["sh_type"] == "SHT_DYNSYM" and section["sh_entsize"] == _SYMBOL.size:
        table = read_exactly(file, section["sh_offset"], section["sh_size"])
        binary.exports = sum(1 for info, place in _SYMBOL.iter_unpack(table) if _is_export(info, place))
    elif section["sh_type"] == "SHT_SYMTAB" and section["sh_entsize"] == _SYMBOL.size and binary.traits:
        table = read_exactly(file, section["sh_offset"], section["sh_size"])
        binary.traits.private_symbols = sum(1 for info, _ in _SYMBOL.iter_unpack(table) if info in _LOCAL_DEFINITIONS)
    elif section["sh_type"] == "SHT_DYNAMIC":
        paths = [tag.runpath for tag in section.iter_tags("DT_RUNPATH")]
        binary.needs.are_paths_inherited = not paths
        paths = paths or [tag.rpath for tag in section.iter_tags("DT_RPATH")]
        binary.needs.search_paths = [folder for path in paths for folder in path.split(":") if folder]
        binary.needs.libraries = sorted({tag.needed for tag in section.iter_tags("DT_NEEDED")})
    elif section["sh_type"] == "SHT_GNU_verneed":
        remaining = _MAX_VERSIONS
        for _, versions in section.iter_versions():
            for version in versions:
                remaining -= 1
                if remaining < 0:
                    raise ValueError("its version table does not end")
                name = _VERSIONS_WITHOUT_A_NUMBER.get(version.name, version.name)
                if match := re.fullmatch(r"(GLIBC|GLIBCXX|CXXABI)_(\d+(?:\.\d+)*)", name):
                    known = binary.needs.versions.get(match[1], "0")
                    binary.needs.versions[match[1]] = max(known, match[2], key=version_key)
