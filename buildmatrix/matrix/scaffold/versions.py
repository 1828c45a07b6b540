"""Chooses the torch, the CUDA toolkit with its libraries, and the targets that a project can be built with."""

import re

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from buildmatrix.matrix.archs import Target, target_named
from buildmatrix.matrix.cuda_libraries import libraries_named_in
from buildmatrix.matrix.scaffold.findings import Findings
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.matrix.toolkits import (
    DEFAULT_CUDA,
    LAST_CUDA_12,
    TORCH_RELEASES,
    cuda_of_torch,
    named,
    oldest_standard_of_torch,
    toolkits,
)
from buildmatrix.worker.building.side_products import is_side_product

# Every managed environment has these, or has no use for them.
_NOT_FOR_PIP = {"torch", "setuptools", "wheel", "pip", "packaging", "pytest", "cmake", "ninja"}
_STANDARD = re.compile(r"""-std[= "',]+(?:c|gnu)\+\+(\d\d)|(?:CXX|CUDA)_STANDARD\s+"?(\d\d)""")
_GONE_IN_CUDA_13 = re.compile(
    r"(?:\.|->)(?:clockRate|memoryClockRate|computeMode|deviceOverlap|kernelExecTimeoutEnabled"
    r"|cooperativeMultiDeviceLaunch)\b|\bcudaThread(?:Synchronize|Exit)\b|\bcuCtxCreate\s*\([^,()]*,[^,()]*,[^,()]*\)"
    r"|\bcub::(?:Sum|Max|Min|Equality|(?:Transform|Counting|Constant)InputIterator)\b"
    r"|\bcudaMem(?:Advise|PrefetchAsync)\s*\(|\bthrust::(?:identity|unary_function|binary_function)\b"
)
_KNOWS_OF_CUDA_13 = re.compile(
    r"(?:(?:CUDA|CUDART|CUB|CCCL)_VERSION|__CUDACC_VER_MAJOR__)\s*[<>]=?\s*(?:13|30|200)|cudaMemLocation"
)
_CHOOSES_TARGETS = re.compile(
    r"gencode|generate-code|gpu-architecture|-arch[= \"']|get_device_(?:capability|properties)|nvidia-smi"
    r"|CUDA_ARCHITECTURES|CUDA_SELECT_NVCC_ARCH|TORCH_CUDA_ARCH_LIST['\"]\]\s*=|set\s*\(\s*TORCH_CUDA_ARCH_LIST",
    re.IGNORECASE,
)
_NAMED_TARGET = re.compile(r"(?:code=\[?|-arch[= ]|architecture[= ])(?:sm|compute)_(\d{2,3}[af]?)\b")
_SOURCES = ("*.cu", "*.cuh", "*.h", "*.hpp", "*.cpp", "*.cc", "*.c")
_USUAL_LISTS = {"ampere": "8.0", "wide": "8.0;9.0"}
_NEWEST_THAT_RUNS_OLDER_CODE = 86  # a project that names only newer targets uses their instructions
_OLDEST_STANDARD_FOR_TORCH = 17


def requirements_among(texts: list[str]) -> dict[str, Requirement]:
    """Return the requirements that can be read and that apply here, by name. Of two with one name, the first."""
    found: dict[str, Requirement] = {}
    for text in texts:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            name = canonicalize_name(requirement.name)
            if name not in found or not found[name].specifier:
                found[name] = requirement
    return found


def _needed(found: Findings, runs_the_project: bool) -> dict[str, Requirement]:
    return requirements_among(found.build_requirements + (found.run_requirements if runs_the_project else []))


def pip_list(found: Findings, runs_the_project: bool) -> list[str]:
    """Return the packages to install. What the project needs only to run is left out where nothing runs it."""
    wanted = _needed(found, runs_the_project)
    pip = [str(requirement) for name, requirement in wanted.items() if name not in _NOT_FOR_PIP]
    if "setuptools<81" in found.build_requirements:  # the last with pkg_resources
        pip.append("setuptools<81")
    # setuptools downloads what setup_requires names, even if that program is on PATH.
    fetched = " ".join(re.findall(r"setup_requires\s*=\s*\[[^]]*", found.text))
    return pip + [name for name in ("ninja", "cmake") if name in fetched]


