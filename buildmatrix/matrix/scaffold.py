"""Looks at a project's build files, and writes a first recipe for it."""

import ast
import json
import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement

from buildmatrix.decoding import read_text
from buildmatrix.errors import InputError
from buildmatrix.matrix.cuda_libraries import libraries_named_in
from buildmatrix.matrix.toolkits import DEFAULT_CUDA, DEFAULT_TORCH, cuda_of_torch, named

_ALWAYS_THERE = {"torch", "setuptools", "wheel", "ninja", "cmake", "pip", "packaging", "pytest"}
_VARIABLE_READ = re.compile(r"""(?:getenv\(|environ\.get\(|environ\[)\s*["'](\w+)["'](?:\s*,\s*["']([^"']*)["'])?""")
_VENDORED = re.compile(r"(^|/)(\.\w+|venv|site-packages|third_party|cutlass|build)/")
_ARCH_FLAG = r"(?:--?gencode|--generate-code|--?arch|--gpu-architecture|--?code)[= ]+\S+"


@dataclass
class Findings:
    """What a project's build files say about how to build it."""

    build: str
    uses_torch: bool
    command: str | None = None
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    requirements: list[str] = field(default_factory=list)
    fixed_archs: bool = False  # the project names its targets, and offers no way to choose them


def _read(path: Path) -> str:
    return read_text(path) if path.is_file() else ""


def _without_comments(text: str) -> str:
    return re.sub(r"^\s*#.*", "", text, flags=re.MULTILINE)


