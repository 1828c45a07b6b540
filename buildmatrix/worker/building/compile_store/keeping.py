"""Makes an entry of a command that has just run, from what the watcher saw it do."""

import json
import os
import re
import stat
from functools import cache
from pathlib import Path

from ...compiler_command import CXX_SUFFIXES, Kind, leaves, output_of, sources
from ...spec import Home
from ..watching import PathEvent, ReadSet, was_found
from .command import StoredCommand
from .entries import write_entry
from .passing_names import holds_a_piece_of_the_home
from .records import CompileRecord, Cost, Output, Reads, Summary
from .states import ABSENT, digest_of, masked_digest

_COMPRESSES = re.compile(r"^-(flto|dlto|-dlink-time-opt|-?lto$|gz)|\blto_\d")
_SOURCE_TEXT = (*CXX_SUFFIXES, ".inc", ".def", ".ipp", ".tcc", ".in")
_LONGEST_SCRIPT = 1 << 20
# Compilers look these up, and they say only where to work and with how many processes.
_IDLE_VARIABLES = {"TMPDIR", "TMP", "TEMP", "MAKEFLAGS", "MFLAGS", "MAKELEVEL", "LD_PRELOAD", "OLDPWD", "SHLVL", "_"}

History = dict[str, list[PathEvent]]


class _UnstorableError(Exception):
    """What the command read or wrote is not known for certain."""


def keep(command: StoredCommand, seen: ReadSet, started_ns: int, printed: list[str], cost: Cost) -> str | None:
    """Store a command that succeeded, and return its entry's identity, or None if it cannot be stored."""
    if seen.escape or _may_hide_a_passing_name(command, seen):
        return None
    try:
        return _keep(command, seen, started_ns, printed, cost)
    except (_UnstorableError, OSError):
        return None


def _may_hide_a_passing_name(command: StoredCommand, seen: ReadSet) -> bool:
    """Return whether a path of this build may be in the output in a form that could not be found and replaced.

    Link-time optimisation and -gz compress it. A compiler may compute with one that its source or a macro spells out.
    """
    options = leaves(command.arguments)
    if not (command.names and sources(command.arguments)):
        return False
    if any(option.kind is not Kind.INPUT and _COMPRESSES.search(option.spelling) for option in options):
        return True
    macros = [option.spelling for option in options if option.kind is Kind.MACRO]
    own = [path for path in seen.paths(PathEvent.OPENED) if any(name in path for name in command.names)]
    code = [path for path in own if not path.startswith(f"{command.home}/tools/") and path.endswith(_SOURCE_TEXT)]
    lines = [line for path in code if os.path.isfile(path) for line in os.fsdecode(Path(path).read_bytes()).split("\n")]
    spelled = "\n".join([*macros, *(line for line in lines if not line.startswith("#include"))])
    return any(name in spelled for name in command.names)


def _keep(command: StoredCommand, seen: ReadSet, started_ns: int, printed: list[str], cost: Cost) -> str:
    created = {os.path.realpath(path): path for path in seen.paths(PathEvent.CREATED)}
    outputs, contents = _outputs(command, created)
    paths, listings = _paths_read(command, seen.history, set(created), started_ns)
    names = seen.variables | _named_by_scripts(paths)
    variables = {name: command.variable(name) for name in sorted(names - _IDLE_VARIABLES)}
    reads = Reads(
        # The project's own files come first, since a change is most likely there.
        paths={command.masked(p): paths[p] for p in sorted(paths, key=lambda p: (not p.startswith(command.home), p))},
        listings={command.masked(path): names for path, names in sorted(listings.items())},
        variables={name: value for name, value in variables.items() if not name.startswith("BUILDMATRIX_")},
    )
    identity = digest_of(json.dumps([command.key, reads], sort_keys=True).encode())
    manifest = CompileRecord(
        names=command.names, reads=reads, outputs=outputs, printed=[command.masked(text) for text in printed], cost=cost
    )
    path = os.path.join(command.home, command.request["write_to"], command.key, identity)
    write_entry(path, _summary(command, paths, outputs), manifest, contents)
    return identity


