"""CUDA targets: read from every usual spelling, and written for nvcc, torch and CMake."""

import re
import unicodedata
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from buildmatrix.errors import perhaps

# The meanings that torch gives these names.
FAMILIES = {
    "kepler": "3.5+PTX",
    "maxwell": "5.0;5.2+PTX",
    "pascal": "6.0;6.1+PTX",
    "volta": "7.0+PTX",
    "turing": "7.5+PTX",
    "ampere": "8.0;8.6+PTX",
    "ada": "8.9+PTX",
    "hopper": "9.0+PTX",
    "blackwell": "10.0;10.3;12.0;12.1+PTX",
    "rubin": "10.7+PTX",
    "kepler+tesla": "3.7",
    "maxwell+tegra": "5.3",
    "volta+tegra": "7.2",
    "ampere+tegra": "8.7",
    "blackwell+tegra": "11.0",
}
# Lists that only a machine or a toolkit can spell out.
KEYWORDS = ("native", "all", "all-major")

_LOWEST_CAPABILITY = 20  # a lower number is a major version that lacks its ".0"
_UNKNOWN_TO_TORCH = {88: 86, 101: 100}  # each with the nearest capability that torch knows
_ITEM = re.compile(
    r"(?P<prefix>sm|compute)?[_-]?(?:(?P<major>\d{1,2})\.(?P<minor>\d)|(?P<digits>\d{2,3})|(?P<whole>[3-9]))"
    r"(?P<suffix>[af]?)(?P<kind>\+ptx|-real|-virtual)?"
)
FIRST_AMD_NUMBER = 0x10000  # an AMD processor's number is this, plus its name read as hexadecimal
AMD_TARGET = re.compile(r"gfx(?:(\d{1,2}[0-9a-f]{2})|(\d{1,2})(?:-(\d))?-generic)(?::xnack\+)?")
_NVCC_WORDS = re.compile(r"(?:--?gencode|--generate-code)[= ]*|\barch=compute_\d+[af]?\s*,\s*code=")


class Target(NamedTuple):
    """Machine code (sm_90a) or PTX (compute_90a) for one compute capability, or code for AMD (gfx942)."""

    is_ptx: bool
    number: int  # 86 for capability 8.6
    suffix: str = ""  # "a": for this capability alone; "f": for its family
    amd_name: str = ""

    def __str__(self) -> str:
        return self.amd_name or f"{'compute' if self.is_ptx else 'sm'}_{self.code}"

    @property
    def code(self) -> str:
        """Return the capability as nvcc writes it: "90a"."""
        return f"{self.number}{self.suffix}"

    @property
    def dotted(self) -> str:
        """Return the capability as torch writes it: "9.0a"."""
        return f"{dotted(self.number)}{self.suffix}"


Targets = tuple[Target, ...]


def dotted(number: int) -> str:
    """Return a capability with its point: "8.6" for 86."""
    return f"{number // 10}.{number % 10}"


@cache
def target_named(name: str) -> Target:
    """Return the target that a name such as "sm_90a", "compute_80" or "gfx942" stands for."""
    if amd := AMD_TARGET.fullmatch(name):
        processor, major, minor = amd.groups()
        return Target(False, FIRST_AMD_NUMBER + int(processor or f"{major}{minor or 0}0", 16), amd_name=name)
    kind, _, code = name.partition("_")
    return Target(kind == "compute", int(code.rstrip("af")), code.lstrip("0123456789"))


def in_order(names: Iterable[str]) -> list[str]:
    """Return the names of targets once each: machine code and then PTX, oldest first."""
    return sorted(set(names), key=target_named)


def half_width(text: str) -> str:
    """Return a list as typed on an East Asian keyboard, with its digits and punctuation in their ASCII forms."""
    return unicodedata.normalize("NFKC", text).replace("\N{IDEOGRAPHIC COMMA}", ",")


def parse_archs(text: str) -> Targets:
    """Return the targets of a list in torch's, CMake's or nvcc's spelling.

    Raises ValueError, naming the item that it cannot read.
    """
    cleaned = re.sub(r"\s*\+\s*", "+", _NVCC_WORDS.sub(" ", half_width(text).lower()))
    cleaned = re.sub(r"-?-(?:arch|gpu-architecture)[= ]+sm_(\w+)", r"\1+ptx", cleaned)
    items = [item for item in re.split(r"[\s,;\[\]\"']+", cleaned) if item]
    if not items:
        raise ValueError('the list is empty. Write it like "8.0;9.0+PTX".')
    return tuple(sorted({target for item in items for target in _parse_item(item)}))


def _parse_item(item: str) -> Targets:
    if (family := item.removesuffix("+ptx")) in FAMILIES:
        return parse_archs(FAMILIES[family])
    if item in KEYWORDS:
        raise ValueError(f'"{item}" stands for a whole list. Give it alone.')
    match = _ITEM.fullmatch(item)
    if not match:
        hint = perhaps(item, [*FAMILIES, *KEYWORDS]) or 'Write it like "8.0", "9.0a+PTX", "sm_80" or "80-real".'
        raise ValueError(f'"{item}" is not an architecture. {hint}')
    number = int(match["digits"] or f"{match['major'] or match['whole']}{match['minor'] or 0}")
    if number < _LOWEST_CAPABILITY:
        raise ValueError(f'"{item}" is not an architecture. For compute capability {number}, write "{number}.0".')
    machine_code = Target(is_ptx=False, number=number, suffix=match["suffix"])
    ptx = machine_code._replace(is_ptx=True)
    if match["prefix"] == "compute" or match["kind"] == "-virtual":
        return (ptx,)
    # In CMake's spelling a bare 86 means machine code and PTX; in torch's, 8.6 means machine code alone.
    is_bare_number = match["digits"] and not match["prefix"] and not match["kind"]
    if match["kind"] == "+ptx" or is_bare_number:
        return machine_code, ptx
    return (machine_code,)


def gencode_flags(targets: Targets) -> list[str]:
    """Return the nvcc flags that build exactly these targets."""
    return [f"-gencode=arch=compute_{target.code},code={target}" for target in targets]


def torch_list(targets: Targets) -> str:
    """Return the targets as a value of TORCH_CUDA_ARCH_LIST."""
    distinct = sorted({target._replace(is_ptx=True) for target in targets})
    return ";".join(ptx.dotted + ("+PTX" if ptx in targets else "") for ptx in distinct)


def cmake_list(targets: Targets) -> str:
    """Return the targets as a value of CMAKE_CUDA_ARCHITECTURES."""
    return ";".join(f"{target.code}-{'virtual' if target.is_ptx else 'real'}" for target in targets)


def number_list(targets: Targets) -> str:
    """Return the capabilities once each, like "80;90", as many projects' own variables take them."""
    return ";".join(dict.fromkeys(target.code for target in targets))


def torch_stand_in(targets: Targets) -> Targets:
    """Return the nearest list that torch's parser accepts. The nvcc wrapper swaps it for the real one."""
    nearest = set()
    for target in targets:
        number = _UNKNOWN_TO_TORCH.get(target.number, target.number)
        accepted = Target(target.is_ptx, number, target.suffix.replace("f", ""))
        nearest |= {accepted, accepted._replace(is_ptx=False)}
    return tuple(sorted(nearest))
