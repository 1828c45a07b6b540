"""Projects that make builds."""

import re

from buildmatrix.matrix.scaffold.findings import TURNS_CUDA_ON, Findings, Settings
from buildmatrix.matrix.scaffold.project_files import ProjectFiles

_ASSIGNMENT = re.compile(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*([:?]?=)[ \t]*(.*)$", re.MULTILINE)
_NAMES_THE_TOOLKIT = re.compile(r"CUDA\w*(?:PATH|HOME|DIR|ROOT|TOOLKIT|PREFIX)|CUDA", re.IGNORECASE)
_TOOLKIT_FOLDER = re.compile(r'"?(?:/usr|/\S*cuda[\d.-]*)/?"?\s*(?:#.*)?', re.IGNORECASE)
_PROGRAM = re.compile(r'"?/\S*/(nvcc|gcc|g\+\+)(?:-[\d.]+)?"?(\s.*)?')
_CONDITION = re.compile(r"^\s*(?:ifeq\s*\(\s*\$[({](\w+)[)}]\s*,\s*(1|yes|true|on)\s*\)|ifdef\s+(\w+))", re.M | re.I)
_GIVEN_TO_EVERY_BUILD = ("CUDA_HOME", "CUDA_PATH")


def make_project(files: ProjectFiles) -> Findings:
    """Return the findings for a project with a Makefile at its top."""
    makefile = files.makefile
    found = Findings("make", uses_torch=bool(re.search(r"import torch|-ltorch", makefile)), text=makefile)
    found.places = Settings(args=list(dict.fromkeys(_tool_paths(makefile))))
    found.switches = Settings(args=_switches(makefile))
    takes_our_flags = re.search(r"\$[({]CUDAFLAGS", makefile) and not re.search(r"^CUDAFLAGS\s*:?=", makefile, re.M)
    if takes_our_flags and not found.settings.args:
        found.build, found.command = "command", "make"
    return found


def _tool_paths(makefile: str) -> list[str]:
    """Return the arguments that point the Makefile's fixed paths at the variant's toolkit and compilers."""
    arguments = []
    for name, operator, value in _ASSIGNMENT.findall(makefile):
        if _NAMES_THE_TOOLKIT.fullmatch(name) and _TOOLKIT_FOLDER.fullmatch(value):
            if name not in _GIVEN_TO_EVERY_BUILD:
                arguments.append(f"{name}=$(CUDA_HOME)")
            elif operator != "?=":
                arguments.append(f"{name}=$(CUDACXX:/bin/nvcc=)")  # it cannot be set from itself
        elif program := _PROGRAM.fullmatch(value):
            arguments.append(f"{name}={program[1]}{(program[2] or '').partition('#')[0].rstrip()}")
    return arguments


def _switches(makefile: str) -> list[str]:
    values = {name: value.strip() for name, _, value in _ASSIGNMENT.findall(makefile)}
    arguments = []
    for compared, wanted, defined in _CONDITION.findall(makefile):
        name = compared or defined
        is_a_switch = TURNS_CUDA_ON.fullmatch(name) or re.fullmatch(r"GPU|(?:[A-Z0-9]+_)?CUDA", name)
        is_off = values.get(name, "").lower() in ("", "0", "no", "false", "off")
        if is_a_switch and is_off and not name.startswith("NO_"):
            arguments.append(f"{name}={wanted or 1}")
    return list(dict.fromkeys(arguments))
