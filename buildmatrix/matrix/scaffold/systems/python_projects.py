"""Projects that setuptools builds, or that are built as a wheel."""

import ast
import re

from buildmatrix.matrix.scaffold.cited_text import CitedText
from buildmatrix.matrix.scaffold.conditions import Facts
from buildmatrix.matrix.scaffold.findings import (
    CHOOSES_A_BACKEND,
    TURNS_CUDA_OFF,
    Assignment,
    Findings,
    Settings,
    as_variable,
    is_own_list_of_targets,
    placeholder_like,
    through_cmake_args,
    turns_cuda_on,
)
from buildmatrix.matrix.scaffold.packages import imported_packages
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.matrix.scaffold.systems import cmake_projects
from buildmatrix.matrix.scaffold.systems.cmake_code import cmake_code
from buildmatrix.matrix.scaffold.systems.python_code import parsed, python_code
from buildmatrix.worker.building.products.side_products import is_side_product

# Through os, or through a function of the project's with "env" or "flag" in its name.
_VARIABLE_READ = re.compile(
    r"""(?:environ\[|environ\.get\(|\w*(?:env|flag)\w*\((?:\s*["']--[\w-]+["']\s*,)?)\s*["']([A-Z]\w*)["']"""
    r"""(?:\s*,\s*(?:default\s*=\s*)?["']?([^"')]*))?|["']([A-Z]\w*)["'] (?:not )?in os\.environ"""
)
_ALSO_NEEDED = re.compile(r"\w*(?:FORCE_BUILD|WITH_OPS|CPP_EXT)")  # or the extension is downloaded, or left out
_SETUP_OPTION = re.compile(
    r"""["'](--(?:cuda|cpp)[-_]ext|--(?:with|force|enable|use)[-_]cuda|--cuda)["'] in sys\.argv"""
)
_TRUE = ("1", "true", "on", "yes")
_NEARBY = 300  # characters after a variable is read, in which its value is put to use


def builds_an_extension(files: ProjectFiles) -> bool:
    """Return whether setuptools is told to compile anything."""
    has_table = "ext-modules" in files.pyproject.get("tool", {}).get("setuptools", {})
    return has_table or bool(re.search(r"ext_modules|Extension\(|cpp_extension", files.setup))


def python_project(build: str, files: ProjectFiles) -> Findings:
    """Return the findings for the build system "setuptools" or "wheel"."""
    setup = python_code(files, files.setup_files, Facts())
    cmake = _cmake_file(files, setup.text) if build == "wheel" or "cmake" in setup.text.lower() else None
    tables = {files.cited(name): files.text(name) for name in ("pyproject.toml", "meson.build")}

    def code_for(facts: Facts) -> CitedText:
        run_by_it = cmake_code(files, Facts(cuda=facts.cuda) if setup else facts, cmake) if cmake else {}
        return CitedText(python_code(files, files.setup_files, facts) | tables | run_by_it)

    found = Findings(build, code_for)
    found.place = setup.place_of(r"\bsetup\(") or CitedText(tables).place_of("build-backend")
    found.uses_torch = bool(re.search(r"\b(import|from) torch\b|find_package\s*\(\s*Torch", found.text))
    found.build_requirements = [
        *files.pyproject.get("build-system", {}).get("requires", []),
        *_listed_in(files.source_text("setup.py"), "setup_requires"),
        *imported_packages(setup.text, files),
    ]
    found.run_requirements = [
        *files.pyproject.get("project", {}).get("dependencies", []),
        *_listed_in(files.source_text("setup.py"), "install_requires"),
    ]
    _read_variables(setup, found)
    if build == "setuptools":
        for option, place in setup.find(_SETUP_OPTION):
            found.switches += Settings(args=[option[1]], cited={option[1]: place})
    if cmake and (build == "wheel" or "CMAKE_ARGS" in setup.text):
        defines = files.pyproject.get("tool", {}).get("scikit-build", {}).get("cmake", {}).get("define", {})
        cmake_projects.read_options(cmake_code(files, Facts(), cmake), found, through_cmake_args, defines)
    return found


def _cmake_file(files: ProjectFiles, setup: str) -> str | None:
    """Return the CMakeLists.txt that a Python build runs: the one beside it, or the first in a folder that it names."""
    told = f"{setup}\n{files.text('pyproject.toml')}"
    names = [name for name in files.named("CMakeLists.txt") if not is_side_product(name)]
    return next((name for name in names if "/" not in name or re.search(_quoted_folder(name), told)), None)


def _quoted_folder(name: str) -> str:
    return rf"""["'/]{re.escape(name.rpartition("/")[0])}/?["']"""


def _read_variables(setup: CitedText, found: Findings) -> None:
    for read, place in setup.find(_VARIABLE_READ):
        name, default, use = read[1] or read[3], (read[2] or "").strip(), read.string[read.end() :][:_NEARBY]
        if name in found.switches.env:
            continue
        found.options[name] = as_variable
        if value := _switch(name, default, use):
            found.switches += as_variable(Assignment(name, value, place))
        elif is_own_list_of_targets(name) and _takes_semicolons(default, use):
            example = default or "".join(re.findall(r"[\d.]+(?:-real)?;", use))
            found.arch_lists += as_variable(Assignment(name, placeholder_like(name, example), place))
    # A switch for CUDA alone leaves out what the project builds for the CPU, so it is the last resort.
    env = found.switches.env
    if any(turns_cuda_on(name) and "ONLY" not in name for name in env):
        found.switches.env = {name: env[name] for name in env if "ONLY" not in name or TURNS_CUDA_OFF.fullmatch(name)}


def _switch(name: str, default: str, use: str) -> str | None:
    """Return the value that a variable needs for the CUDA code to be built, or None if it needs none."""
    is_on = default.lower() in _TRUE
    if TURNS_CUDA_OFF.fullmatch(name):
        return ("FALSE" if default == "TRUE" else "0") if is_on else None
    if turns_cuda_on(name) or _ALSO_NEEDED.fullmatch(name):
        return None if is_on else _word_for_yes(default, use)
    if CHOOSES_A_BACKEND.fullmatch(name) and default.lower() == "cpu":
        return "CUDA" if default.isupper() else "cuda"
    return None


def _word_for_yes(default: str, use: str) -> str:
    """Return the value that a switch is compared with, or else the opposite of its default in the same spelling."""
    compared = re.match(r"""[^\n]*?(?:==|\bin\b)\s*[({\[]?\s*["'](\w+)["']""", use)
    if compared and compared[1].lower() in _TRUE:
        return compared[1]
    return {"FALSE": "TRUE", "False": "True", "false": "true", "OFF": "ON"}.get(default, "1")


def _takes_semicolons(default: str, use: str) -> bool:
    """Return whether a variable takes a list of NVIDIA's targets as the placeholders spell one."""
    if re.search(r"[a-z]{3}", default.replace("None", "")):  # such as "native", or AMD's "gfx942"
        return False
    return ";" in default or bool(re.search(r"""["'\[\d];""", use))


def _listed_in(setup: str, name: str) -> list[str]:
    """Return the requirements in setup.py's literal lists of this name. The file is read, never run."""
    nodes = list(ast.walk(parsed(setup)))
    lists = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == name]
    lists += [n.value for n in nodes if isinstance(n, ast.Assign) and getattr(n.targets[0], "id", "").lower() == name]
    items = [item for node in lists if isinstance(node, ast.List | ast.Tuple) for item in node.elts]
    return [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]
