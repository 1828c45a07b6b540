"""Projects that CMake builds."""

import re

from buildmatrix.matrix.scaffold.findings import (
    CHOOSES_A_BACKEND,
    TURNS_CUDA_OFF,
    TURNS_CUDA_ON,
    Findings,
    Settings,
    is_own_list_of_targets,
    placeholder_like,
)
from buildmatrix.matrix.scaffold.project_files import ProjectFiles

_TEXT = r'"(?:[^"\\]|\\.)*"'
_OPTION = re.compile(rf"\b\w*option\s*\(\s*(\w+)\s+{_TEXT}\s*([^\s)]*)", re.IGNORECASE)
_CACHED = re.compile(r'\bset\s*\(\s*(\w+)\s+"?([^"\s]*)"?\s+CACHE\s+(\w+)', re.IGNORECASE)
_PLAINLY_CUDA = re.compile(r"(?:[A-Za-z0-9]+_)?CUDA")
_OFF = ("", "OFF", "FALSE", "NO", "0")
_ON = ("ON", "TRUE", "YES", "1")


def cmake_project(files: ProjectFiles) -> Findings:
    """Return the findings for a project with a CMakeLists.txt at its top."""
    cmake = files.cmake
    return Findings(
        "cmake",
        uses_torch=bool(re.search(r"find_package\s*\(\s*Torch", files.text("CMakeLists.txt"))),
        switches=Settings(args=switches(cmake)),
        arch_lists=Settings(args=arch_lists(cmake)),
        build_requirements=[
            name for name in ("pybind11", "nanobind") if re.search(rf"find_package\s*\(\s*{name}", cmake)
        ],
        text=cmake,
    )


def switches(cmake: str) -> list[str]:
    """Return the arguments that turn CUDA on."""
    cached = _CACHED.findall(cmake)
    options = [*_OPTION.findall(cmake), *((name, default) for name, default, kind in cached if kind.upper() == "BOOL")]
    arguments = []
    for name, default in options:
        if TURNS_CUDA_OFF.fullmatch(name):
            arguments += [f"-D{name}=OFF"] if default.upper() in _ON else []
        elif (TURNS_CUDA_ON.fullmatch(name) or _PLAINLY_CUDA.fullmatch(name)) and default.upper() in _OFF:
            arguments.append(f"-D{name}=ON")
    for name, default, _ in cached:
        choice = re.search(rf'\b{name}\b[^\n]*?[\s"(](cuda|CUDA)[\s",)]', cmake)
        if CHOOSES_A_BACKEND.fullmatch(name) and choice and default.lower() in ("cpu", "none", "host", ""):
            arguments.append(f"-D{name}={choice[1]}")
    return list(dict.fromkeys(arguments))


def arch_lists(cmake: str) -> list[str]:
    """Return the arguments that hand the project's own variables the list of targets."""
    arguments = []
    for name, default, kind in _CACHED.findall(cmake):
        is_numbers = bool(re.fullmatch(r"[\d.;]*|\$\{\w+\}", default))
        is_list = ";" in default or re.search(rf"(?:foreach|list|CUDA_ARCHITECTURES)\b[^\n]*\b{name}\b", cmake, re.I)
        if is_own_list_of_targets(name) and kind.upper() == "STRING" and is_numbers and is_list:
            arguments.append(f"-D{name}={placeholder_like(name, default)}")
    return list(dict.fromkeys(arguments))