def standard_of(found: Findings) -> int | None:
    """Return the oldest C++ standard that the build files name, such as 17."""
    years = [int(flag or setting) for flag, setting in _STANDARD.findall(found.text)]
    return min((year for year in years if year != 98), default=None)


def torch_for(files: ProjectFiles, found: Findings, runs_the_project: bool) -> str | None:
    """Return the newest torch that fits the project's requirements, C++ standard and CUDA, or None if it needs none."""
    needed = _needed(found, runs_the_project)
    if not found.uses_torch and "torch" not in needed:
        return None
    requirement = requirements_among(found.build_requirements + found.run_requirements).get("torch")
    specifiers = list(requirement.specifier) if requirement else []
    if pinned := next((each.version for each in specifiers if each.operator == "==" and "*" not in each.version), None):
        return pinned
    allowed = [release for release in TORCH_RELEASES if not requirement or release in requirement.specifier]
    standard = max(standard_of(found) or 99, _OLDEST_STANDARD_FOR_TORCH) if found.uses_torch else 99
    fitting = [release for release in allowed if oldest_standard_of_torch(release) <= standard]
    if needs_cuda_12(files):
        fitting = [
            release for release in fitting if (cuda_of_torch(release) or DEFAULT_CUDA) <= LAST_CUDA_12
        ] or fitting
    return (fitting or allowed or TORCH_RELEASES)[0]


def standard_to_force(found: Findings, torch: str | None) -> int | None:
    """Return the C++ standard to pass after the project's own, if that is too old for this torch."""
    own = standard_of(found)
    needed = oldest_standard_of_torch(torch) if torch and found.uses_torch else None
    return needed if own and needed and own < needed else None


def cuda_for(files: ProjectFiles, torch: str | None) -> str:
    """Return torch's toolkit, or else the default one, unless the sources use what that one has dropped."""
    if release := cuda_of_torch(torch):
        return named(release)
    return named(LAST_CUDA_12 if needs_cuda_12(files) else DEFAULT_CUDA)


def needs_cuda_12(files: ProjectFiles) -> bool:
    """Return whether a source of the product uses what CUDA 13 has dropped or changed, and has no guard for that."""
    names = files.named(*_SOURCES)
    products = [name for name in names if not is_side_product(name)] or names
    texts = (re.sub(r"//.*", "", files.source_text(name)) for name in products)
    return any(_GONE_IN_CUDA_13.search(text) and not _KNOWS_OF_CUDA_13.search(text) for text in texts)


def cuda_libraries(files: ProjectFiles, found: Findings, has_torch: bool) -> list[str]:
    """Return the parts of the toolkit that the project's files name.

    torch's wheels bring these libraries' headers, so such a project needs only those that it links.
    """
    sources = [] if has_torch else map(files.source_text, files.named(*_SOURCES))
    lines = [line for text in (found.text, *sources) for line in re.findall(r"^.*(?:include|-l|CUDA).*", text, re.M)]
    linked = re.findall(r"libraries\s*(?:\+?=|\.append\(|\.extend\()\s*\[?([^])]*)", found.text)
    return libraries_named_in(" -l".join(["\n".join(lines), *re.findall(r"\w+", " ".join(linked))]))


def chooses_its_own_targets(found: Findings) -> bool:
    """Return whether the build files name targets, or work them out, so that they may not follow a list."""
    return bool(found.arch_lists.env or found.arch_lists.args or _CHOOSES_TARGETS.search(found.text))


def arch_lists(found: Findings, cuda: str) -> dict[str, str]:
    """Return the lists to compare: the usual two, or the project's oldest target if it is for newer GPUs alone."""
    known = next((toolkit.codes for release, toolkit in toolkits().items() if named(release) == cuda), frozenset())
    named_targets = [target_named(f"sm_{code}") for code in _NAMED_TARGET.findall(found.text)]
    oldest = min(named_targets, default=Target(is_ptx=False, number=0))
    computes_others = re.search(r"(?:sm|compute)_(?:\{|\$|%|[\"'])", found.text)
    is_for_newer_gpus = oldest.number > _NEWEST_THAT_RUNS_OLDER_CODE and not computes_others
    return {f"sm{oldest.code}": oldest.dotted} if is_for_newer_gpus and oldest.code in known else _USUAL_LISTS
