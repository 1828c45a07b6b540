"""C++ symbol names: made the same between builds, and made readable."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import lru_cache

import pycxxfilt

from buildmatrix.binary.digests import digest

# nvcc puts a hash of the source's path in anonymous namespaces; CUB and Thrust put the architecture list in theirs.
_UNSTABLE = re.compile(r"(\d{1,3})(_GLOBAL__N__[0-9a-f]{8}_|_INTERNAL_[0-9a-f]{8}_|(?:CUB|THRUST|_V)_\d{6}_)")
_UNSTABLE_MARKS = ("_GLOBAL__N__", "_INTERNAL_", "CUB_", "THRUST_", "_V_", "__nv_static_")
_MANGLED_PREFIX = "_Z"
# With -rdc, a static kernel gets this prefix, and then as many characters as it says, which name its file.
_RDC_STATIC = re.compile(r"__nv_static_(\d+)_")
# After a hash comes the name of the source file, with its length and its extension.
_SHORTEST_FILE_NAME = 4
_FOLDED = "\0"  # stands for template arguments that are left out
_WORD = re.compile(r"-?\w+")
_MARK_DIGITS = 6


def may_be_unstable(text: str) -> bool:
    """Return whether `stable_name` could change any symbol in a text. This is far quicker than trying each."""
    return any(mark in text for mark in _UNSTABLE_MARKS)


@lru_cache(maxsize=1 << 16)
def stable_name(symbol: str) -> str:
    """Return a symbol without the parts that depend on the build's folder or its list of architectures."""
    if static := _RDC_STATIC.match(symbol):
        symbol = symbol[static.end() + int(static[1]) :].removeprefix("_")
    pieces = []
    position = 0
    while match := _UNSTABLE.search(symbol, position):
        # A mangled name is its length and then its text, so both are replaced.
        digits, marker = match.groups()
        if marker.startswith("_GLOBAL"):
            replacement = "_GLOBAL__N_1"
            length = _length_among(digits, len(marker) + _SHORTEST_FILE_NAME)
        elif marker.startswith("_INTERNAL"):
            replacement = "_INTERNAL"
            length = _length_among(digits, len(marker) + _SHORTEST_FILE_NAME)
        else:
            replacement = marker.rstrip("_")
            length = _length_among(digits, len(marker) + 1)
        name_start = match.start(2)
        pieces += [symbol[position : name_start - len(length)], f"{len(replacement)}{replacement}"]
        position = name_start + max(int(length), len(marker))
    return "".join([*pieces, symbol[position:]])


def _length_among(digits: str, least: int) -> str:
    """Return the fewest last digits that make a length of at least `least`. The name before may end in a digit."""
    for count in range(1, len(digits)):
        if int(digits[-count:]) >= least:
            return digits[-count:]
    return digits


def demangle(symbol: str) -> str:
    """Return a C++ symbol as the source would spell it, and any other name as it is."""
    # Without its prefix, a C function that is called "f" would be read as the type float.
    if not symbol.startswith(_MANGLED_PREFIX):
        return symbol
    try:
        return pycxxfilt.itanium_demangle(symbol) or symbol
    except ValueError:
        return symbol


@lru_cache(maxsize=1 << 16)
def function_of(symbol: str) -> str:
    """Return a kernel's function with its namespaces, and without template arguments or parameters."""
    name = demangle(symbol).removeprefix("void ").replace("(anonymous namespace)::", "")
    return name.partition("(")[0].partition("<")[0]


def brief(name: str, width: int = 90) -> str:
    """Return a readable name of at most `width` characters. Template arguments are folded, innermost first."""
    name = demangle(name).removeprefix("void ").replace("(anonymous namespace)::", "")
    name = re.sub(r"\[abi:\w+\]", "", name)
    while len(name) > width:
        folded = re.sub(r"<[^<>]*>", _FOLDED, name)
        if folded == name:
            if "operator<" not in name:
                name = re.sub(r"<[^>]*$", _FOLDED, name)  # arguments that the profiler cut off
            break
        name = folded
    name = name.replace(_FOLDED, "<…>")
    return name if len(name) <= width else name[: width - 1] + "…"


def told_apart(symbols: Iterable[str], width: int = 90) -> dict[str, str]:
    """Return a brief name for each symbol, no two alike. Instances of a template show the arguments that differ."""
    families = defaultdict(list)
    for symbol in dict.fromkeys(symbols):
        name = brief(symbol, width)
        # Once its arguments are folded, the parameters of a template tell little.
        families[name.partition("<")[0] + "<…>" if "…" in name and "<" in name else name].append(symbol)
    names: dict[str, str] = {}
    for name, family in families.items():
        names |= _by_their_differences(name, family, width) if len(family) > 1 else {family[0]: name}
    uses = Counter(names.values())
    return {
        symbol: name if uses[name] == 1 else f"{name} #{digest([symbol.encode()])[:_MARK_DIGITS]}"
        for symbol, name in names.items()
    }


def _by_their_differences(name: str, family: list[str], width: int) -> dict[str, str]:
    words = {symbol: _WORD.findall(demangle(symbol)) for symbol in family}
    of_one_shape = defaultdict(list)
    for own in words.values():
        of_one_shape[len(own)].append(own)
    common = set.intersection(*map(set, words.values()))
    varying = {}
    for length, alike in of_one_shape.items():
        # Of places that always vary together, as when a parameter's type repeats an argument, the first is enough.
        columns = {column: place for place, column in reversed(list(enumerate(zip(*alike, strict=True))))}
        varying[length] = sorted(place for column, place in columns.items() if len(set(column)) > 1)
    function = name.partition("<")[0]
    names = {}
    for symbol, own in words.items():
        telling = [own[place] for place in varying[len(own)]]
        if len(varying) > 1:
            telling += dict.fromkeys(word for word in own if word not in common and word not in telling)
        arguments = ", ".join(telling)
        room = max(width - len(function), width // 2)
        names[symbol] = f"{function}<…{arguments[:room]}…>" if arguments else name
    return names


def unqualified_function_of(symbol: str) -> str:
    """Return a symbol's function without its namespaces and classes."""
    return function_of(symbol).rpartition("::")[2]
