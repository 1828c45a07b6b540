"""Keeps a build's compiler commands in a form that can be run again beside it, to time or trace them.

A command is kept only if running it again does the same work, and can be made to write nothing into the build.
"""

import json
import os
from typing import TypedDict

from ..compiler_command import Argument, Kind, leaves, output_of, sources
from ..spec import Home

_FILE = "replays.json"
_LEFT_OUT = ("MAKEFLAGS", "MFLAGS", "LD_PRELOAD", "BUILDMATRIX_OWNER")  # they lead to a make or a watcher that is gone
_SECRET = "\0{}\0"  # no word or variable can hold it


class Replay(TypedDict):
    """One command, without the options that say what it is to write."""

    folder: str
    role: str
    words: list[str]
    env: dict[str, str]
    inputs: list[str]  # from the folder
    files_read: list[str]  # from the source
    started_ns: int


def can_be_replayed(arguments: list[Argument], written: list[str]) -> bool:
    """Return whether all that a command wrote goes where its options say, or beside its output."""
    named = {os.path.realpath(leaf.value) for leaf in leaves(arguments) if leaf.kind is Kind.OUTPUT and leaf.value}
    output = output_of(arguments) or os.path.basename(next(iter(sources(arguments)), "a.out"))
    stem = os.path.splitext(os.path.realpath(output))[0]
    keeps_steps = any(leaf.option.name.lstrip("-") in ("keep", "save-temps") for leaf in leaves(arguments))
    return not keeps_steps and all(path in named or path.startswith(stem) for path in map(os.path.realpath, written))


def replay_of(role: str, real: str, arguments: list[Argument], files_read: list[str], started_ns: int) -> Replay:
    """Return the replay of a command that has just run in this process's folder, with its variables."""
    kept = [argument for argument in arguments if all(leaf.kind is not Kind.OUTPUT for leaf in argument.leaves())]
    # Threads that are made to share one core push each other out of its cache, and so seem to do more work.
    kept = [argument for argument in kept if argument.option.name != "-t"]
    return Replay(
        folder=os.getcwd(),
        role=role,
        words=[real, *(word for argument in kept for word in argument.words)],
        env={name: value for name, value in os.environ.items() if name not in _LEFT_OUT},
        inputs=[argument.spelling for argument in kept if argument.kind is Kind.INPUT],
        files_read=files_read,
        started_ns=started_ns,
    )


def still_holds(replay: Replay, home: Home) -> bool:
    """Return whether the rest of the build has left the command's files as it found them."""
    paths = [os.path.join(replay["folder"], name) for name in replay["inputs"]]
    paths += [os.path.join(home.source, name) for name in replay["files_read"]]
    return all(os.path.exists(path) and os.stat(path).st_mtime_ns <= replay["started_ns"] for path in paths)


def keep_replays(home: Home, replays: list[Replay | None], secrets: list[str]) -> None:
    """Store the replay of each of a build's commands, in their order. A secret is stored as its number."""
    masks = {secret: _SECRET.format(number) for number, secret in enumerate(secrets)}
    kept = [replay and _with_texts_replaced(replay, masks) | {"inputs": [], "files_read": []} for replay in replays]
    (home.tools / _FILE).write_text(json.dumps(kept))


def kept_replay(home: Home, number: int) -> Replay:
    """Return the replay of the build's command with this number."""
    secrets = {_SECRET.format(number): secret for number, secret in enumerate(home.spec().secrets)}
    return _with_texts_replaced(json.loads((home.tools / _FILE).read_text())[number], secrets)


def _with_texts_replaced(replay: Replay, replacements: dict[str, str]) -> Replay:
    def replaced(text: str) -> str:
        for old in sorted(replacements, key=len, reverse=True):
            text = text.replace(old, replacements[old])
        return text

    env = {name: replaced(value) for name, value in replay["env"].items()}
    return replay | {"words": list(map(replaced, replay["words"])), "env": env}
