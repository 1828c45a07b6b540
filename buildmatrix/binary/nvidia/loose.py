"""Device code that lies in a file of its own: a cubin, or PTX."""

import re
import struct

from buildmatrix.binary.facts import DEBUG_INFO, Binary, Depth, TargetCode, add_kernel, device_part
from buildmatrix.binary.names import stable_name
from buildmatrix.binary.nvidia.cubin import read_cubin
from buildmatrix.binary.nvidia.device_code import note_origin
from buildmatrix.binary.nvidia.ptx import read_ptx
from buildmatrix.binary.nvidia.spans import Span
from buildmatrix.matrix.archs import target_named

START_BYTES = 4096  # of a file, which are enough to tell whether it is loose device code

_PTX_START = re.compile(rb"\A(?:\s|//[^\n]*\n)*\.version\s[^\n]*\s+\.target\s+sm_(\d+[af]?)\b")
_ELF_HEADER = struct.Struct("<4s4xB9xH28xI")  # the magic, the ABI's version, e_machine and e_flags
_EM_CUDA = 190
_ASSEMBLER_OPTION = re.compile(rb"\0-arch sm_(\d+[af]?) ")  # ptxas notes its command in the cubin
_FIRST_ABI_WITH_NUMBER_IN_SECOND_BYTE = 8
_ARCH_SPECIFIC_IN_OLDER_ABIS = 0x800


def is_loose(start: bytes) -> bool:
    """Return whether a file that starts with these bytes is a cubin or PTX."""
    return _is_cubin(start) or bool(_PTX_START.match(start))


def read_loose(content: bytes, binary: Binary, depth: Depth) -> list[Span]:
    """Fill in `binary` from a cubin or PTX, and return its spans."""
    ptx = _PTX_START.match(content)
    target = f"compute_{ptx[1].decode()}" if ptx else _target_of_cubin(content)
    binary.is_loose = True
    whole = Span(0, len(content), device_part(target), target)
    code = binary.targets[target] = TargetCode(bytes=len(content))
    if depth is Depth.HEADERS:
        return [whole]
    module = read_ptx(content) if ptx else read_cubin(content, target_named(target).number)
    note_origin(binary, module)
    found = module.kernels
    for symbol, kernel in found.items():
        add_kernel(code, stable_name(symbol), kernel)
    code.kernel_count = len(found)
    binary.kernels_by_targets = {target: sorted(code.kernels)} if found else {}
    debug = min(len(content), sum(end - start for start, end in module.debug_ranges))
    return [whole._replace(size=whole.size - debug), Span(whole.size - debug, debug, DEBUG_INFO, target)]


def _is_cubin(start: bytes) -> bool:
    if len(start) < _ELF_HEADER.size:
        return False
    magic, _, machine, _ = _ELF_HEADER.unpack_from(start)
    return bool(magic == b"\x7fELF" and machine == _EM_CUDA)


def _target_of_cubin(content: bytes) -> str:
    if option := _ASSEMBLER_OPTION.search(content):
        return f"sm_{option[1].decode()}"
    _, abi, _, flags = _ELF_HEADER.unpack_from(content)
    first_byte, second_byte, *_ = flags.to_bytes(4, "little")
    if abi >= _FIRST_ABI_WITH_NUMBER_IN_SECOND_BYTE:
        return f"sm_{second_byte}"
    return f"sm_{first_byte}a" if flags & _ARCH_SPECIFIC_IN_OLDER_ABIS else f"sm_{first_byte}"
