"""Makes sure that nothing the worker started outlives it."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path

# Inherited by every descendant, including those that ninja moves to their own process group.
OWNER_VARIABLE = "BUILDMATRIX_OWNER"


def kill_owned(owner: str, session: int | None = None) -> None:
    """Kill the processes that carry this owner's mark or are in its session, until none is left."""
    mark = os.fsencode(f"{OWNER_VARIABLE}={owner}")
    for _ in range(50):
        victims = [entry for entry in Path("/proc").glob("[0-9]*") if _is_owned(entry, mark, session)]
        if not victims:
            return
        for entry in victims:
            with contextlib.suppress(OSError):
                os.kill(int(entry.name), signal.SIGKILL)


def _is_owned(entry: Path, mark: bytes, session: int | None) -> bool:
    try:
        state, _, _, its_session = (entry / "stat").read_bytes().rpartition(b")")[2].split()[:4]
        if state == b"Z" or int(entry.name) == os.getpid():
            return False
        return int(its_session) == session or mark in (entry / "environ").read_bytes().split(b"\0")
    except (OSError, ValueError):
        return False


def when_host_goes(clean_up: Callable[[], None]) -> None:
    """The host holds our standard input open. Its end means that the host is gone, even by kill -9."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 4096):
            pass
        clean_up()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def describe_exit(code: int) -> str:
    if code < 0:
        with contextlib.suppress(ValueError):
            return f"killed by {signal.Signals(-code).name}"
    return f"exit code {code}"
