"""Runs replays, with all that they write in a scratch folder."""

import os
import select
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from ..building.replays import Replay
from ..processes import HostGoneError

_POLL_SECONDS = 0.01


def time_replays(replays: list[Replay], cores: list[int], scratch: Path) -> list[float | None]:
    """Run each replay on its core, all at once, and return their CPU times. One that fails has none."""
    with ExitStack() as stack:
        processes = []
        for replay, core in zip(replays, cores, strict=True):
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=scratch)))
            words = [*replay["words"], "-o", str(folder / "output")]
            processes.append(stack.enter_context(_started(replay, words, folder, {core})))
        return [_cpu_time_of(process) for process in processes]


def run_beside(replay: Replay, words: list[str], folder: Path) -> float | None:
    """Run other words as a replay would be, and return their CPU time. What they print goes to `folder`/printed."""
    with _started(replay, words, folder, os.sched_getaffinity(0)) as process:
        return _cpu_time_of(process)


@contextmanager
def _started(replay: Replay, words: list[str], folder: Path, cores: set[int]) -> Iterator["subprocess.Popen[bytes]"]:
    with (folder / "printed").open("wb") as printed:
        process = subprocess.Popen(
            ["/bin/sh", "-c", 'exec "$@"', "sh", *words],  # so that a compiler which is gone is a failure like any
            cwd=replay["folder"] if os.path.isdir(replay["folder"]) else folder,  # pip deletes its own
            env=replay["env"] | {"BUILDMATRIX_IN_COMPILER": "1", "TMPDIR": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=printed,
            stderr=printed,
            start_new_session=True,
            preexec_fn=partial(os.sched_setaffinity, 0, cores),
        )
    try:
        yield process
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _cpu_time_of(process: "subprocess.Popen[bytes]") -> float | None:
    while not (ended := os.wait4(process.pid, os.WNOHANG))[0]:
        # The host sends nothing while it waits, so any input is its end.
        if select.select([sys.stdin], [], [], _POLL_SECONDS)[0]:
            raise HostGoneError
    _, status, usage = ended
    process.returncode = os.waitstatus_to_exitcode(status)
    return None if process.returncode else usage.ru_utime + usage.ru_stime
