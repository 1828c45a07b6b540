"""Projects that make builds."""

import re
from collections.abc import Iterator
from functools import partial

from buildmatrix.matrix.scaffold.cited_text import CitedText
from buildmatrix.matrix.scaffold.conditions import Facts, plain_value
from buildmatrix.matrix.scaffold.findings import Assignment, Findings, Settings, as_make_argument, turns_cuda_on
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.matrix.scaffold.systems.make_code import ASSIGNMENT, make_code

_NAMES_THE_TOOLKIT = re.compile(r"CUDA\w*(?:PATH|HOME|DIR|ROOT|TOOLKIT|PREFIX)|CUDA", re.IGNORECASE)
_TOOLKIT_FOLDER = re.compile(r'"?(?:/usr|/\S*cuda[\d.-]*)/?"?\s*(?:#.*)?', re.IGNORECASE)
_PROGRAM = re.compile(r'"?/\S*/(nvcc|gcc|g\+\+)(?:-[\d.]+)?"?(\s.*)?')
_CONDITION = re.compile(r"^ *(?:ifeq\s*\(\s*\$[({](\w+)[)}]\s*,\s*(1|yes|true|on)\s*\)|ifdef\s+(\w+))", re.M | re.I)
_GIVEN_TO_EVERY_BUILD = ("CUDA_HOME", "CUDA_PATH")


def make_project(files: ProjectFiles) -> Findings:
    """Return the findings for a project with a Makefile at its top."""
    found = Findings("make", partial(make_code, files))
    code = found.code_for(Facts())
    makefile = code.text
    found.place = code.place_of(r"(?i)nvcc|\.cu\b") or code.place_of(r"\S")
    found.uses_torch = bool(re.search(r"import torch|-ltorch", makefile))
    found.options = {match[1] or match[3]: as_make_argument for match in _CONDITION.finditer(makefile)}
    found.places = sum(map(as_make_argument, _tool_paths(code)), Settings())
    found.switches = sum(map(as_make_argument, _switches(code)), Settings())
    takes_our_flags = re.search(r"\$[({]CUDAFLAGS", makefile) and not re.search(r"^CUDAFLAGS\s*:?=", makefile, re.M)
    if takes_our_flags and not found.places and not found.switches:
        found.build, found.command, found.options = "command", "make", {}
    return found


def _tool_paths(code: CitedText) -> Iterator[Assignment]:
    """Yield the values that point the Makefile's fixed paths at the variant's toolkit and compilers."""
    for match, place in code.find(ASSIGNMENT):
        name, operator, value = match.groups()
        if _NAMES_THE_TOOLKIT.fullmatch(name) and _TOOLKIT_FOLDER.fullmatch(value):
            if name not in _GIVEN_TO_EVERY_BUILD:
                yield Assignment(name, "$(CUDA_HOME)", place)
            elif operator != "?=":
                yield Assignment(name, "$(CUDACXX:/bin/nvcc=)", place)  # it cannot be set from itself
        elif program := _PROGRAM.fullmatch(value):
            yield Assignment(name, f"{program[1]}{(program[2] or '').partition('#')[0].rstrip()}", place)


def _switches(code: CitedText) -> Iterator[Assignment]:
    values = {name: value.strip() for name, _, value in ASSIGNMENT.findall(code.text)}
    for match, place in code.find(_CONDITION):
        name = match[1] or match[3]
        is_a_switch = turns_cuda_on(name) or re.fullmatch(r"GPU|(?:[A-Z0-9]+_)?CUDA", name)
        if is_a_switch and not plain_value(values.get(name, "")) and not name.startswith("NO_"):
            yield Assignment(name, match[2] or "1", place)
