"""Says on which releases of torch a file loads, from what it imports and what each release exports."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from buildmatrix.binary.facts import Binary, TorchFit, newest

TORCH_LIBRARY = re.compile(r"lib(c10\w*|torch(_(?:cpu|cuda\w*|hip|xpu|python|nvshmem|global_deps))?|shm|caffe2\w*)\.so")
_STABLE = ("aoti_torch_", "torch_")  # how the functions of the stable ABI start
_IN_TORCHS_NAMESPACE = re.compile(
    r"_Z(?:T[VISHW]|GV|Thn\d+_)?N[KRO]*(?:3c10|4c10d|2at|5torch|6caffe2)\d|(_Z\d+)?THP|_ZN8pybind11.*N(2at|3c10)"
)
_OF_THE_CXX_RUNTIME = re.compile(r"_Z(?:T[VIST])?(?:N?[KRO]*S[tabsiod]|N10__cxxabi|N9__gnu_cxx|[nd][wal]|[a-z]$|P)")
_OF_ANY_SYSTEM = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+|gomp|z|cuda|nvidia-ml)\.so")
_OF_CUDA = re.compile(
    r"lib(cudart|cublas(Lt)?|cudnn|cufft|cufile|cupti|curand|cusolver|cusparse|nvrtc|nvJitLink)\.so\.\d+$"
)


class TorchLibrary(NamedTuple):
    """One library of a release of torch."""

    needs: list[str]
    exports: frozenset[str]


TorchRelease = Mapping[str, TorchLibrary]  # by the library's name


def torch_imports(file: Binary, beside: Iterable[Binary]) -> list[str]:
    """Return the symbols that a file can only get from torch. `beside` are the files that it ships with."""
    if not file.symbols or TORCH_LIBRARY.fullmatch(PurePosixPath(file.name).name):
        return []
    others = [other for other in beside if other.symbols]
    carried = {PurePosixPath(other.name).name for other in others}
    needed = [name for name in file.needs.libraries if name not in carried]
    # With no library of unknown content, whatever C++ it lacks has nowhere else to come from.
    has_only_torch = any(map(TORCH_LIBRARY.fullmatch, needed)) and all(
        TORCH_LIBRARY.fullmatch(name) or _OF_ANY_SYSTEM.match(name) or _OF_CUDA.match(name) for name in needed
    )
    wanted = {
        name
        for name in file.symbols.imports
        if name.startswith(_STABLE)
        or _IN_TORCHS_NAMESPACE.match(name)
        or (has_only_torch and name.startswith("_Z") and not _OF_THE_CXX_RUNTIME.match(name))
    }
    for other in others if wanted else ():
        assert other.symbols
        wanted.difference_update(other.symbols.exports, other.symbols.weak_exports)
    return sorted(wanted)


def uses_torch(file: Binary, beside: Iterable[Binary]) -> bool:
    """Return whether a file cannot load without torch."""
    is_torchs_own = TORCH_LIBRARY.fullmatch(PurePosixPath(file.name).name)
    needs_a_library = any(map(TORCH_LIBRARY.fullmatch, file.needs.libraries))
    return bool(file.symbols and not is_torchs_own and (needs_a_library or torch_imports(file, beside)))


def hold_against(
    artifacts: list[Binary], version: str, release_for: Callable[[str], TorchRelease], on_this_machine: Collection[str]
) -> None:
    """Note in each file that uses torch what it lacks on one version. `release_for` gives that for a processor."""
    every_file = [file for artifact in artifacts for file in artifact.each_file]
    carried = {PurePosixPath(file.name).name for file in every_file}
    for artifact in artifacts:
        brings_cuda = any(name.startswith(("nvidia-", "cuda-toolkit")) for name in _requirements(artifact))
        for file in (file for file in artifact.each_file if uses_torch(file, every_file)):
            release = release_for(file.processors[0])
            needed = _needed(file, every_file, release)
            offered = [release[name].exports for name in needed if name in release]
            missing = [name for name in torch_imports(file, every_file) if not any(name in each for each in offered)]
            missing += sorted(name for name in needed - carried - set(release) if TORCH_LIBRARY.fullmatch(name))
            with_torch = {name for library in release.values() for name in library.needs}
            stems = {name.partition(".so")[0] for name in with_torch} | {"libcudart"}
            strays = [name for name in needed - carried - with_torch if _OF_CUDA.match(name) and not brings_cuda]
            strays = sorted(name for name in strays if name.partition(".so")[0] in stems)
            missing += [name for name in strays if name not in on_this_machine]
            file.torch[version] = TorchFit(missing, [name for name in strays if name in on_this_machine])
    # A file does not load if one that it needs does not.
    own = {
        PurePosixPath(file.name).name: list(file.torch[version].missing) for file in every_file if version in file.torch
    }
    for file in every_file:
        if inherited := [name for needed in sorted(_needed(file, every_file, {})) for name in own.get(needed, [])]:
            fit = file.torch.setdefault(version, TorchFit([]))
            fit.missing = list(dict.fromkeys([*fit.missing, *inherited]))


def _needed(file: Binary, beside: list[Binary], release: TorchRelease) -> set[str]:
    """Return the libraries that loading a file loads. Only their symbols are found: torch keeps its own local."""
    needs_of = {PurePosixPath(other.name).name: other.needs.libraries for other in beside}
    needs_of |= {name: library.needs for name, library in release.items()}
    found, waiting = set(), list(file.needs.libraries)
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += needs_of.get(name, [])
    return found


def missing_on(binary: Binary, version: str) -> list[str]:
    """Return all that a binary's files lack on a version that they were held against."""
    return list(
        dict.fromkeys(
            name for file in binary.each_file if version in file.torch for name in file.torch[version].missing
        )
    )


