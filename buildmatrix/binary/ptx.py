"""The kernels of one PTX module."""

import re

from buildmatrix.binary.cubin import is_unnamed, stable_data
from buildmatrix.binary.digests import digest
from buildmatrix.binary.facts import Kernel
from buildmatrix.binary.names import stable_name

# Comments, line information and the version say nothing about what runs.
_NOISE = re.compile(r"//.*|^[ \t]*\.(?:loc|file|version)\b.*|^\$L__(?:tmp|func_begin|func_end)\d+:", re.MULTILINE)
_DEBUG_SECTION = re.compile(r"^[ \t]*\.section\s+\.debug", re.MULTILINE)
# These count the functions that come before, so one new kernel would renumber all the others.
_NUMBERED = re.compile(r"(?<=\$L__BB)\d+|(?<=__local_depot)\d+|(?<=prototype_)\d+|(?<=\$str)\$\d+|(?<=__unnamed_)\d+")
_SYMBOL = re.compile(r"\b(?:_Z|__nv_static_)\w+")
_KERNEL_START = re.compile(r"^[ \t]*(?:\.\w+\s+)?\.entry\s+([\w$]+)", re.MULTILINE)
_VARIABLE = re.compile(r"^(?:\.\w+ )?\.(?:global|const|shared) [^=;\n]*?([\w$]+)(?:\[\d*\])?(?: = ([^;]*))?;", re.M)
_BRACE_OR_END = re.compile(r"[{};]")
_BYTE_MASK = 0xFF
_CUDA_MAJOR_OF_ISA = {7: 11, 8: 12, 9: 13}
# The minor numbers agree, but for these: there was no CUDA 12.7.
_CUDA_MINOR_OF_ISA = {(8, 7): 8, (8, 8): 9}


def ptx_kernels(data: bytes) -> dict[str, Kernel]:
    """Return the kernels of an unpacked PTX module, by symbol."""
    text = data.rstrip(b"\0").decode("latin-1")
    text = _NOISE.sub("", _DEBUG_SECTION.split(text, maxsplit=1)[0])
    bodies = {}
    outside = []  # the text between the kernels
    position = 0
    while start := _KERNEL_START.search(text, position):
        end, has_body = _end_of_function(text, start.end())
        outside.append(text[position : start.start()])
        if has_body:
            bodies[start[1]] = text[start.end() : end]
        position = end
    module = "".join([*outside, text[position:]])
    variables = sorted(
        _stable_variable(name, value) for name, value in _VARIABLE.findall(module) if value and "__cudart_" not in name
    )
    shared_data = digest([_stable_text(_VARIABLE.sub("", module)), *variables])
    stable = {name: _stable_text(body) for name, body in bodies.items()}
    return {name: Kernel(code=digest([body]), data=shared_data, size=len(body)) for name, body in stable.items()}


def _end_of_function(text: str, start: int) -> tuple[int, bool]:
    """Return where the function that begins at `start` ends, and whether it has a body."""
    depth = 0
    for token in _BRACE_OR_END.finditer(text, start):
        if token[0] == "{":
            depth += 1
        elif token[0] == "}":
            depth -= 1
            if depth == 0:
                return token.end(), True
        elif depth == 0 and ".pragma" not in text[start : token.end()]:
            return token.end(), False
    return len(text), True


def _stable_text(text: str) -> bytes:
    renamed = _SYMBOL.sub(lambda symbol: stable_name(symbol[0]), _NUMBERED.sub("", text))
    return " ".join(renamed.split()).encode()


def _stable_variable(name: str, value: str) -> bytes:
    if is_unnamed(name):
        return stable_data(name, bytes(int(number) & _BYTE_MASK for number in re.findall(r"\d{1,3}", value)))
    return _stable_text(f"{name} {value}")


def toolkit_of_isa(isa: tuple[int, int]) -> str | None:
    """Return the CUDA release that first wrote this PTX version. A driver must be as new to compile it."""
    major, minor = isa
    if major not in _CUDA_MAJOR_OF_ISA:
        return None
    return f"{_CUDA_MAJOR_OF_ISA[major]}.{_CUDA_MINOR_OF_ISA.get(isa, minor)}"
