"""The GPU as seen from outside the benchmark process: whether CUDA starts, and what state the GPU is in."""

import json
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from statistics import median_low

from . import cuda_inquiry
from .cuda_inquiry import smi_rows
from .processes import describe_exit
from .protocol import AskCuda, CudaAnswer, GpuFacts, GpuReading
from .spec import BuildSpec

# Bits of NVML's clock event reasons that mean power or heat is holding the clocks down.
_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_HERTZ_PER_MEGAHERTZ = 10**6
_INQUIRY_SECONDS = 300  # importing torch from a cold disk
_PAUSE_SECONDS = 0.1  # between two readings


def inquiry_command(python: str) -> list[str]:
    """Return the command with which this Python answers one `AskCuda`."""
    return [python, "-c", Path(cuda_inquiry.__file__).read_text()]


def inquiry_for(spec: BuildSpec) -> AskCuda:
    """Return the question for a variant. A probe's libraries are empty, so it does not wait for torch's answer."""
    return AskCuda(bool(spec.torch) and not spec.stubbed, spec.cuda if spec.uses_cuda else None)


def ask_cuda(request: AskCuda, python: str = sys.executable, env: Mapping[str, str] | None = None) -> CudaAnswer:
    """Return what CUDA says to a new process of this Python, with these variables."""
    try:
        done = subprocess.run(
            inquiry_command(python),
            input=request.to_line(),
            capture_output=True,
            env=env,
            cwd="/",
            timeout=_INQUIRY_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return CudaAnswer([], f"CUDA did not answer within {_INQUIRY_SECONDS} s")
    for line in done.stdout.splitlines():
        if line.startswith(b'{"kind": "CudaAnswer"'):
            answer = json.loads(line)
            return CudaAnswer([GpuFacts(**gpu) for gpu in answer["gpus"]], answer["problem"])
    return CudaAnswer([], f"the process that started CUDA ended with {describe_exit(done.returncode)}")


def visible_gpus() -> list[GpuFacts]:
    """Return the GPUs that this process's variables allow, in CUDA's order."""
    return ask_cuda(AskCuda()).gpus


class GpuWatch:
    """Reads a GPU's clocks again and again, from its making until `stop`. `board` is its UUID in nvidia-smi."""

    def __init__(self, board: str) -> None:
        self._board = board
        self._rows: list[list[str]] = []
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def _read(self) -> None:
        while True:
            rows = smi_rows("gpu", "uuid", "clocks.sm", "clocks.mem", "clocks_throttle_reasons.active")
            # A reading that ends after the turns may be of an idle GPU. It serves only if there is no other.
            if not (self._is_over.is_set() and self._rows):
                self._rows += [row for row in rows if row[0] == self._board]
            if self._is_over.wait(_PAUSE_SECONDS):
                return

    def stop(self) -> GpuReading:
        """Return the usual clocks, all that held them down, and how many processes use the GPU now."""
        self._is_over.set()
        self._thread.join()
        bits = [int(row[3], 16) for row in self._rows if row[3].startswith("0x")]
        throttles = {name for bit, name in _THROTTLES.items() if any(each & bit for each in bits)}
        return GpuReading(processes_on(self._board), self._hertz(1), self._hertz(2), sorted(throttles))

    def _hertz(self, column: int) -> int | None:
        megahertz = [int(row[column]) for row in self._rows if row[column].isdigit()]
        return median_low(megahertz) * _HERTZ_PER_MEGAHERTZ if megahertz else None


def processes_on(board: str) -> int:
    """Return how many processes have a context on a GPU."""
    return sum(1 for gpu, _pid in smi_rows("compute-apps", "gpu_uuid", "pid") if gpu == board)
