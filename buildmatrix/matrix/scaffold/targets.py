"""The lists of targets that a project ships: its release job's, or those in its build files."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from buildmatrix.matrix.archs import Targets, parse_archs
from buildmatrix.matrix.scaffold.cited_text import CitedText
from buildmatrix.matrix.scaffold.conditions import is_for_another_platform
from buildmatrix.matrix.scaffold.findings import (
    Assignment,
    Findings,
    Settings,
    as_cmake_argument,
    as_variable,
    is_own_list_of_targets,
    names_targets,
)
from buildmatrix.matrix.scaffold.release_job import assignments, toolkits_in
from buildmatrix.matrix.toolkits import Release, toolkits

_ITEM = r"(?:sm_?)?(?:\d\d?\.\d|\d{2,3})[af]?(?:\+PTX|-real|-virtual)?(?![\w.])"
_LIST = rf"""{_ITEM}(?:[\s;,"']+{_ITEM})*"""
# A name, and the list that it is given: in an assignment, in CMake's set() or list(), or as a variable's default.
_DEFAULT_LIST = re.compile(
    rf"""(?<![\w$])(\w++)["'\]]*(?:\s*[:?+]?=(?!=)\s*|,\s*|\s+(?:in\s+)?|\)\s+or\s+)[\["'(\s]*({_LIST})"""
)
_FLAG = re.compile(
    r"""(?:code=[\\"'\[]*|(?:-arch|-code|-architecture)[= "',]+)((?:(?:sm|compute)_\d{2,3}[af]?\b,?)+)"""
    r"""|(?:-arch=|ARCHITECTURES[= ]"?)all\b"""
)
_VAGUE_NAME = re.compile(r"(?i)(?<![a-z])(?:arch\w*|caps?|capabilit\w*|sms?|ccs?|compute)(?![a-z])")
_KEYWORD = re.compile(r"(?i)(?!native|auto|off|none)[a-z][a-z-]+")  # such as "all-major"
_NOT_A_CHOICE = re.compile(r"(?i)support|valid|known|allowed|min|max|__CUDA_ARCH__")
COMPUTES_TARGETS = re.compile(r"""(?:sm|compute)_(?:\{|\$|%|["'])""")
_ASKS_THE_GPU = re.compile(r"get_device_(?:capability|properties)|get_arch_list|nvidia-smi|device_query")
_OF_TARGETS = re.compile("arch|capab", re.IGNORECASE)
_ENDS_A_CASE = re.compile(r"\s*(?:- |else\b|fi\b|if\b|elif\b|\S+\)|\{)")
_LINES_OF_A_CASE = 8
_MOST_HANDOVERS = 3
_OF_THE_ENVIRONMENT = ("TORCH_CUDA_ARCH_LIST", "CUDAARCHS")


class NamedTargets(NamedTuple):
    """Targets, and where the project names them."""

    targets: Targets
    place: str
    toolkits: tuple[Release, ...] = ()  # that it is for, if the project says
    verbatim: Settings | None = None  # the job's own words, where only the project knows which code they stand for

    def lacking_in(self, cuda: Release) -> Targets:
        """Return the targets that a toolkit cannot build."""
        known = toolkits().get(cuda)
        return tuple(target for target in self.targets if known and target.code not in known.codes)


class ShippedTargets:
    """The lists of one build, which may depend on the toolkit."""

    def __init__(self, found: Findings, job: CitedText) -> None:
        self._found = found
        given = assignments(job)
        followed = _followed_variables(found, given)
        self.in_the_release = [each for name in followed for each in _released_lists(job, given, name, found)]
        # What the job says of targets, in case none of it can be followed to this build.
        self.hints = [each for each in given if names_targets(each.name) and re.fullmatch(_LIST, each.value)]
        self.hints += [each for each in given if each.name in followed and "$" in each.value]

    def own(self, cuda: Release) -> NamedTargets | None:
        """Return the targets that the build files fix or have as their default, or None if they have none."""
        return _own_list(self._found.code_for(replace(self._found.facts, cuda=cuda)))

    def released(self, cuda: Release) -> NamedTargets | None:
        """Return the release job's list for a toolkit, or else for the nearest older one, or for any."""

        def fit(candidate: NamedTargets) -> tuple[bool, bool, bool, Release]:
            older = [release for release in candidate.toolkits if release <= cuda]
            is_from_a_workflow = "Dockerfile" not in candidate.place
            is_in_reach = bool(older) or not candidate.toolkits
            return is_from_a_workflow, bool(candidate.targets), is_in_reach, max(older, default=(0, 0))

        return max(self.in_the_release, key=fit, default=None)

    def shipped(self, cuda: Release) -> NamedTargets | None:
        """Return the list that ships with a toolkit, or None if nothing names one."""
        return self.released(cuda) or self.own(cuda)


def _own_list(code: CitedText) -> NamedTargets | None:
    if defaults := list(_default_lists(code)):
        first, place = defaults[0]
        alike = [match[2] for match, _ in defaults if match[1] == first[1] and match.string is first.string]
        return NamedTargets(_parsed(" ".join(alike)), place)
    flags = list(code.find(_FLAG))
    if not flags or (COMPUTES_TARGETS.search(code.text) and _ASKS_THE_GPU.search(code.text)):
        return None
    return NamedTargets(_parsed(" ".join(match[1] or "" for match, _ in flags)), flags[0][1])


def _default_lists(code: CitedText) -> Iterator[tuple[re.Match[str], str]]:
    text = code.text
    # Where flags are made of a number that no GPU gives, a variable with a vaguer name holds the choice.
    is_made_into_flags = re.search(r"(?:sm|compute)_[{$%]|-arch[= ]\$", text) and not _ASKS_THE_GPU.search(text)
    for match, place in code.find(_DEFAULT_LIST):
        before = match.string[match.string.rfind("\n", 0, match.start()) + 1 : match.start()]
        is_a_test = re.search(r"(?i)if\b|FIND|REMOVE|FILTER", before) and "=" not in match[0]
        is_named_so = names_targets(match[1]) or (is_made_into_flags and _VAGUE_NAME.search(match[1]))
        if is_named_so and not _NOT_A_CHOICE.search(match[1]) and not is_a_test and _parsed(match[2]):
            yield match, place


def _followed_variables(found: Findings, given: list[Assignment]) -> list[str]:
    """Return the variables from which a build takes its targets."""
    text = found.code_for(found.facts).text
    names = dict.fromkeys(each.name for each in given if each.name.isupper() and is_own_list_of_targets(each.name))
    own = [name for name in names if name in found.options or (found.build == "cmake" and f"${{{name}}}" in text)]
    if found.arch_lists:
        return own
    usual = [*(["TORCH_CUDA_ARCH_LIST"] if found.uses_torch else []), "CMAKE_CUDA_ARCHITECTURES", "CUDAARCHS"]
    has_fixed_flags = _FLAG.search(text) and not COMPUTES_TARGETS.search(text)
    return own + [name for name in usual if name in text or not has_fixed_flags]


def _released_lists(job: CitedText, given: list[Assignment], variable: str, found: Findings) -> Iterator[NamedTargets]:
    """Yield the lists that reach a variable: at once, through other variables, or through a workflow's matrix."""
    names = {variable}
    for _ in range(_MOST_HANDOVERS):
        references = " ".join(each.value for each in given if each.name in names and "$" in each.value)
        names |= set(re.findall(r"(?:\$\{?|\.)([A-Za-z_][\w-]*)", references))
    spelled = found.options.get(variable, as_variable if variable in _OF_THE_ENVIRONMENT else as_cmake_argument)
    last: dict[str, str] = {}
    for name, value, place in given:
        if name not in names or is_for_another_platform(name):
            continue
        if chosen := re.match(rf"\$\{{\{{.*?&& '({_LIST})'", value):  # in a workflow's expression
            value = chosen[1]
        value = last.get(name, "$").join(re.split(rf"\$\{{?{name}\b\}}?", value)).strip(" ;'")  # it may add to itself
        targets = _parsed(value) if re.fullmatch(_LIST, value) else ()
        can_be_passed = spelled is not as_cmake_argument or found.build == "cmake"
        is_a_keyword = name == variable and can_be_passed and _KEYWORD.fullmatch(value)
        if targets or is_a_keyword:
            last[name] = value
            # CMake builds PTX for a bare number, but a project's own variable need not.
            has_a_placeholder = variable in found.arch_lists.given and re.search(r"[.-]", value)
            is_unclear = is_a_keyword or (is_own_list_of_targets(variable) and not has_a_placeholder)
            verbatim = spelled(Assignment(variable, value, place)) if is_unclear else None
            yield NamedTargets(targets, place, _toolkits_for(job, place), verbatim)


def _toolkits_for(job: CitedText, place: str) -> tuple[Release, ...]:
    """Return the toolkits that a line is for, by its file's name or by the case that it stands in."""
    name, _, number = place.rpartition(":")
    lines = job[name].split("\n")[: int(number)][-_LINES_OF_A_CASE:]
    found: list[Release] = []
    for line in reversed(lines):
        if found and not line.rstrip(" \\").endswith("||"):
            break
        found += toolkits_in(_OF_TARGETS.split(line)[0])
        if _ENDS_A_CASE.match(line):
            break
    return tuple(found or toolkits_in(name))


def _parsed(text: str) -> Targets:
    try:
        return parse_archs(text)
    except ValueError:
        return ()
