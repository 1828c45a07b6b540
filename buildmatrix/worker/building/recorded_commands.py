"""Reads the wrappers' log, and takes the variant's own paths out, so that two variants' commands can be compared."""

import json
import math
import sys
from contextlib import suppress
from dataclasses import replace

from ..build_result import CompilerCall
from ..compiler_command import Kind, read, tool_of
from ..spec import BuildSpec, Home
from .products.side_products import is_cmake_trial
from .replays import Replay, keep_replays, still_holds
from .wrappers.shim import COMMANDS_FILE

# Stands for the folder that the build ran in. It starts with a slash because the path that it replaces does.
BUILD_FOLDER = "/<build-folder>"


def recorded_commands(home: Home, spec: BuildSpec) -> tuple[list[CompilerCall], list[CompilerCall]]:
    """Return the build's own compiler calls, and those with which CMake tries the compilers out, as they started.

    The replays of the first are stored in the home.
    """
    log = home.tools / COMMANDS_FILE
    records = []
    for line in log.read_text().splitlines() if log.exists() else []:
        with suppress(ValueError):  # cut short by a time limit or a full disk
            records.append(json.loads(line))
    calls: list[CompilerCall] = []
    trials: list[CompilerCall] = []
    replays: list[Replay | None] = []
    for record in sorted(records, key=lambda record: record.get("started", math.inf)):
        replay = record.pop("replay", None)
        call = CompilerCall(**record, is_replayable=bool(replay and still_holds(replay, home)))
        call = _without_own_paths(call, home, spec)
        if is_cmake_trial(call.sources, call.arguments):
            trials.append(call)
        else:
            calls.append(call)
            replays.append(replay if call.is_replayable else None)
    keep_replays(home, replays, spec.secrets)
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
