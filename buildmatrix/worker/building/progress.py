"""Tells the host, on standard output, how far a build has come."""

import json
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ..spec import Home
from .products.side_products import is_cmake_trial
from .wrappers.shim import COMMANDS_FILE

_MARK = "buildmatrix-progress "
_INTERVAL_SECONDS = 2
_LOG_TAIL_BYTES = 1 << 16
_NINJA_STATUS = re.compile(rb"^\s*\[(\d+)/(\d+)\] ", re.MULTILINE)


@dataclass(frozen=True)
class Progress:
    """A build at one moment."""

    done: int  # source files, reused ones included
    reused: int
    steps_left: int | None  # as ninja counts them, if it is at work

    @staticmethod
    def read(line: str) -> "Progress | None":
        """Return the progress that a line of the worker's output tells, if it tells any."""
        with suppress(ValueError, TypeError):
            return Progress(**json.loads(line.partition(_MARK)[2]))
        return None


@contextmanager
def reporting_progress(home: Home) -> Iterator[None]:
    """Print a line whenever a file is done, for as long as the block runs."""
    stopped = threading.Event()

    def report() -> None:
        told = 0
        while not stopped.wait(_INTERVAL_SECONDS):
            with suppress(OSError):  # there is no record yet, or the host is gone
                if (size := (home.tools / COMMANDS_FILE).stat().st_size) != told:
                    told = size
                    print(_MARK + json.dumps(asdict(_progress(home))), flush=True)

    threading.Thread(target=report, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _progress(home: Home) -> Progress:
    calls = []
    for line in (home.tools / COMMANDS_FILE).read_text().splitlines():
        with suppress(ValueError):  # it is being written
            calls.append(json.loads(line))
    compiles = [call for call in calls if call["sources"] and not is_cmake_trial(call["sources"], call["arguments"])]
    return Progress(
        done=sum(len(call["sources"]) for call in compiles),
        reused=sum(len(call["sources"]) for call in compiles if call.get("reused")),
        steps_left=_steps_left(home.out / "build.log"),
    )


def _steps_left(log: Path) -> int | None:
    with log.open("rb") as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _LOG_TAIL_BYTES))
        statuses = _NINJA_STATUS.findall(file.read())
    return int(statuses[-1][1]) - int(statuses[-1][0]) if statuses else None
