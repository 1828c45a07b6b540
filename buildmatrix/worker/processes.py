"""Makes sure that nothing the worker started outlives it."""

import contextlib
import os
import signal
import sys
import threading
from pathlib import Path

# Inherited by every descendant, including those that ninja moves to their own process group.
OWNER_VARIABLE = "BUILDMATRIX_OWNER"
_MOST_SWEEPS = 50  # a process may start another before it is killed, so one sweep is not enough
_READ_BYTES = 4096


class HostGoneError(Exception):
    """The host closed the agent's standard input while it was owed a reply."""


def kill_owned(owner: str, session: int | None = None) -> None:
    """Kill the processes that carry this owner's mark or are in its session, until none is left."""
    mark = os.fsencode(f"{OWNER_VARIABLE}={owner}")
    for _ in range(_MOST_SWEEPS):
        victims = [folder for folder in Path("/proc").glob("[0-9]*") if _is_owned(folder, mark, session)]
        if not victims:
            return
        for folder in victims:
            with contextlib.suppress(OSError):
                os.kill(int(folder.name), signal.SIGKILL)


def _is_owned(folder: Path, mark: bytes, session: int | None) -> bool:
    """Return whether the process with this folder in /proc is alive, is ours, and is not this one."""
    try:
        # The fields follow the command's name, which is in brackets and may hold anything.
        _, _, fields = (folder / "stat").read_bytes().rpartition(b")")
        state, _parent, _group, its_session, *_ = fields.split()
        is_zombie = state == b"Z"
        if is_zombie or int(folder.name) == os.getpid():
            return False
        return int(its_session) == session or mark in (folder / "environ").read_bytes().split(b"\0")
    except (OSError, ValueError):
        return False


def when_host_goes(owner: str) -> None:
    """Arrange to kill this owner's processes and exit when the host is gone.

    The host holds our standard input open, so that input ends however the host does, even by kill -9.
    """

    def watch() -> None:
        while os.read(sys.stdin.fileno(), _READ_BYTES):
            pass
        kill_owned(owner)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def describe_exit(code: int) -> str:
    """Return a subprocess's return code in words, like "killed by SIGSEGV" or "exit code 2"."""
    if code < 0:
        with contextlib.suppress(ValueError):
            return f"killed by {signal.Signals(-code).name}"
    return f"exit code {code}"
