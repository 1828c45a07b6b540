"""The kernels of one PTX module."""

import re

from buildmatrix.binary.digests import digest
from buildmatrix.binary.facts import Depth, Instructions, Kernel, Module
from buildmatrix.binary.names import may_be_unstable, stable_name
from buildmatrix.binary.nvidia.cubin import is_unnamed, stable_data

# A module may be hundreds of megabytes. So each pattern that is run over all of it starts with plain text, which `re`
# finds many times faster than a choice or a look behind.
_COMMENT = re.compile(r"//.*")
_LINE_INFO = re.compile(r"\.(?:loc|file)\b(?<![^\s]\.loc)(?<![^\s]\.file).*\n?")
_VERSION = re.compile(r"^[ \t]*\.version\b.*", re.MULTILINE)
_DEBUG_LABEL = re.compile(r"\$L__(?:tmp|func_begin|func_end)\d+:")
_DEBUG_SECTION = re.compile(r"\.section\s+\.debug")
_DEBUG_TARGET = re.compile(r"\.target[^\n]*\bdebug\b")
_HEADER_CHARACTERS = 4096
# These count the functions that come before, so one new kernel would renumber all the others.
_NUMBERED = {
    start: re.compile(re.escape(start) + number)
    for start, number in {"$L__BB": r"\d+", "__local_depot": r"\d+", "prototype_": r"\d+", "$str": r"\$\d+",
                          "__unnamed_": r"\d+"}.items()
}  # fmt: skip
_NAMES_OF_CONSTANTS = ("$str", "__unnamed_")
_SYMBOL = re.compile(r"_(?<!\w_)(?:Z|_nv_static_)\w+")
_ENTRY = re.compile(r"\.entry\s+([\w$]+)")
_BEFORE_ENTRY = re.compile(r"[ \t]*(?:\.\w+\s+)?")
_VARIABLE = re.compile(r"^(?:\.\w+ )?\.(?:global|const|shared) [^=;\n]*?([\w$]+)(?:\[\d*\])?(?: = ([^;]*))?;", re.M)
_BODY_OR_END = re.compile(r"[{;]")
_LONGEST_STUB = 1 << 16  # in characters, many of which are its own name
_LONG_KERNEL = 1 << 14
_SHOWS_LINE_INFO_WITHIN = 1 << 18
_FIRST_LINE = re.compile(rb"(?:\.\w+ )?\.entry ([\w$]+)")
_TOUCHES_MEMORY = re.compile(rb"\.(?:global|shared)\.(?:(?<=(?:ld|st)\.global\.)|(?<=(?:ld|st)\.shared\.))")
_STATEMENT = re.compile(r"[;{}:] ?(?:@\S+ )?([a-z][\w.:]*)")
_IDLE_STATEMENT = re.compile(
    r"(mov|cvta?|add|sub|mul|mad|sh[lr]|and|x?or|not|se[lt]p|bra|ret|exit|trap|brkpt|call|bar|griddepcontrol)\b"
    r"|(ld|st)\.(param|local)\b"
)
_CALL_OR_CLOCK = re.compile(r"\bcall\S* (?!(?:\([^)]*\), ?)?(?:vprintf|__assertfail)\b)|%clock|%globaltimer")
_TENSOR_CORE = re.compile(r"mma(?:\.sync|\.sp|_async|\.cta_group|\.ws)")
_ASYNC_COPY = re.compile(r"cp\.async\.(?:c[ag]|bulk)\.")
_FP64 = re.compile(r"\.f64 (?:(?<=add\.f64 )|(?<=sub\.f64 )|(?<=mul\.f64 )|(?<=\.rn\.f64 ))")
_FP32 = re.compile(r"\.f32 (?:(?<=add\.f32 )|(?<=sub\.f32 )|(?<=mul\.f32 )|(?<=fma\.rn\.f32 ))")
_FLUSHING = re.compile(r"\.ftz\.f32 (?:(?<=(?:add|sub|mul)\.ftz\.f32 )|(?<=fma\.rn\.ftz\.f32 ))")
_APPROXIMATE = re.compile(r"\.approx\.(?:(?<=(?:sin|cos)\.approx\.)|(?<=[^r]sqrt\.approx\.))")
_BYTE_MASK = 0xFF
_CUDA_MAJOR_OF_ISA = {7: 11, 8: 12, 9: 13}
# The minor numbers agree, but for these: there was no CUDA 12.7.
_CUDA_MINOR_OF_ISA = {(8, 7): 8, (8, 8): 9}


def read_ptx(data: bytes, depth: Depth = Depth.IDENTITIES) -> Module:
    """Return what an unpacked PTX module holds."""
    unread: dict[str, Kernel] = {}
    if depth is Depth.KERNELS and b".loc\t" not in data[:_SHOWS_LINE_INFO_WITHIN]:
        data, unread = _without_long_kernels(data)
    text = data.rstrip(b"\0").decode("latin-1")
    debug_ranges = [line.span() for line in _LINE_INFO.finditer(text)] if ".file" in text else []
    if section := _DEBUG_SECTION.search(text):
        debug_ranges.append((section.start(), len(text)))
        text = text[: section.start()]
    # Comments, line information and the version say nothing about what runs.
    text = _DEBUG_LABEL.sub("", _COMMENT.sub("", _LINE_INFO.sub("", text) if debug_ranges else text))
    bodies = {}
    outside = []  # the text between the kernels
    position = 0
    for entry in _ENTRY.finditer(text):
        start = text.rfind("\n", 0, entry.start()) + 1
        if start < position or not _BEFORE_ENTRY.fullmatch(text, start, entry.start()):
            continue
        end, has_body = _end_of_function(text, entry.end())
        outside.append(text[position:start])
        if has_body:
            bodies[entry[1]] = text[entry.end() : end]
        position = end
    module = _VERSION.sub("", "".join([*outside, text[position:]]))
    variables = sorted(
        _stable_variable(name, value) for name, value in _VARIABLE.findall(module) if value and "__cudart_" not in name
    )
    shared_data = digest([_stable_text(_VARIABLE.sub("", module)).encode(), *variables])
    kernels = unread | {name: _kernel(_stable_body(name, body, module), shared_data) for name, body in bodies.items()}
    return Module(kernels, debug_ranges, bool(_DEBUG_TARGET.search(module, 0, _HEADER_CHARACTERS)))


