"""Wall time and peak memory of a command."""

import os
import subprocess
import sys
import tempfile
import time
from statistics import median
from typing import NamedTuple

BUILDMATRIX = [sys.executable, "-m", "buildmatrix"]


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    def __str__(self):
        return f"{self.seconds:.2f} s, {self.megabytes:,.0f} MB"


def timed(*command, codes=(0,), repeats=1, **options):
    """The median of the repeats. Linux starts a child's peak at its parent's size, so keep this process small."""
    costs = []
    for _ in range(repeats):
        with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
            started = time.perf_counter()
            process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=errors, **options)
            _, status, usage = os.wait4(process.pid, 0)
            process.returncode = os.waitstatus_to_exitcode(status)
            costs.append((time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6))
            for file in (output, errors):
                file.seek(0)
            if process.returncode not in codes:
                raise SystemExit(f"{command} exited with {process.returncode}:\n{errors.read()[-2000:]}")
            text = output.read()
    return Cost(*map(median, zip(*costs, strict=True)), text)
