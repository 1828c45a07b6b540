"""The kernels of one PTX module."""

import re

from buildmatrix.binary.cubin import digest, stable_data
from buildmatrix.binary.facts import Kernel
from buildmatrix.binary.names import stable_name

# Comments, line information and the version say nothing about what runs.
_NOISE = re.compile(r"//.*|^[ \t]*\.(?:loc|file|version)\b.*|^\$L__(?:tmp|func_begin|func_end)\d+:", re.MULTILINE)
_DEBUG_SECTION = re.compile(r"^[ \t]*\.section\s+\.debug", re.MULTILINE)
# These count the functions that come before, so one new kernel would renumber all the others.
_NUMBERED = re.compile(r"(?<=\$L__BB)\d+|(?<=__local_depot)\d+|(?<=prototype_)\d+|(?<=\$str)\$\d+|(?<=__unnamed_)\d+")
_SYMBOL = re.compile(r"\b(?:_Z|__nv_static_)\w+")
_ENTRY = re.compile(r"^[ \t]*(?:\.\w+\s+)?\.entry\s+([\w$]+)", re.MULTILINE)
_VARIABLE = re.compile(r"^(?:\.\w+ )?\.(?:global|const|shared) [^=;\n]*?([\w$]+)(?:\[\d*\])?(?: = ([^;]*))?;", re.M)
_BRACE_OR_END = re.compile(r"[{};]")


def ptx_kernels(data: bytes) -> dict[str, Kernel]:
    text = data.rstrip(b"\0").decode("latin-1")
    text = _NOISE.sub("", _DEBUG_SECTION.split(text, maxsplit=1)[0])
    bodies, outside, position = {}, [], 0
    while entry := _ENTRY.search(text, position):
        end, has_body = _end_of_function(text, entry.end())
        outside.append(text[position : entry.start()])
        if has_body:
            bodies[entry[1]] = text[entry.end() : end]
        position = end
    module = "".join([*outside, text[position:]])
    variables = sorted(
        _stable_variable(name, value) for name, value in _VARIABLE.findall(module) if value and "__cudart_" not in name
    )
    shared_data = digest([_stable_text(_VARIABLE.sub("", module)), *variables])
    stable = {name: _stable_text(body) for name, body in bodies.items()}
    return {name: Kernel(digest([body]), shared_data, len(body)) for name, body in stable.items()}


def _end_of_function(text: str, start: int) -> tuple[int, bool]:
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
    if "$str" in name or "__unnamed_" in name:
        return stable_data(name, bytes(int(number) & 255 for number in re.findall(r"\d{1,3}", value)))
    return _stable_text(f"{name} {value}")


def toolkit_of_isa(isa: tuple[int, int]) -> str | None:
    """The CUDA release that first wrote this PTX version: a driver must be as new to compile it."""
    major, minor = isa
    if major == 8:
        return f"12.{ {7: 8, 8: 9}.get(minor, minor) }"
    return {7: f"11.{minor}", 9: f"13.{minor}"}.get(major)
