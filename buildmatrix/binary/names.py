"""C++ symbol names: made the same between builds, and made readable."""

import re
from functools import lru_cache

import pycxxfilt

# nvcc puts a hash of the source's path in anonymous namespaces; CUB and Thrust put the architecture list in theirs.
_UNSTABLE = re.compile(r"(\d{1,3})(_GLOBAL__N__[0-9a-f]{8}_|_INTERNAL_[0-9a-f]{8}_|(?:CUB|THRUST|_V)_\d{6}_)")
_MANGLED_PREFIX = "_Z"
_RDC_STATIC = re.compile(r"__nv_static_(\d+)_")


@lru_cache(maxsize=1 << 16)
def stable_name(symbol: str) -> str:
    if static := _RDC_STATIC.match(symbol):
        symbol = symbol[static.end() + int(static[1]) :].removeprefix("_")
    pieces, position = [], 0
    while match := _UNSTABLE.search(symbol, position):
        digits, marker = match.groups()
        # The name before may end in a digit, so take the shortest length that can hold the marker.
        lengths = (digits[-count:] for count in range(1, len(digits) + 1))
        length = next((text for text in lengths if int(text) > len(marker) + 3 * (marker[1] in "GI")), digits)
        if "GLOBAL" in marker:
            replacement = "_GLOBAL__N_1"
        else:
            replacement = "_INTERNAL" if "INTERNAL" in marker else marker.rstrip("_")
        pieces += [symbol[position : match.start(2) - len(length)], f"{len(replacement)}{replacement}"]
        position = match.start(2) + max(int(length), len(marker))
    return "".join([*pieces, symbol[position:]])


def demangle(symbol: str) -> str:
    """Return a C++ symbol as the source would spell it, and any other name as it is."""
    # Without its prefix, a C function that is called "f" would be read as the type float.
    if not symbol.startswith(_MANGLED_PREFIX):
        return symbol
    try:
        return pycxxfilt.itanium_demangle(symbol) or symbol
    except ValueError:
        return symbol


def brief(name: str, width: int = 90) -> str:
    """Fits a table cell: long template arguments are folded, innermost first."""
    name = demangle(name).removeprefix("void ").replace("(anonymous namespace)::", "")
    name = re.sub(r"\[abi:\w+\]", "", name)
    while len(name) > width:
        folded = re.sub(r"<[^<>]*>", "\0", name)
        if folded == name:
            name = re.sub(r"<[^>]*$", "\0", name) if "operator<" not in name else name  # cut off by the profiler
            break
        name = folded
    name = name.replace("\0", "<…>")
    return name if len(name) <= width else name[: width - 1] + "…"
