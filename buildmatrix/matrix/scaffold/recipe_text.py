"""Writes a project's first recipe, with the file and line behind each choice."""

import json
import re
from dataclasses import replace
from pathlib import Path

from buildmatrix.matrix.scaffold import versions
from buildmatrix.matrix.scaffold.archs_plan import ArchsPlan, plan_archs
from buildmatrix.matrix.scaffold.cited_text import CitedText
from buildmatrix.matrix.scaffold.conditions import Facts
from buildmatrix.matrix.scaffold.examination import examine
from buildmatrix.matrix.scaffold.findings import Findings, Settings, name_in
from buildmatrix.matrix.scaffold.packages import mention_of
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.matrix.scaffold.release_job import release_job
from buildmatrix.matrix.scaffold.sources import built_sources, built_units
from buildmatrix.matrix.scaffold.targets import ShippedTargets
from buildmatrix.matrix.scaffold.versions import Choice
from buildmatrix.matrix.toolkits import DEFAULT_CUDA, release_of
from buildmatrix.worker.building.products.side_products import is_side_product

_CUDA_IN_OTHER_FILES = re.compile(r"cuda_sources|(?:project|enable_language)\s*\([^)]*\bCUDA\b|LANGUAGE CUDA|-x cu\b")
_MOST_NOTES = 6
_OPENING = [
    "# `buildmatrix probe` tries this recipe in seconds, and `buildmatrix run` builds and compares its variants.",
    "schema = 1",
]


