"""Projects that CMake builds."""

import re
from functools import partial

from buildmatrix.matrix.scaffold.cited_text import CitedText
from buildmatrix.matrix.scaffold.conditions import Facts, plain_value
from buildmatrix.matrix.scaffold.findings import (
    CHOOSES_A_BACKEND,
    TURNS_CUDA_OFF,
    Assignment,
    Findings,
    Spelling,
    as_cmake_argument,
    is_own_list_of_targets,
    placeholder_like,
    turns_cuda_on,
)
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.matrix.scaffold.systems.cmake_code import QUOTED, cmake_code

_OPTION = re.compile(rf"\b\w*option\s*\(\s*(\w+)\s+{QUOTED}\s*([^\s)]*)", re.IGNORECASE)
_CACHED = re.compile(r'\bset\s*\(\s*(\w+)\s+"?([^"\s]*)"?\s+CACHE\s+(\w+)', re.IGNORECASE)
_PLAINLY_CUDA = re.compile(r"(?:[A-Za-z0-9]+_)?CUDA")
_FOR_THIS_MACHINE = re.compile(r"(?:\w+_)?NATIVE(?:_ARCH\w*)?")


def cmake_project(files: ProjectFiles) -> Findings:
    """Return the findings for a project with a CMakeLists.txt at its top."""
    found = Findings("cmake", partial(cmake_code, files))
    code = found.code_for(Facts())
    found.place = code.place_of(r"(?i)\bproject\s*\(") or f"{files.cited('CMakeLists.txt')}:1"
    read_options(code, found, as_cmake_argument, {})
    built = found.code_for(found.facts).text
    found.uses_torch = bool(re.search(r"find_package\s*\(\s*Torch", built))
    found.build_requirements = re.findall(r"find_package\s*\(\s*(pybind11|nanobind)", built)
    return found


def read_options(code: CitedText, found: Findings, spelled: Spelling, defaults: dict[str, object]) -> None:
    """Add to the findings the options that turn CUDA on, and those that take a list of targets.

    `defaults` are what a Python build passes in place of the options' own.
    """
    cmake = code.text
    for match, place in (*code.find(_OPTION), *code.find(_CACHED)):
        name, default = match[1], str(defaults.get(match[1], match[2]))
        found.options[name] = spelled
        if match.re is _OPTION or match[3].upper() == "BOOL":
            value = _switch(name, plain_value(default), cmake)
        else:
            value = _backend(name, default, cmake)
            if is_own_list_of_targets(name) and _takes_a_list(name, default, cmake):
                found.arch_lists += spelled(Assignment(name, placeholder_like(name, default), place))
        if value:
            found.switches += spelled(Assignment(name, value, place))


def _switch(name: str, default: bool | str, cmake: str) -> str | None:
    if TURNS_CUDA_OFF.fullmatch(name):
        return "OFF" if default is True else None
    if _FOR_THIS_MACHINE.fullmatch(name):  # what is built for the GPU at hand is not what ships
        return "OFF" if default and re.search(r'(?:ARCHITECTURES\s+"?|-arch=)native', cmake) else None
    return "ON" if (turns_cuda_on(name) or _PLAINLY_CUDA.fullmatch(name)) and not default else None


def _backend(name: str, default: str, cmake: str) -> str | None:
    if not CHOOSES_A_BACKEND.fullmatch(name) or default.lower() not in ("cpu", "none", "host", ""):
        return None
    choice = re.search(rf'\b{name}\b[^\n]*?[\s"(](cuda|CUDA)[\s",)]', cmake)
    return choice[1] if choice else None


def _takes_a_list(name: str, default: str, cmake: str) -> bool:
    is_numbers = re.fullmatch(r"(?:[\d.;]|-real|-virtual)*|\$\{\w+\}", default)
    is_a_list = ";" in default or re.search(rf"(?:foreach|list|CUDA_ARCHITECTURES)\b[^\n]*\b{name}\b", cmake, re.I)
    return bool(is_numbers and is_a_list)