def examine(folder: Path) -> Findings:
    """Return how the project in a folder is built. Raises InputError if it has no known build file."""
    try:
        pyproject = tomllib.loads(_read(folder / "pyproject.toml"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{folder / 'pyproject.toml'}: not valid TOML: {error}. Correct it first.") from None
    setup = _read(folder / "setup.py")
    backend = pyproject.get("build-system", {}).get("build-backend", "")
    cmake = _without_comments(_read(folder / "CMakeLists.txt"))
    makefile = next(filter(None, (_read(folder / name) for name in ("GNUmakefile", "Makefile", "makefile"))), "")
    setup_builds_code = bool(re.search(r"ext_modules|Extension|cpp_extension", setup))
    if backend.startswith(("scikit_build_core", "mesonpy")) or "skbuild" in setup:
        found = _python_project("wheel", pyproject, setup, cmake)
        found.fixed_archs = _cmake_fixes_archs(cmake)
    elif setup_builds_code or "ext-modules" in pyproject.get("tool", {}).get("setuptools", {}):
        found = _python_project("setuptools", pyproject, setup, cmake)
    elif cmake:
        found = _cmake_project(cmake)
    elif makefile:
        found = _make_project(_without_comments(makefile).replace("\\\n", " "))
    elif setup or backend:
        found = _python_project("setuptools" if setup else "wheel", pyproject, setup, cmake)
    else:
        raise InputError(
            f"{folder}: has no setup.py, pyproject.toml, CMakeLists.txt or Makefile. "
            'Name the folder that does, or write a recipe with build = "command".'
        )
    return found


def _python_project(build: str, pyproject: dict[str, Any], setup: str, cmake: str) -> Findings:
    requirements = [
        *pyproject.get("build-system", {}).get("requires", []),
        *pyproject.get("project", {}).get("dependencies", []),
        *_setup_requirements(setup),
    ]
    uses_torch = bool(re.search(r"\b(import|from) torch\b|find_package\(\s*Torch", setup + cmake))
    found = Findings(
        build, uses_torch or any(re.match(r"torch\b(?![-_])", r) for r in requirements), requirements=requirements
    )
    variables = dict(_VARIABLE_READ.findall(setup))
    for name, default in variables.items():
        yes = "TRUE" if re.search(rf"{name}.{{0,40}}==\s*.TRUE", setup) else "1"
        if name == "FORCE_CUDA" and "FORCE_ONLY_CUDA" in variables:
            continue
        if re.search(r"(FORCE|FORCE_ONLY|WITH|USE|BUILD|ENABLE)_CUDA$|FORCE_BUILD$", name):
            found.env[name] = yes
        elif re.search(r"(CUDA|GPU|SM|NVCC)_?ARCH", name) and name not in ("TORCH_CUDA_ARCH_LIST", "CUDAARCHS"):
            is_dotted = "." in default or (not default and name.endswith("ARCH_LIST"))
            found.env[name] = "{archs}" if is_dotted else "{archs_numbers}"
    if any(re.match(r"setuptools[-_]scm", requirement) for requirement in requirements) or "setuptools_scm" in setup:
        found.env["SETUPTOOLS_SCM_PRETEND_VERSION"] = "0"
    can_choose = "TORCH_CUDA_ARCH_LIST" in setup or any("{archs" in value for value in found.env.values())
    found.fixed_archs = bool(re.search(r"arch=(compute|sm)_", _without_comments(setup))) and not can_choose
    return found


def _setup_requirements(setup: str) -> list[str]:
    """Return the requirements in setup.py's literal lists. The file is read, never run."""
    try:
        nodes = list(ast.walk(ast.parse(setup)))
    except (SyntaxError, ValueError):
        return []
    names = ("install_requires", "setup_requires")
    lists = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg in names]
    lists += [n.value for n in nodes if isinstance(n, ast.Assign) and getattr(n.targets[0], "id", "").lower() in names]
    items = [item for node in lists if isinstance(node, ast.List | ast.Tuple) for item in node.elts]
    return [item.value for item in items if isinstance(item, ast.Constant) and isinstance(item.value, str)]


def _cmake_fixes_archs(cmake: str) -> bool:
    sets_list = re.search(r"^set\s*\(\s*CMAKE_CUDA_ARCHITECTURES\s+(?![^)]*(CACHE|\$\{))", cmake, re.M | re.I)
    return bool(sets_list or re.search(r"arch=(compute|sm)_\d|PROPERT\w+[^)]*\sCUDA_ARCHITECTURES\s+\"?\d", cmake))


def _cmake_project(cmake: str) -> Findings:
    found = Findings(
        "cmake", bool(re.search(r"find_package\s*\(\s*Torch", cmake)), fixed_archs=_cmake_fixes_archs(cmake)
    )
    switches = re.findall(
        r"option\s*\(\s*(\w*(?:USE|WITH|ENABLE|BUILD)_CUDA|[A-Z]+_CUDA)\s[^)]*\bOFF\s*\)", cmake, re.I
    )
    found.args = [f"-D{name}=ON" for name in switches]
    own_lists = re.findall(r"set\s*\(\s*(?!CMAKE_)(\w*ARCH\w*)\s+\"?(\d[\d.;]*)\"?\s+CACHE", cmake, re.I)
    for name, default in own_lists:
        placeholder = "{archs}" if "." in default else "{archs_numbers}"
        found.args.append(f"-D{name}={placeholder}")
    found.requirements = [name for name in ("pybind11", "nanobind") if re.search(rf"find_package\s*\(\s*{name}", cmake)]
    return found


def _make_project(makefile: str) -> Findings:
    if re.search(r"\$[({]CUDAFLAGS", makefile) and not re.search(r"^CUDAFLAGS\s*:?=", makefile, re.MULTILINE):
        return Findings("command", "torch" in makefile, command="make")
    found = Findings("make", "torch" in makefile)
    for line, name, value in re.findall(r"^((\w+)\s*[:?]?=[ \t]*(.*))$", makefile, re.MULTILINE):
        if re.fullmatch(r"\S*/nvcc\s*", value):
            found.args.append(f"{name}=nvcc")
        elif re.search(_ARCH_FLAG, value):
            # With the Makefile's own targets taken out, the recipe's are added to each nvcc call.
            found.args.append(f"{name}={' '.join(re.sub(_ARCH_FLAG, '', value).split())}")
            makefile = makefile.replace(line, "")
    found.fixed_archs = bool(re.search(r"(gencode|arch)[= ]+(arch=|sm_|compute_|native|\$)", makefile))
    return found


def _torch_and_pip(found: Findings) -> tuple[str, list[str]]:
    torch = DEFAULT_TORCH
    pip = {}
    for text in found.requirements:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            continue
        if requirement.name.lower() == "torch":
            torch = next((s.version.replace("*", "0") for s in requirement.specifier if s.operator == "=="), torch)
        elif requirement.name.lower() not in _ALWAYS_THERE:
            pip[requirement.name.lower()] = str(requirement)
    return torch, list(pip.values())


def _cuda_libraries(folder: Path, uses_torch: bool) -> list[str]:
    """Return the parts of the toolkit that the project's files name.

    torch's wheels bring these libraries' headers, so such a project needs only those that it links.
    """
    patterns = ["CMakeLists.txt", "*.cmake", "[Mm]akefile"]
    if not uses_torch:
        patterns += ["*.cu", "*.cuh", "*.h", "*.cpp"]
    paths = [
        path
        for pattern in patterns
        for path in folder.rglob(pattern)
        if not _VENDORED.search(str(path.relative_to(folder)))
    ]
    text = "\n".join(line for path in paths for line in re.findall(r"^.*(?:include|-l|CUDA).*", _read(path), re.M))
    linked = re.findall(r"libraries\s*=\s*\[([^]]*)", _read(folder / "setup.py"))
    return libraries_named_in(" -l".join([text, *re.findall(r"\w+", " ".join(linked))]))


def _suite(folder: Path) -> str | None:
    for name in ("benchmarks", "benchmark", "bench", "tests/benchmarks", "tests", "test"):
        files = [path for pattern in ("test_*.py", "bench_*.py", "*_test.py") for path in (folder / name).glob(pattern)]
        if any(re.search(r"def test\w*\([^)]*\bbenchmark\b", _read(path)) for path in files):
            return name
    return None


def recipe_text(folder: Path) -> str:
    """Return a first recipe for the project in a folder, with comments on what to try next."""
    found = examine(folder)
    torch, pip = _torch_and_pip(found)
    has_cuda = any(folder.rglob("*.cu"))
    libraries = _cuda_libraries(folder, found.uses_torch) if has_cuda else []
    sections = [
        [
            "# `buildmatrix plan` checks this recipe, and `buildmatrix run` builds and compares its variants.",
            "schema = 1",
        ],
        _project_lines(found),
        _environment_lines(pip, libraries),
        _matrix_lines(torch if found.uses_torch else None, has_cuda),
    ]
    if has_cuda:
        sections.append(_archs_lines(found))
    sections.append(_bench_lines(_suite(folder)))
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _toml(value: str | list[str]) -> str:
    """Return a value as TOML, which writes strings and lists of them as JSON does."""
    return json.dumps(value, ensure_ascii=False)


def _project_lines(found: Findings) -> list[str]:
    lines = ["[project]", f"build = {_toml(found.build)}"]
    if found.command:
        lines.append(f"command = {_toml(found.command)}")
    if found.args:
        lines.append(f"args = {_toml(found.args)}")
    if found.env:
        pairs = ", ".join(f"{name} = {_toml(value)}" for name, value in found.env.items())
        lines.append(f"env = {{ {pairs} }}  # variables that setup.py reads")
    if found.build == "setuptools":
        lines.append('# artifacts = ["dist/*.whl"]  # to measure the wheel, not the libraries')
    return lines


def _environment_lines(pip: list[str], libraries: list[str]) -> list[str]:
    lines = ["[environment]", f"pip = {_toml(pip)}  # what the build and the suite import"]
    if libraries:
        lines.append(f"cuda_libraries = {_toml(libraries)}  # named in the project's files")
    return lines


def _matrix_lines(torch: str | None, has_cuda: bool) -> list[str]:
    lines = ["[matrix]"]
    if has_cuda:
        cuda = named(cuda_of_torch(torch) or DEFAULT_CUDA)
        lines.append(f"cuda = {_toml([cuda])}")
    if torch:
        lines.append(f"torch = {_toml([torch])}")
    lines.append('compiler = ["gcc@12"]  # each value added to an axis is built and compared, like "clang@20"')
    return lines


def _archs_lines(found: Findings) -> list[str]:
    lists = ['ampere = "8.0"', 'wide = "8.0;9.0"']
    if not found.fixed_archs:
        return ["[matrix.archs]  # the first is the baseline", *lists]
    advice = "The project fixes its own architectures. Once it lets them be chosen, compare lists:"
    return [f"# {line}" for line in (advice, "[matrix.archs]", *lists)]


def _bench_lines(suite: str | None) -> list[str]:
    if suite:
        return ["[bench]", f"suite = {_toml(suite)}"]
    return ["# To compare runtime too, name a folder of pytest-benchmark tests:", "# [bench]", '# suite = "benchmarks"']
