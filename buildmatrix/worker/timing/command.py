"""Runs a suite that is a shell command, and fetches the results that it writes."""

import base64
import os
import select
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ..processes import HostGoneError, kill_owned
from ..protocol import CommandEnded, RunCommand
from ..secrets import masked
from .supervisor import log_tail, start_process

RESULTS_VARIABLE = "BUILDMATRIX_RESULTS"
MOST_RESULT_BYTES = 64 << 20
_LIFE_CHECK_SECONDS = 0.05


def run_command(
    request: RunCommand, start: str, variables: dict[str, str], scratch: Path, secrets: list[str]
) -> CommandEnded:
    """Run the command in the folder `start`, and kill all that it leaves behind."""
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        results = folder / "results.json"
        command = ["/bin/sh", "-c", request.command]
        process = start_process(command, start, variables | {RESULTS_VARIABLE: str(results)}, folder)
        try:
            exit_code = _wait(process, request.timeout)
        finally:
            kill_owned(str(folder), process.pid)
            process.wait()
        content = None
        if results.is_file():
            with results.open("rb") as file:
                content = base64.b64encode(
                    os.fsencode(masked(os.fsdecode(file.read(MOST_RESULT_BYTES + 1)), secrets))
                ).decode()
        return CommandEnded(exit_code, content, log_tail(folder / "log"))


def _wait(process: "subprocess.Popen[bytes]", seconds: float) -> int | None:
    deadline = time.monotonic() + seconds
    while process.poll() is None and time.monotonic() < deadline:
        if select.select([sys.stdin], [], [], _LIFE_CHECK_SECONDS)[0]:
            raise HostGoneError  # the host sends nothing while it waits
    return process.returncode
