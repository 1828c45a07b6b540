"""Projects that setuptools builds, or that are built as a wheel."""

import ast
import re

from buildmatrix.matrix.scaffold import cmake_projects
from buildmatrix.matrix.scaffold.findings import (
    CHOOSES_A_BACKEND,
    TURNS_CUDA_OFF,
    TURNS_CUDA_ON,
    Findings,
    Settings,
    is_own_list_of_targets,
    placeholder_like,
)
from buildmatrix.matrix.scaffold.packages import imported_packages
from buildmatrix.matrix.scaffold.project_files import ProjectFiles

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
    setup = files.setup
    runs_cmake = bool(files.cmake) and (build == "wheel" or "cmake" in setup.lower())
    found = Findings(build, text="\n".join([setup, files.text("pyproject.toml"), files.cmake if runs_cmake else ""]))
    found.uses_torch = bool(re.search(r"\b(import|from) torch\b|find_package\s*\(\s*Torch", found.text))
    found.build_requirements = [
        *files.pyproject.get("build-system", {}).get("requires", []),
        *_listed_in(files.source_text("setup.py"), "setup_requires"),
        *imported_packages(setup, files),
    ]
    found.run_requirements = [
        *files.pyproject.get("project", {}).get("dependencies", []),
        *_listed_in(files.source_text("setup.py"), "install_requires"),
    ]
    _read_variables(setup, found)
    if build == "setuptools":
        found.switches.args = list(dict.fromkeys(_SETUP_OPTION.findall(setup)))
    if runs_cmake and (build == "wheel" or "CMAKE_ARGS" in setup):
        found.switches += _through_a_variable(cmake_projects.switches(files.cmake))
        found.arch_lists += _through_a_variable(cmake_projects.arch_lists(files.cmake))
    return found


def _through_a_variable(arguments: list[str]) -> Settings:
    return Settings(env={"CMAKE_ARGS": " ".join(arguments)} if arguments else {})


def _read_variables(setup: str, found: Findings) -> None:
    reads = list(_VARIABLE_READ.finditer(setup))
    names = {read[1] or read[3] for read in reads}
    for read in reads:
        name, default, use = read[1] or read[3], (read[2] or "").strip(), setup[read.end() :][:_NEARBY]
        is_on = default.lower() in _TRUE
        if TURNS_CUDA_OFF.fullmatch(name):
            if is_on:
                found.switches.env[name] = "FALSE" if default == "TRUE" else "0"
        elif TURNS_CUDA_ON.fullmatch(name) or _ALSO_NEEDED.fullmatch(name):
            if not is_on and not (name == "FORCE_CUDA" and "FORCE_ONLY_CUDA" in names):
                found.switches.env.setdefault(name, _word_for_yes(default, use))
        elif CHOOSES_A_BACKEND.fullmatch(name) and default.lower() == "cpu":
            found.switches.env[name] = "CUDA" if default.isupper() else "cuda"
        elif is_own_list_of_targets(name) and _takes_semicolons(default, use):
            found.arch_lists.env[name] = placeholder_like(name, default)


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
    return ";" in default or bool(re.search(r"""["'\[];""", use))


def _listed_in(setup: str, name: str) -> list[str]:
    """Return the requirements in setup.py's literal lists of this name. The file is read, never run."""
    try:
        nodes = list(ast.walk(ast.parse(setup)))
    except (SyntaxError, ValueError):
        return []
    lists = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == name]
    lists += [n.value for n in nodes if isinstance(n, ast.Assign) and getattr(n.targets[0], "id", "").lower() == name]
    items = [item for node in lists if isinstance(node, ast.List | ast.Tuple) for item in node.elts]
    return [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]
