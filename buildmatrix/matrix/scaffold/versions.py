"""Chooses the torch, the CUDA toolkit with its libraries, and the packages that a project is built with."""

import re
from collections.abc import Callable
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from buildmatrix.matrix.cuda_libraries import libraries_named_in
from buildmatrix.matrix.scaffold.cited_text import CitedText
from buildmatrix.matrix.scaffold.findings import Findings
from buildmatrix.matrix.scaffold.release_job import released_toolkits, released_torches
from buildmatrix.matrix.scaffold.targets import NamedTargets
from buildmatrix.matrix.toolkits import (
    DEFAULT_CUDA,
    LAST_CUDA_12,
    OLDEST_MANAGED_CUDA,
    TORCH_RELEASES,
    Release,
    cuda_of_torch,
    named,
    oldest_standard_of_torch,
    release_of,
    toolkits,
)

# Every managed environment has these, or has no use for them.
_NOT_FOR_PIP = {"torch", "setuptools", "wheel", "pip", "packaging", "pytest", "cmake", "ninja"}
_STANDARD = re.compile(r"""-std[= "',]+(?:c|gnu)\+\+(\d\d)|(?:CXX|CUDA)_STANDARD\s+"?(\d\d)""")
_GONE_IN_CUDA_13 = re.compile(
    r"(?:\.|->)(?:clockRate|memoryClockRate|computeMode|deviceOverlap|kernelExecTimeoutEnabled"
    r"|cooperativeMultiDeviceLaunch)\b|\bcudaThread(?:Synchronize|Exit)\b|\bcuCtxCreate\s*\([^,()]*,[^,()]*,[^,()]*\)"
    r"|\bcub::(?:Sum|Max|Min|Equality|(?:Transform|Counting|Constant)InputIterator)\b"
    r"|\bcudaMem(?:Advise|PrefetchAsync)\s*\(|\bthrust::(?:identity|unary_function|binary_function)\b"
)
_MAY_BE_GONE = ("lockRate", "computeMode", "deviceOverlap", "kernelExec", "cooperativeMulti", "cudaThread",
                "cuCtxCreate", "cub::", "cudaMemAdvise", "cudaMemPrefetch", "thrust::")  # fmt: skip
_NAMES_A_LIBRARY = re.compile(r"(?:include|(?<!\w)-l|CUDA).*|libraries\s*(?:\+?=|\.append\(|\.extend\()\s*\[?([^])]*)")
_OLDEST_STANDARD_FOR_TORCH = 17


class Choice(NamedTuple):
    """A version, and the reason for it, which is empty for the default."""

    version: str
    reason: str = ""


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


def standard_of(code: CitedText) -> tuple[int, str] | None:
    """Return the oldest C++ standard that the build files name, such as 17, and its place."""
    years = [(int(match[1] or match[2]), place) for match, place in code.find(_STANDARD)]
    return min((year for year in years if year[0] != 98), key=lambda year: year[0], default=None)


def fitting_torches(found: Findings, code: CitedText, runs_the_project: bool) -> list[Choice]:
    """Return the torch releases that fit the project's requirements and C++ standard, or none if it needs no torch."""
    if not found.uses_torch and "torch" not in _needed(found, runs_the_project):
        return []
    requirement = requirements_among(found.build_requirements + found.run_requirements).get("torch")
    specifiers = list(requirement.specifier) if requirement else []
    place = code.place_of(r"\btorch\s*[<>=~!]=?\s*\d")
    reason = f"{place} requires {requirement}" if specifiers else ""
    if pinned := next((each.version for each in specifiers if each.operator == "==" and "*" not in each.version), None):
        return [Choice(pinned, reason)]
    fitting = allowed = [release for release in TORCH_RELEASES if not requirement or release in requirement.specifier]
    if found.uses_torch and (standard := standard_of(code)):
        year = max(standard[0], _OLDEST_STANDARD_FOR_TORCH)
        fitting = [release for release in allowed if oldest_standard_of_torch(release) <= year]
        reason = "; ".join(filter(None, [reason, f"{standard[1]} names C++{standard[0]}"]))
    return [Choice(release, reason) for release in fitting or allowed or TORCH_RELEASES]


