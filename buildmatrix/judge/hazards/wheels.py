"""The harm that keeps a wheel from loading where it is installed."""

import json
import posixpath
import re
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath
from typing import Any

from buildmatrix.binary.facts import Binary, version_key
from buildmatrix.hazard_kinds import HazardKind
from buildmatrix.judge.hazards.hazard import Hazard
from buildmatrix.units import format_bytes

_MANYLINUX = re.compile(r"(manylinux(?:_(\d+)_(\d+)|\d+))_(\w+)")
# What is loaded before any extension of torch's, or comes with Python, the driver or a CUDA runtime.
_FROM_ELSEWHERE = re.compile(
    r"ld-linux|lib(c10(_cuda|_hip|_xpu)?|torch(_(cpu|cuda|hip|xpu|python|nvshmem|global_deps))?|shm|caffe2_nvrtc"
    r"|python3[.\dt]*|gomp|iomp5|cuda|cudart|cublas(Lt)?|cudnn\w*|cufftw?|cufile|cupti|curand|cusolver(Mg)?"
    r"|cusparse(Lt)?|cutensor(Mg)?|nccl|npp[a-z]+|nvrtc|nvJitLink|nvToolsExt|nvjpeg|nvshmem_host|nvidia-ml|nvcuvid"
    r"|amdhip64|hip[a-z]+|roc[a-z]+(64)?|rccl|MIOpen|hsa-runtime64)\.so"
)
_SYSTEM_FOLDER = re.compile(r"/(usr/)?lib(64)?(/[\w-]+-linux-gnu)?/?$")
# A folder of another package's, which is imported first, or one where a vendor's toolkit is installed on any machine.
_NOT_THE_BUILDS = re.compile(r"/(site|dist)-packages/|^/usr/(lib|local/cuda)|^/opt/(rh|rocm|intel|nvidia|cuda|amazon)")
_ORIGIN = re.compile(r"\$\{?ORIGIN\}?")


def outside_paths(file: Binary) -> list[str]:
    """Return the folders of a file's RUNPATH that are neither beside it nor the system's."""
    return [path for path in file.needs.search_paths if not (_ORIGIN.match(path) or _SYSTEM_FOLDER.match(path))]


def _leaves_the_wheel(file: Binary, path: str) -> bool:
    """Return whether a path from $ORIGIN leads out of the installed packages, and not to their prefix's `lib`."""
    parts = posixpath.normpath(_from_the_top(file, path)).split("/")
    return bool(_ORIGIN.match(path)) and parts[0] == ".." and not set(parts) <= {"..", "lib", "lib64"}


def _from_the_top(file: Binary, path: str) -> str:
    return _ORIGIN.sub(lambda _: posixpath.dirname(file.name) or ".", path)


def out_of_reach(wheel: Binary, file: Binary) -> list[str]:
    """Return the libraries that a wheel carries for one of its files, and that nothing leads the file to."""
    stems = {PurePosixPath(name).name.partition(".so")[0] for name in wheel.native_files or ()}
    return [name for name in file.needs.libraries if name.partition(".so")[0] in stems and _lacks(wheel, file, name)]


def wheel_hazards(wheel: Binary, found_only_here: dict[str, list[str]]) -> Iterator[Hazard]:
    """Yield a wheel's hazards. `found_only_here` has the libraries that each file took from the build's folder."""
    for file in wheel.files:
        paths = [path for path in outside_paths(file) if not _NOT_THE_BUILDS.search(path)]
        paths += [path for path in file.needs.search_paths if _leaves_the_wheel(file, path)]
        by_path = [name for name in file.needs.libraries if "/" in name and not _ORIGIN.match(name)]
        lacking = [*by_path, *(name for name in file.needs.libraries if paths and _lacks(wheel, file, name))]
        if lacking := sorted({*lacking, *found_only_here.get(file.name, [])}):
            yield Hazard(HazardKind.MISSING_LIBRARY, file.name, subjects=lacking, cause=next(iter(paths), None))
        for tag in wheel.platform_tags:
            if excess := _beyond_the_tag(wheel, file, tag):
                yield Hazard(HazardKind.PLATFORM_TAG, file.name, subjects=excess, about="versions", cause=tag)
                break
    for first, *copies in wheel.duplicates:
        wasted = format_bytes(sum(wheel.packed_sizes[name] for name in copies))
        yield Hazard(HazardKind.DUPLICATE_FILES, first, subjects=copies, after=wasted)


def _lacks(wheel: Binary, file: Binary, library: str) -> bool:
    """Return whether nothing but a path outside the wheel leads a file to one of its libraries."""
    if library in _policies()[-1]["lib_whitelist"] or _FROM_ELSEWHERE.match(library):
        return False
    # A library that another has loaded already is found by its name alone.
    loaders = [other for other in wheel.files if PurePosixPath(file.name).name in other.needs.libraries]
    finders = [file, *(f for f in loaders if library in f.needs.libraries)]
    # An RPATH serves all that its file loads, however far down.
    for loader in loaders:
        name = PurePosixPath(loader.name).name
        loaders += [
            other for other in wheel.files if name in other.needs.libraries and all(other is not f for f in loaders)
        ]
    finders += [f for f in loaders if f.needs.are_paths_inherited]
    return library not in wheel.named_in_python and not any(_finds(wheel, finder, library) for finder in finders)


def _finds(wheel: Binary, file: Binary, library: str) -> bool:
    folders = [_from_the_top(file, path) for path in file.needs.search_paths]
    return any(posixpath.normpath(f"{folder}/{library}") in wheel.packed_sizes for folder in folders)


def _beyond_the_tag(wheel: Binary, file: Binary, tag: str) -> list[str]:
    """Return the symbol versions that a file needs and a platform does not promise."""
    match = _MANYLINUX.fullmatch(tag)
    if not match:
        return []
    name, major, minor, processor = match.groups()
    policy = next((policy for policy in _policies() if name in (policy["name"], *policy["aliases"])), None)
    allowed = policy["symbol_versions"].get(processor, {}) if policy else {}
    limits = {family: max(filter(_is_number, found), key=version_key, default="0") for family, found in allowed.items()}
    if major:  # any glibc can be named, also one that auditwheel has no policy for
        limits["GLIBC"] = f"{major}.{minor}"
    if any(PurePosixPath(member).name.startswith("libstdc++") for member in wheel.packed_sizes):
        limits = {family: limit for family, limit in limits.items() if family == "GLIBC"}
    return [
        f"{family}_{version}"
        for family, version in file.needs.versions.items()
        if family in limits and version_key(version) > version_key(limits[family])
    ]


def _is_number(version: str) -> bool:
    return version.replace(".", "").isdigit()


@cache
def _policies() -> list[Any]:
    """Return auditwheel's policies, the most lenient last."""
    policies = json.loads((files("auditwheel") / "policy/manylinux-policy.json").read_bytes())
    return sorted((policy for policy in policies if policy["priority"]), key=lambda policy: -policy["priority"])