def _outputs(command: StoredCommand, created: dict[str, str]) -> tuple[list[Output], list[bytes]]:
    """Return the files that the command has left, and the content of each.

    `created` gives the path that the command used for each real path. That one is kept, since a link on the way to a
    file may lead elsewhere in the next build.
    """
    paths = sorted(path for real, path in created.items() if os.path.isfile(real))
    named = output_of(command.arguments)
    rewrites_an_input = any(os.path.realpath(path) in created for path in command.inputs)
    lacks_the_named = named and not (os.path.realpath(named) in created and os.path.isfile(named))
    if not paths or rewrites_an_input or lacks_the_named or any(map(os.path.islink, [*paths, named or ""])):
        raise _UnstorableError
    outputs, contents = [], []
    for path in paths:
        content = Path(path).read_bytes()
        makes_code = bool(sources(command.arguments)) or any("lto" in arg.spelling for arg in command.arguments)
        if makes_code and holds_a_piece_of_the_home(content, command.names):
            raise _UnstorableError
        mode, digest = stat.S_IMODE(os.stat(path).st_mode), masked_digest(content, command.names)
        outputs.append(Output(path=command.masked(path), mode=mode, size=len(content), digest=digest))
        contents.append(content)
    return outputs, contents


def _paths_read(
    command: StoredCommand, history: History, created: set[str], started_ns: int
) -> tuple[dict[str, str], dict[str, str]]:
    """Return the state of each path that the command looked at and did not write, and of each folder that it listed."""
    states = command.fresh_states()
    real_folder = cache(os.path.realpath)
    temporary = os.path.realpath(os.environ.get("TMPDIR") or "/tmp")
    paths, listings = {}, {}
    for path, seen in history.items():
        folder, name = os.path.split(path)
        place = os.path.normpath(os.path.join(real_folder(folder), name))
        if place in created or real_folder(folder) in created or place == temporary:
            continue
        state = states.of(path)
        if state == ABSENT:
            if name.startswith("tmpxft_") or (was_found(seen) and real_folder(folder) == temporary):
                continue  # a temporary file of its own
            if was_found(seen) and not os.path.islink(path):
                raise _UnstorableError
            # One missing folder stands for the thousands of headers that were looked for in it.
            while states.of(parent := os.path.dirname(path)) == ABSENT:
                path = parent
        elif PathEvent.ABSENT in seen or (os.path.isfile(path) and os.stat(path).st_ctime_ns > started_ns):
            raise _UnstorableError  # it changed meanwhile
        paths[path] = state
        if PathEvent.LISTED in seen:
            listings[path] = states.listing(path)
    return paths, listings


def _named_by_scripts(paths: dict[str, str]) -> set[str]:
    """Return the variables that a script in front of a compiler may read. A shell does that out of sight."""
    names: set[str] = set()
    for path in paths:
        if os.access(path, os.X_OK) and os.path.isfile(path):
            with open(path, "rb") as file:
                if file.read(len(b"#!")) == b"#!":
                    text = os.fsdecode(file.read(_LONGEST_SCRIPT))
                    names.update(re.findall(r"(?<=\$)\w+|(?<=\$\{)\w+|\b[A-Z][A-Z0-9_]+\b", text, re.ASCII))
    return names


def _summary(command: StoredCommand, paths: dict[str, str], outputs: list[Output]) -> Summary:
    home = Home(Path(command.home))
    build_started = (home.out / "artifacts.json").stat().st_ctime_ns
    summary = Summary(
        tools=command.request["tools"], sources={}, objects=[], products=[output["digest"] for output in outputs]
    )
    source = f"{home.source}/"
    for path, state in paths.items():
        if path.startswith(source) and os.path.isfile(path) and os.path.realpath(path).startswith(source):
            if os.stat(path).st_ctime_ns <= build_started:
                summary["sources"][os.path.realpath(path).removeprefix(source)] = state
            elif path.endswith(".o"):
                summary["objects"].append(state)
    return summary