@cache
def _stable_abi() -> dict[str, list[str]]:
    """Return the functions of the stable ABI that each release was the first to export, the oldest release first."""
    table: dict[str, list[str]] = json.loads((files(__package__) / "stable_abi.json").read_bytes())
    return table


def missing_stable_functions(file: Binary, beside: Iterable[Binary]) -> dict[str, list[str]]:
    """Return the functions of the stable ABI that a file lacks on the first release of each known minor version."""
    lacking = {name for name in torch_imports(file, beside) if name.startswith(_STABLE)}
    missing = {}
    for version, names in _stable_abi().items():
        lacking.difference_update(names)
        missing[version] = sorted(lacking)
    return missing


def minimum_torch(binary: Binary) -> str | None:
    """Return the oldest torch for a binary that keeps to the known stable ABI. None: it does not, or uses no torch."""
    used = {name for file in binary.each_file for name in torch_imports(file, binary.each_file)}
    since = {name: version for version, names in _stable_abi().items() for name in names}
    return newest(map(since.get, used)) if used <= since.keys() else None


def _requirements(wheel: Binary) -> dict[str, list[Requirement]]:
    """Return what a wheel requires without any extra, by the package's name."""
    found: dict[str, list[Requirement]] = {}
    for line in wheel.requirements:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue  # pip refuses such a wheel, so it admits nothing
        if not requirement.marker or requirement.marker.evaluate({"extra": "", **_environment_of(wheel)}):
            found.setdefault(canonicalize_name(requirement.name), []).append(requirement)
    return found


def _environment_of(wheel: Binary) -> dict[str, str]:
    """Return what a requirement's marker may ask about, as far as the wheel's tags say it."""
    environment = {"platform_machine": "aarch64" if "EM_AARCH64" in wheel.processors else "x86_64"}
    if python := re.match(r"cp(3)(\d+)", next(iter(wheel.python_tags), "")):
        environment |= {
            "python_version": ".".join(python.groups()),
            "python_full_version": "{}.{}.0".format(*python.groups()),
        }
    return environment


def required_torch(wheel: Binary) -> SpecifierSet | None:
    """Return the versions of torch that a wheel admits, or None if it does not require torch."""
    requirements = _requirements(wheel).get("torch")
    return SpecifierSet(",".join(str(each.specifier) for each in requirements)) if requirements else None