def _without_long_kernels(data: bytes) -> tuple[bytes, dict[str, Kernel]]:
    """Take out the long kernels that are plainly no stubs, and return those by their sizes alone."""
    kept, kernels = [], {}
    position = 0
    start = data.find(b".entry ")
    while start >= 0:
        following = data.find(b".entry ", start + 1)
        end = data.rfind(b"}", start, following if following >= 0 else len(data)) + 1
        if end - start >= _LONG_KERNEL and _TOUCHES_MEMORY.search(data, start, end):
            line = data.rfind(b"\n", 0, start) + 1
            entry = _FIRST_LINE.match(data, line)
            if entry and data.find(b".func ", start, end) < 0:  # else that brace may end another function
                kept.append(data[position:line])
                kernels[entry[1].decode()] = Kernel(f"unread {end - start}", "", end - start, is_stub=False)
                position = end
        start = following
    return b"".join([*kept, data[position:]]), kernels


def _kernel(body: str, shared_data: str) -> Kernel:
    content = body.encode()
    flushing = len(_FLUSHING.findall(body))
    counts = Instructions(
        fp64=len(_FP64.findall(body)),
        tensor_core=len(_TENSOR_CORE.findall(body)),
        async_copy=len(_ASYNC_COPY.findall(body)),
        fp32=len(_FP32.findall(body)) + flushing,
        flushing=flushing,
        approximate=len(_APPROXIMATE.findall(body)),
    )
    kernel = Kernel(digest([content]), shared_data, len(content), is_stub=_is_stub(body), instructions=counts)
    return kernel._replace(asserts="__assertfail" in body)


def _is_stub(body: str) -> bool:
    """Return whether a kernel does nothing but return, print or trap."""
    if len(body) > _LONGEST_STUB:
        return False
    statements = (statement[1] for statement in _STATEMENT.finditer(body))
    return all(map(_IDLE_STATEMENT.match, statements)) and not _CALL_OR_CLOCK.search(body)


def _end_of_function(text: str, start: int) -> tuple[int, bool]:
    """Return where the function that begins at `start` ends, and whether it has a body."""
    for token in _BODY_OR_END.finditer(text, start):
        if token[0] == "{":
            return _end_of_block(text, token.end()), True
        if ".pragma" not in text[start : token.end()]:
            return token.end(), False
    return len(text), True


def _end_of_block(text: str, position: int) -> int:
    """Return the position after the brace that closes the block which is open at this one."""
    # Mostly it is the last before the next kernel, and then there is no need to step through thousands of others.
    following = text.find(".entry", position)
    last = text.rfind("}", position, following if following >= 0 else len(text))
    if last >= 0 and _closes_the_block(text[position:last]):
        return last + 1
    depth = 1
    while depth and (closing := text.find("}", position)) >= 0:
        depth += text.count("{", position, closing) - 1
        position = closing + 1
    return len(text) if depth else position


def _closes_the_block(inside: str) -> bool:
    has_more_than_a_body = ".func" in inside or "=" in inside  # another function, or a variable with its value
    return not has_more_than_a_body and inside.count("{") == inside.count("}")


def _stable_body(name: str, body: str, module: str) -> str:
    """Return a kernel's stable text. Whatever it names is declared in the module or among its own shared variables."""
    last_variable = body.rfind(".shared .align")
    declared = name + module + (body[: body.find(";", last_variable)] if last_variable >= 0 else "")
    return _stable_text(body, declared)


def _stable_text(text: str, declared: str | None = None) -> str:
    """Return text without what differs between builds of the same code. `declared` holds every symbol that it uses."""
    declared = text if declared is None else declared
    for start, numbered in _NUMBERED.items():
        if start in declared or start not in _NAMES_OF_CONSTANTS:
            text = numbered.sub(start, text)
    if may_be_unstable(declared):
        text = _SYMBOL.sub(lambda symbol: stable_name(symbol[0]), text)
    return _with_single_spaces(text)


def _with_single_spaces(text: str) -> str:
    """Return `" ".join(text.split())`, without making millions of words of a long text."""
    if len(text) < _LONGEST_STUB or not text.isascii():
        return " ".join(text.split())
    import numpy  # a command that reads only headers does not wait for it

    characters = numpy.maximum(numpy.frombuffer(f" {text}".encode(), "u1"), ord(" "))
    is_space = characters == ord(" ")
    kept: str = characters[1:][~(is_space[1:] & is_space[:-1])].tobytes().decode()
    return kept.rstrip()


def _stable_variable(name: str, value: str) -> bytes:
    if is_unnamed(name):
        return stable_data(name, bytes(int(number) & _BYTE_MASK for number in re.findall(r"\d{1,3}", value)))
    return _stable_text(f"{name} {value}").encode()


def toolkit_of_isa(isa: tuple[int, int]) -> str | None:
    """Return the CUDA release that first wrote this PTX version. A driver must be as new to compile it."""
    major, minor = isa
    if major not in _CUDA_MAJOR_OF_ISA:
        return None
    return f"{_CUDA_MAJOR_OF_ISA[major]}.{_CUDA_MINOR_OF_ISA.get(isa, minor)}"
