"""Reads the wrappers' log, and takes the variant's own paths out, so that two variants' commands can be compared."""

import json
import sys
from dataclasses import replace

from ..build_result import CompilerCall
from ..compiler_command import Kind, read, tool_of
from ..spec import BuildSpec, Home
from .products.side_products import is_cmake_trial
from .wrappers.shim import COMMANDS_FILE

# Stands for the folder that the build ran in. It starts with a slash because the path that it replaces does.
BUILD_FOLDER = "/<build-folder>"


def recorded_commands(home: Home, spec: BuildSpec) -> tuple[list[CompilerCall], list[CompilerCall]]:
    """Return the build's own compiler calls, and those with which CMake tries the compilers out."""
    log = home.tools / COMMANDS_FILE
    if not log.exists():
        return [], []
    calls: list[CompilerCall] = []
    trials: list[CompilerCall] = []
    for line in log.read_text().splitlines():
        try:
            call = CompilerCall(**json.loads(line))
        except ValueError:
            continue  # cut short by a time limit or a full disk
        call = _without_own_paths(call, home, spec)
        (trials if is_cmake_trial(call.sources, call.arguments) else calls).append(call)
    return calls, trials


def _without_own_paths(call: CompilerCall, home: Home, spec: BuildSpec) -> CompilerCall:
    places = {f"{home.source}/": "", str(home.source): ".", str(home.tools): "$TOOLS", str(home.root): "$VARIANT"}
    if sys.prefix != "/usr":
        places |= {f"{sys.prefix}/": "$PYTHON/", f"{sys.base_prefix}/": "$PYTHON/"}
    # The recipe's own flags stay as typed, since verification looks for them.
    asked = {*spec.cxx_flags, *spec.nvcc_flags, *spec.link_flags}
    words = []
    for argument in read(call.arguments, tool_of(call.role)):
        has_rpath = any(leaf.kind is Kind.RPATH for leaf in argument.leaves())
        for word in argument.words:
            if has_rpath:
                # A relative rpath has another meaning, so an absolute one must not be made to look like it.
                word = word.replace(str(home.source), BUILD_FOLDER)
            words.append(word if word in asked else _renamed(word, places))
    sources = [_renamed(source, places) for source in call.sources]
    return replace(call, program=_renamed(call.program, places), arguments=words, sources=sources)


def _renamed(text: str, places: dict[str, str]) -> str:
    for path, name in places.items():
        text = text.replace(path, name)
    return text