def recipe_text(folder: Path) -> str:
    """Return a first recipe for the project in a folder, with comments on what to try next."""
    files = ProjectFiles(folder)
    found, job, suite = examine(files), release_job(files), _suite(files)
    runs_the_project = suite is not None or found.build == "import"
    code, units = found.code_for(found.facts), built_units(files, found)
    torches = versions.fitting_torches(found, code, runs_the_project)
    cuda, archs, libraries = None, ArchsPlan(), {}
    if files.has_cuda or _CUDA_IN_OTHER_FILES.search(found.text):
        sources = built_sources(files, units, found.facts)
        targets = ShippedTargets(found, job)
        cuda = versions.cuda_for(torches, job, sources, targets.shipped)
        release = release_of(cuda.version) or DEFAULT_CUDA
        archs = plan_archs(found, targets, release)
        code = found.code_for(replace(found.facts, cuda=release))
        # torch's wheels bring these libraries' headers, so such a project needs only those that it links.
        libraries = versions.cuda_libraries(code if torches else CitedText(code | sources))
    torch = versions.torch_for(cuda.version if cuda else None, torches, job)
    sections = [
        _OPENING,
        _other_builds_lines(files, found, units),
        _project_lines(found, archs),
        _env_lines(found, archs),
        _environment_lines(versions.pip_list(found, runs_the_project), libraries, found),
        _matrix_lines(torch, cuda),
        _archs_lines(archs),
        _flags_lines(versions.standard_to_force(code, torch.version) if torch and found.uses_torch else None),
        _bench_lines(suite),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"


def toml(value: object) -> str:
    """Return a value as TOML, which writes strings, booleans and lists of them as JSON does."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{name} = {toml(item)}" for name, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _comment(text: str) -> str:
    """Return a comment of one line, whatever the project's names hold."""
    return "# " + "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _line(text: str, reason: str = "", is_on: bool = True) -> str:
    line = text if is_on else _comment(text)
    return f"{line}  {_comment(reason)}" if reason else line


def _array(key: str, items: list[str]) -> list[str]:
    if not items:
        return []
    return [f"{key} = [", *(f"    {item}" for item in items), "]"]


def _suite(files: ProjectFiles) -> str | None:
    for name in ("benchmarks", "benchmark", "bench", "tests/benchmarks", "tests", "test"):
        tests = [
            test for test in files.named("test_*.py", "bench_*.py", "*_test.py") if test.rpartition("/")[0] == name
        ]
        if any(re.search(r"def test\w*\([^)]*\bbenchmark\b", files.text(test)) for test in tests):
            return name
    return None


def _other_builds_lines(files: ProjectFiles, found: Findings, units: list[str]) -> list[str]:
    kernels = {name for name in files.named("*.cu") if not is_side_product(name)}
    built = len(kernels.intersection(units))
    lines = []
    if built < len(kernels) / 2:
        lines.append(f"This build seems to compile only {built} of the project's {len(kernels)} .cu files.")
    if found.other_builds:
        lines.append("Other candidates, which this recipe leaves out. For one of them, run `buildmatrix init FOLDER`:")
        lines += [f"  {folder} ({place})" for folder, place in found.other_builds.items()]
    return list(map(_comment, lines))


def _settings(found: Findings, archs: ArchsPlan) -> tuple[Settings, Settings]:
    """Return the settings that are on, and those that are only offered."""
    return found.places + found.switches + archs.settings, archs.offered


def _project_lines(found: Findings, archs: ArchsPlan) -> list[str]:
    keys = {"source": found.source != "." and found.source, "command": found.command, "load": ", ".join(found.load)}
    lines = ["[project]", _line(f"build = {toml(found.build)}", found.place)]
    lines += [f"{key} = {toml(value)}" for key, value in keys.items() if value]
    arguments = [
        _line(f"{toml(word)},", settings.cited.get(name_in(word), ""), is_on)
        for settings, is_on in zip(_settings(found, archs), (True, False), strict=True)
        for word in settings.args
    ]
    lines += _array("args", arguments)
    if archs.imposes:
        lines.append(_line("impose_archs = true", archs.imposes, archs.is_on))
    if found.build == "setuptools":
        lines.append('# artifacts = ["dist/*.whl"]  # to measure the wheel, not the libraries')
    return lines + [
        _comment(f"{place} also sets {name}={value}") for name, value, place in found.also_set[:_MOST_NOTES]
    ]


def _env_lines(found: Findings, archs: ArchsPlan) -> list[str]:
    lines = []
    for settings, is_on in zip(_settings(found, archs), (True, False), strict=True):
        for name, value in settings.env.items():
            places = [settings.cited.get(each, found.place) for each in Settings({name: value}).given]
            lines.append(_line(f"{name} = {toml(value)}", ", ".join(places), is_on))
    return ["[project.env]", *lines] if lines else []


def _environment_lines(pip: list[str], libraries: dict[str, str], found: Findings) -> list[str]:
    code = found.code_for(Facts())
    places = {
        package: code.place_of(f"[\"']{re.escape(package)}[\"']") or code.place_of(mention_of(package))
        for package in pip
    }
    packages = _array("pip", [_line(f"{toml(package)},", place) for package, place in places.items()])
    return [
        "[environment]",
        *(packages or ["pip = []  # what the build and the suite import"]),
        *_array("cuda_libraries", [_line(f"{toml(name)},", place) for name, place in libraries.items()]),
    ]


def _matrix_lines(torch: Choice | None, cuda: Choice | None) -> list[str]:
    lines = ["[matrix]"]
    if cuda:
        lines.append(_line(f"cuda = {toml([cuda.version])}", cuda.reason or ("torch's" if torch else "the default")))
    if torch:
        lines.append(_line(f"torch = {toml([torch.version])}", torch.reason or "the newest"))
    lines.append('compiler = ["gcc@12"]  # each value added to an axis is built and compared, like "clang@20"')
    return lines


def _archs_lines(archs: ArchsPlan) -> list[str]:
    if not archs.lists:
        return []
    return [
        *map(_comment, archs.notes),
        _line("[matrix.archs]", is_on=archs.is_on),
        *(_line(f"{label} = {toml(text)}", archs.place, archs.is_on) for label, text in archs.lists.items()),
    ]


def _flags_lines(standard: tuple[int, str] | None) -> list[str]:
    if standard is None:
        return []
    year, place = standard
    flags = [f"-std=c++{year}"]
    return [
        _line("[matrix.flags]", f"torch needs a newer C++ standard than {place} names"),
        f"cxx{year} = {toml({'nvcc': flags, 'cxx': flags})}",
    ]


def _bench_lines(suite: str | None) -> list[str]:
    if suite:
        return ["[bench]", f"suite = {toml(suite)}"]
    return [
        "# To compare runtime too, name a folder of pytest-benchmark tests, or a command that writes its times:",
        "# [bench]",
        '# suite = "benchmarks"',
    ]
