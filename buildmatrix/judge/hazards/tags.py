"""The promises of a wheel's tags that its files break, besides the versions of glibc and libstdc++."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import PurePosixPath

from buildmatrix.binary.facts import Binary
from buildmatrix.hazard_kinds import HazardKind
from buildmatrix.judge.hazards.hazard import Hazard

_PROCESSORS = {"x86_64": "EM_X86_64", "aarch64": "EM_AARCH64", "ppc64le": "EM_PPC64", "ppc64": "EM_PPC64",
               "s390x": "EM_S390", "i686": "EM_386", "riscv64": "EM_RISCV", "armv7l": "EM_ARM"}  # fmt: skip
_WITH_LARGE_PAGES = ("EM_AARCH64", "EM_PPC64")
_LARGE_PAGE = 64 << 10
_FOR_ONE_PYTHON = re.compile(r"(.*)\.cpython-(\d+t?)m?-[\w-]+\.so")
_OF_PYTHON = re.compile(r"_?Py[A-Z_]")


def broken_promises(artifact: Binary) -> Iterator[Hazard]:
    """Yield a hazard for each promise that a file breaks. A lone library promises only to load on its processor."""
    for file in artifact.each_file:
        if not file.symbols or not file.symbols.is_library:
            continue
        if file.processors[0] in _WITH_LARGE_PAGES and 0 < file.symbols.page_size < _LARGE_PAGE:
            yield _hazard(file, "pages", [f"{file.symbols.page_size >> 10} KiB"], None)
        if tag := _foreign_platform(artifact, file):
            yield _hazard(
                file, "processor", ["glibc" if tag.startswith("musl") else file.processors[0][3:].lower()], tag
            )
        for tag in artifact.python_tags:
            if _is_for_another_python(artifact, file, tag):
                yield _hazard(file, "suffix", [], tag)
                break
            if beyond := _beyond_the_limited_api(artifact, file, tag):
                yield _hazard(file, "abi3", beyond, tag)
                break


def _hazard(file: Binary, about: str, subjects: list[str], tag: str | None) -> Hazard:
    return Hazard(HazardKind.PLATFORM_TAG, file.name, subjects=subjects, about=about, cause=tag)


def _is_a_module(file: Binary) -> bool:
    """Return whether Python can import the file. Any other is loaded by its path, whatever its suffix."""
    name = PurePosixPath(file.name).name.partition(".")[0]
    return bool(file.symbols and {f"PyInit_{name}", f"PyModExport_{name}"}.intersection(file.symbols.exports))


def _foreign_platform(wheel: Binary, file: Binary) -> str | None:
    """Return a platform of the wheel on which a file cannot load. A wheel may carry one for each, and choose."""
    for tag in wheel.platform_tags:
        if tag == "any" and len(wheel.processors) == 1:
            return tag
        if (
            tag.startswith("musllinux")
            and "GLIBC" in file.needs.versions
            and (_is_a_module(file) or len(wheel.files) == 1)
        ):
            return tag
        wanted = next((processor for name, processor in _PROCESSORS.items() if tag.endswith(f"_{name}")), None)
        if wanted and wanted not in file.processors:
            stem = file.name.partition(".")[0]
            like_it = (
                [f for f in wheel.files if f.name.partition(".")[0] == stem] if _is_a_module(file) else wheel.files
            )
            if not any(wanted in other.processors for other in like_it):
                return tag
    return None


def _is_for_another_python(wheel: Binary, file: Binary, tag: str) -> bool:
    """Return whether some Python that the tag admits finds no file of this module under a suffix that it knows."""
    named = _FOR_ONE_PYTHON.fullmatch(file.name)
    if not (named and _is_a_module(file)):
        return False
    if {f"{named[1]}.abi3.so", f"{named[1]}.so"} & wheel.packed_sizes.keys():
        return False
    python, _, abi = tag.partition("-")
    only = re.fullmatch(r"cp(\d+t?)m?", python if abi == "none" else abi)
    twins = (_FOR_ONE_PYTHON.fullmatch(name) for name in wheel.packed_sizes)
    return not (only and any(twin and twin.groups() == (named[1], only[1]) for twin in twins))


def _beyond_the_limited_api(wheel: Binary, file: Binary, tag: str) -> list[str]:
    """Return what a file takes from Python that is not in the stable ABI of the tag's oldest version."""
    oldest = re.fullmatch(r"cp3(\d+)-abi3t?", tag)
    if not (oldest and file.symbols) or (_FOR_ONE_PYTHON.fullmatch(file.name) and _is_a_module(file)):
        return []
    added = _limited_api()
    beyond = {name for name in file.symbols.imports if _OF_PYTHON.match(name) and added.get(name, 99) > int(oldest[1])}
    for other in wheel.files if beyond else ():
        beyond.difference_update(other.symbols.exports if other.symbols else ())
    return sorted(beyond) + [name for name in file.needs.libraries if re.match(r"libpython3\.\d", name)]


@cache
def _limited_api() -> dict[str, int]:
    """Return the minor version of Python 3 that added each symbol to the stable ABI."""
    from abi3info import DATAS, FUNCTIONS

    return {symbol.name: each.added.minor for table in (FUNCTIONS, DATAS) for symbol, each in table.items()}
