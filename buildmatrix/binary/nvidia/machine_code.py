"""Tells the kinds of a kernel's machine instructions from their opcodes.

Since Volta an instruction is 16 bytes, and its lowest 9 bits say what it does. Reading those here, and not through
nvdisasm, is quick enough for every kernel, so a run's records can be compared without its files. The tests hold the
counts to nvdisasm's.
"""

from enum import IntEnum
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from buildmatrix.binary.facts import Instructions

if TYPE_CHECKING:
    import numpy
    from numpy.typing import NDArray

_KNOWN_CAPABILITIES = range(70, 130)
_FIRST_WITH_TURINGS_HMMA = 75
_INSTRUCTION_BYTES = 16
_OPCODES = 1 << 9
# The upper 7 bits of an instruction's fifth 16-bit word hold the width of a load or a store, or say which special
# register is read. With the opcode they make a key of 16 bits.
_DETAIL_WORD = 4
_DETAILS = 1 << 7
_WIDTH_OF_128_BITS = 6
_ZERO_REGISTER = _DETAILS - 1
_EMPTY_KERNEL_BEFORE_VOLTA = 64  # bytes: the stack pointer is set, and it exits


class _Kind(IntEnum):
    ARITHMETIC = 0
    FP64 = 1
    TENSOR_CORE = 2
    ASYNC_COPY = 3
    VECTOR_LOAD = 4
    VECTOR_STORE = 5
    LOCAL_MEMORY = 6
    OTHER_WORK = 7  # what shows outside the kernel: memory, textures, or the passing of time
    CALL = 8
    TRAP = 9
    EXIT = 10
    OWN_CALL = 11  # of a function in the kernel's own section, or through a pointer
    PADDING = 12
    FP32 = 13
    APPROXIMATE = 14


_MEMORY_OPCODES = range(0x160, _OPCODES)
_OPCODES_OF_KINDS = {
    # LDC, MEMBAR, ERRBAR, LDCU, R2UR and S2UR lie among the memory instructions, and do no work.
    _Kind.ARITHMETIC: (0x182, 0x192, 0x1AB, 0x1AC, 0x1C2, 0x1C3),
    _Kind.FP64: (0x28, 0x29, 0x2A, 0x2B),  # DMUL, DADD, DSETP, DFMA
    # IMMA, HMMA, BMMA, DMMA, QMMA, OMMA, UTC*MMA, HGMMA, IGMMA, BGMMA, QGMMA
    _Kind.TENSOR_CORE: (0x37, 0x3C, 0x3D, 0x3F, 0x7A, 0x7F, 0x1EA, 0x1F0, 0x1F1, 0x1F2, 0x1F3),
    _Kind.ASYNC_COPY: (0x1AE, 0x1B4, 0x1B5, 0x1B6, 0x1BA, 0x1BB),  # LDGSTS, UTMALDG to UTMAREDG, UBLKCP, UBLKRED
    _Kind.VECTOR_LOAD: (0x17E,),  # of 256 bits
    _Kind.VECTOR_STORE: (0x17F,),
    _Kind.LOCAL_MEMORY: (0x183, 0x187),  # LDL, STL
    _Kind.OTHER_WORK: (0x15D,),  # NANOSLEEP
    _Kind.CALL: (0x143,),
    _Kind.OWN_CALL: (0x144,),
    _Kind.TRAP: (0x15C,),
    _Kind.EXIT: (0x14D,),
    _Kind.PADDING: (0x118,),  # NOP
    _Kind.FP32: (0x20, 0x21, 0x23),  # FMUL, FADD, FFMA
}
_MUFU = 0x108
_APPROXIMATIONS = (0, 1, 8)  # of its functions, those that exact code does without: COS, SIN and SQRT
_FLUSH_WORD = 5  # whose lowest bit is .FTZ
_VOLTAS_HMMA = 0x36
_READS_OF_THE_CLOCK = (0x05, 0xCB)  # CS2R and CS2UR, unless they read zero
_WIDE_KINDS = {0x180: _Kind.VECTOR_LOAD, 0x181: _Kind.VECTOR_LOAD, 0x185: _Kind.VECTOR_STORE, 0x186: _Kind.VECTOR_STORE}


class InstructionFacts(NamedTuple):
    """What a kernel's instructions show. None: they are of a generation that is not read."""

    is_stub: bool | None
    instructions: Instructions | None


def read_instructions(text: memoryview, capability: int, calls_only_print: bool) -> InstructionFacts:
    """Return what a kernel's code shows. `calls_only_print`: its file calls printf or assert, and nothing else."""
    if capability not in _KNOWN_CAPABILITIES or len(text) % _INSTRUCTION_BYTES:
        is_older = capability < _KNOWN_CAPABILITIES.start
        return InstructionFacts(len(text) <= _EMPTY_KERNEL_BEFORE_VOLTA if is_older else None, None)
    import numpy  # a command that reads only headers does not wait for it

    words, step = numpy.frombuffer(text, "<u2"), _INSTRUCTION_BYTES // 2
    keys = (words[::step] & (_OPCODES - 1)) | (words[_DETAIL_WORD::step] & ((_DETAILS - 1) * _OPCODES))
    kinds = _table(capability < _FIRST_WITH_TURINGS_HMMA).take(keys)
    counts = numpy.bincount(kinds, minlength=len(_Kind)).tolist()
    work = counts[_Kind.TENSOR_CORE : _Kind.VECTOR_STORE + 1] + counts[_Kind.OTHER_WORK : _Kind.OTHER_WORK + 1]
    always_traps = counts[_Kind.TRAP] and not counts[_Kind.EXIT]
    may_call_work = counts[_Kind.OWN_CALL] or (counts[_Kind.CALL] and not calls_only_print)
    is_stub = not any(work) and bool(always_traps or not may_call_work)
    flushing = int(numpy.count_nonzero(words[_FLUSH_WORD::step][kinds == _Kind.FP32] & 1))
    more = [len(kinds) - counts[_Kind.PADDING], counts[_Kind.FP32], flushing, counts[_Kind.APPROXIMATE]]
    return InstructionFacts(is_stub, Instructions(*counts[_Kind.FP64 : _Kind.LOCAL_MEMORY + 1], *more))


@cache
def _table(is_volta: bool) -> "NDArray[numpy.uint8]":
    """Return the kind of each instruction, by its key."""
    import numpy

    table = numpy.zeros((_OPCODES, _DETAILS), numpy.uint8)
    table[_MEMORY_OPCODES] = _Kind.OTHER_WORK
    for kind, opcodes in _OPCODES_OF_KINDS.items():
        table[list(opcodes)] = kind
    table[list(_READS_OF_THE_CLOCK), :_ZERO_REGISTER] = _Kind.OTHER_WORK
    is_wide = (numpy.arange(_DETAILS) & 0b111) >= _WIDTH_OF_128_BITS
    for opcode, kind in _WIDE_KINDS.items():
        table[opcode, is_wide] = kind
    table[_MUFU, numpy.isin(numpy.arange(_DETAILS) >> 1 & 0xF, _APPROXIMATIONS)] = _Kind.APPROXIMATE
    if is_volta:
        table[_VOLTAS_HMMA] = _Kind.TENSOR_CORE
    return table.T.ravel()