def torch_for(cuda: str | None, torches: list[Choice], job: CitedText) -> Choice | None:
    """Return a torch that is built with this toolkit: the newest that the release job names, or else the newest."""
    matching = [torch for torch in torches if cuda_of_torch(torch.version) == release_of(cuda)] or torches
    released = released_torches(job)
    for torch in matching:
        if place := released.get(release_of(torch.version) or (0, 0)):
            return Choice(torch.version, f"{place} releases for it")
    if matching and matching[0] != torches[0]:
        return Choice(matching[0].version, f"the newest for CUDA {cuda}")
    return next(iter(matching), None)


def standard_to_force(code: CitedText, torch: str) -> tuple[int, str] | None:
    """Return the C++ standard to pass after the project's own, if that is too old for this torch, and that's place."""
    own, needed = standard_of(code), oldest_standard_of_torch(torch)
    return (needed, own[1]) if own and own[0] < needed else None


def cuda_for(
    torches: list[Choice], job: CitedText, sources: CitedText, shipped: Callable[[Release], NamedTargets | None]
) -> Choice:
    """Return the first toolkit that builds the sources and the targets that are shipped with it.

    Those that the release job names come first. With torch, only a toolkit that a fitting torch is built with will do.
    """
    usual = [DEFAULT_CUDA, LAST_CUDA_12, *(each for each in reversed(toolkits()) if each >= OLDEST_MANAGED_CUDA)]
    possible = [cuda_of_torch(torch.version) or DEFAULT_CUDA for torch in torches] or usual
    released, dropped = released_toolkits(job), _dropped_call(sources)
    # A release for a toolkit that no torch on PyPI is built with still says which major version ships.
    majors = {release[0]: place for release, place in released.items()}
    candidates = sorted(dict.fromkeys(possible), key=lambda each: (each not in released, each[0] not in majors))
    objections = []
    for cuda in candidates:
        targets = shipped(cuda)
        if dropped and cuda > LAST_CUDA_12 and cuda[0] not in majors:  # a release for it shows that it builds
            objections.append(dropped)
        elif targets and (lacking := targets.lacking_in(cuda)):
            objections.append(f"{targets.place} names {lacking[0]}, which CUDA {named(cuda)} cannot build")
        else:
            place = released.get(cuda) or majors.get(cuda[0])
            reason = f"{place} releases for {'it' if cuda in released else f'CUDA {cuda[0]}'}" if place else ""
            return Choice(named(cuda), objections[0] if objections else reason)
    older = [cuda for cuda in candidates if cuda <= LAST_CUDA_12]
    return Choice(named((older or candidates)[0]), objections[0])


def _dropped_call(sources: CitedText) -> str | None:
    """Return where code that CUDA 13 would compile uses what it has dropped or changed."""
    suspects = CitedText({name: text for name, text in sources.items() if any(word in text for word in _MAY_BE_GONE)})
    for call, place in suspects.find(_GONE_IN_CUDA_13):
        if call[0].startswith("cudaMem") and "cudaMemLocation" in call.string:  # it has the new argument
            continue
        return f"{place} uses {call[0].partition('(')[0].strip('.-> ')}, which CUDA 13 has dropped or changed"
    return None


def cuda_libraries(code: CitedText) -> dict[str, str]:
    """Return the parts of the toolkit that build files or sources name, each with its first place."""
    mentions: dict[str, str] = {}
    for match, place in code.find(_NAMES_A_LIBRARY):
        mentions.setdefault(" -l".join([match[0], *re.findall(r"\w+", match[1] or "")]), place)
    libraries = libraries_named_in("\n".join(mentions))
    places: dict[str, str] = {}
    for text, place in mentions.items():
        if len(places) < len(libraries):
            places = dict.fromkeys(libraries_named_in(text), place) | places
    return {name: places[name] for name in libraries if name in places}
