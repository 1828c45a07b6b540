"""The C, C++ and CUDA code that a build compiles."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import PurePosixPath

from buildmatrix.matrix.scaffold.cited_text import CitedText, blank
from buildmatrix.matrix.scaffold.conditions import BuildFileScope, Facts, is_for_another_platform
from buildmatrix.matrix.scaffold.findings import Findings
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.worker.building.products.side_products import is_side_product

_UNITS = ("*.cu", "*.cpp", "*.cc", "*.cxx", "*.c")
_HEADERS = ("*.cuh", "*.h", "*.hpp", "*.inl", "*.inc")
_GATHERS = re.compile(r"(?i)glob|walk\(|wildcard|listdir|iterdir|aux_source|[*%]\.c|[})]\w*\.c(?:u|pp)\b")
_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*+"|//.*|/\*[\s\S]*?(?:\*/|\Z)')
_DIRECTIVE = re.compile(r"(\n[ \t]*#[ \t]*(if|ifdef|ifndef|elif|else|endif)\b((?:.*\\\n)*.*))")
_CCCL_OF_CUDA_13 = {"CCCL_VERSION": 3_000_000, "CUB_VERSION": 300_000, "THRUST_VERSION": 300_000,
                    "CCCL_MAJOR_VERSION": 3, "CUB_MAJOR_VERSION": 3, "THRUST_MAJOR_VERSION": 3}  # fmt: skip
_AS_PYTHON = {"&&": " and ", "||": " or ", "!": " not "}
_INCLUDE = re.compile(r'#[ \t]*include[ \t]*[<"]([^>"\n]+)')


def built_units(files: ProjectFiles, found: Findings) -> list[str]:
    """Return the files that the build names, and those that it may gather unless only an idle branch names them."""
    code = found.code_for(found.facts)
    named = _paths_in(code.text)
    idle = _paths_in("\n".join(map(files.text, code))) - named
    folders = tuple(f"{name.rpartition('/')[0]}/" for name in files.named("CMakeLists.txt") if name not in code)
    left_out = tuple(folder for folder in folders if found.build == "cmake" and folder != "/")
    left_out += tuple(f"{folder}/" for folder in found.other_builds if not f"{found.folder}/".startswith(f"{folder}/"))
    units = files.named(*_UNITS)
    listed = {name for name in units if _ends_of(name) & named or f"{PurePosixPath(name).stem}.o" in named}
    if listed and not _GATHERS.search(code.text):
        return sorted(listed)
    homes = tuple(name[: name.rfind("/") + 1] for name in code)
    own = [name for name in units if name.startswith(homes)] or units
    products = [name for name in own if not is_side_product(name) and not is_for_another_platform(name)] or own
    return sorted(listed | {name for name in products if not name.startswith(left_out) and not _is_under(name, idle)})


def built_sources(files: ProjectFiles, units: list[str], facts: Facts) -> CitedText:
    """Return the units and the project's headers that they include, without comments and idle branches.

    Conditions on the toolkit are decided as for CUDA 13.
    """
    facts = replace(facts, cuda=(13, 0))
    by_name = defaultdict(list)
    for name in files.named(*_UNITS, *_HEADERS):
        by_name[name.rpartition("/")[2]].append(name)
    sources, waiting = CitedText(), units[::-1]
    while waiting:
        if (name := waiting.pop()) not in sources:
            sources[name] = _compiled(files.source_text(name), facts)
            for path in _INCLUDE.findall(sources[name]):
                fitting = [each for each in by_name[path.rpartition("/")[2]] if path.lstrip("./") in _ends_of(each)]
                beside = [each for each in fitting if each == name[: name.rfind("/") + 1] + path]
                waiting += beside or fitting
    return sources


def _paths_in(text: str) -> set[str]:
    """Return all that may be a path of a file or a folder, from after its last variable to its first wildcard."""
    return {path.strip("./") for path in re.findall(r"[\w./+-]+", text) if "/" in path or "." in path}


def _ends_of(name: str) -> set[str]:
    parts = name.split("/")
    return {"/".join(parts[start:]) for start in range(len(parts))}


def _is_under(name: str, paths: set[str]) -> bool:
    return bool(paths & (_ends_of(name) | _ends_of(name.rpartition("/")[0])))


def _compiled(text: str, facts: Facts) -> str:
    text = _COMMENT.sub(lambda match: match[0] if match[0].startswith('"') else blank(match[0]), text)
    first, *rest = _DIRECTIVE.split(f"\n{text}")
    scope, kept = BuildFileScope(facts, _CCCL_OF_CUDA_13), [first]
    for directive, word, test, body in zip(*(rest[part::4] for part in range(4)), strict=True):
        test = re.sub(r"defined|&&|\|\||!(?!=)|\\\n", lambda sign: _AS_PYTHON.get(sign[0], " "), test)
        scope.branch("if" if word.startswith("if") else word, f"not {test}" if word == "ifndef" else test)
        kept += [blank(directive), blank(body) if scope.is_reached is False else body]
    return "".join(kept)[1:]
