"""Writes a project's first recipe."""

import json
import re
from pathlib import Path

from buildmatrix.matrix.scaffold import versions
from buildmatrix.matrix.scaffold.examination import examine
from buildmatrix.matrix.scaffold.findings import Findings
from buildmatrix.matrix.scaffold.project_files import ProjectFiles

_CUDA_IN_OTHER_FILES = re.compile(r"cuda_sources|(?:project|enable_language)\s*\([^)]*\bCUDA\b|LANGUAGE CUDA|-x cu\b")
_OPENING = [
    "# `buildmatrix probe` tries this recipe in seconds, and `buildmatrix run` builds and compares its variants.",
    "schema = 1",
]


def recipe_text(folder: Path) -> str:
    """Return a first recipe for the project in a folder, with comments on what to try next."""
    files = ProjectFiles(folder)
    found = examine(files)
    suite = _suite(files)
    runs_the_project = suite is not None or found.build == "import"
    torch = versions.torch_for(files, found, runs_the_project)
    has_cuda = files.has_cuda or bool(_CUDA_IN_OTHER_FILES.search(found.text))
    cuda = versions.cuda_for(files, torch) if has_cuda else None
    libraries = versions.cuda_libraries(files, found, has_torch=torch is not None) if has_cuda else []
    sections = [
        _OPENING,
        _project_lines(found, imposes=has_cuda and versions.chooses_its_own_targets(found)),
        _environment_lines(versions.pip_list(found, runs_the_project), libraries),
        _matrix_lines(found, torch, cuda),
        _archs_lines(versions.arch_lists(found, cuda)) if cuda else [],
        _flags_lines(versions.standard_to_force(found, torch)),
        _bench_lines(suite),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def toml(value: object) -> str:
    """Return a value as TOML, which writes strings, booleans and lists of them as JSON does."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {toml(item)}" for name, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def _suite(files: ProjectFiles) -> str | None:
    for name in ("benchmarks", "benchmark", "bench", "tests/benchmarks", "tests", "test"):
        tests = [
            test for test in files.named("test_*.py", "bench_*.py", "*_test.py") if test.rpartition("/")[0] == name
        ]
        if any(re.search(r"def test\w*\([^)]*\bbenchmark\b", files.text(test)) for test in tests):
            return name
    return None


def _project_lines(found: Findings, imposes: bool) -> list[str]:
    settings = found.settings
    keys = {
        "source": None if found.source == "." else found.source,
        "build": found.build,
        "command": found.command,
        "load": ", ".join(found.load),
        "args": settings.args,
        "env": settings.env,
    }
    lines = ["[project]", *(f"{key} = {toml(value)}" for key, value in keys.items() if value)]
    if imposes:
        lines.append("impose_archs = true  # the project chooses targets; each variant's list takes their place")
    if found.other_builds:
        lines.append(f"# These folders have builds of their own, which this leaves out: {toml(found.other_builds)}")
    if found.build == "setuptools":
        lines.append('# artifacts = ["dist/*.whl"]  # to measure the wheel, not the libraries')
    return lines


def _environment_lines(pip: list[str], libraries: list[str]) -> list[str]:
    lines = ["[environment]", f"pip = {toml(pip)}  # what the build and the suite import"]
    if libraries:
        lines.append(f"cuda_libraries = {toml(libraries)}  # named in the project's files")
    return lines


def _matrix_lines(found: Findings, torch: str | None, cuda: str | None) -> list[str]:
    lines = ["[matrix]"]
    if cuda:
        lines.append(f"cuda = {toml([cuda])}")
    if torch:
        standard = versions.standard_of(found) if found.uses_torch else None
        lines.append(f"torch = {toml([torch])}" + (f"  # the build files name C++{standard}" if standard else ""))
    lines.append('compiler = ["gcc@12"]  # each value added to an axis is built and compared, like "clang@20"')
    return lines


def _archs_lines(lists: dict[str, str]) -> list[str]:
    return ["[matrix.archs]  # the first is the baseline", *(f"{label} = {toml(lists[label])}" for label in lists)]


def _flags_lines(standard: int | None) -> list[str]:
    if standard is None:
        return []
    flags = [f"-std=c++{standard}"]
    return [
        "[matrix.flags]  # torch needs a newer C++ standard",
        f"cxx{standard} = {toml({'nvcc': flags, 'cxx': flags})}",
    ]


def _bench_lines(suite: str | None) -> list[str]:
    if suite:
        return ["[bench]", f"suite = {toml(suite)}"]
    return [
        "# To compare runtime too, name a folder of pytest-benchmark tests, or a command that writes its times:",
        "# [bench]",
        '# suite = "benchmarks"',
    ]
