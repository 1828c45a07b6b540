"""The untimed pass over a benchmark: which kernels it runs, and its whole answer."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...protocol import Surveyed
from ..gpu.devices import gpus_in_use
from .answers import take_answer
from .stopwatch import Call, Stopwatch

_NEEDS_TORCH = "that takes torch's profiler, and the suite does not use torch"
_WATCHED_ROUNDS = 2
_NOT_KERNELS = ("Memcpy", "Memset")


class Survey:
    """The survey of one test. The answer's bytes go to `answer_file`, if one is given."""

    def __init__(self, answer_file: Path | None) -> None:
        self._answer_file = answer_file
        self._stopwatch = Stopwatch()
        self._answer: Surveyed | None = None
        self._kernels: list[str] = []
        self._note: str | None = None
        self._rounds = 0

    def run(self, call: Call, calls: int = 1) -> tuple[float, Any]:
        """Make the calls, and return their seconds and the last result. The first such result is the answer."""
        with self._watching_kernels():
            sample = self._stopwatch.take_sample(call, calls)
        result = self._stopwatch.take_result()
        self._answer = self._answer or Surveyed(*take_answer(result, self._answer_file))
        return sample.elapsed, result

    def run_round(self, call: Call, calls: int) -> tuple[float, Any]:
        """Run a round of `benchmark.pedantic`. Only the first few are watched, since a profiler is slow to start."""
        self._rounds += 1
        if self._rounds <= _WATCHED_ROUNDS:
            return self.run(call, calls)
        return self._stopwatch.take_sample(call, calls).elapsed, self._stopwatch.take_result()

    def findings(self) -> Surveyed | None:
        """Return the answer, and the kernels of the latest calls. None: the test made no call."""
        if self._answer is None:
            return None
        return Surveyed(self._answer.answer, self._answer.parts, self._kernels, self._note)

    @contextlib.contextmanager
    def _watching_kernels(self) -> Iterator[None]:
        torch = sys.modules.get("torch")
        if not gpus_in_use() or torch is None:
            yield
            self._note = _NEEDS_TORCH if torch is None else None
            return
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
            yield
        on_device = [event.name for event in trace.events() if event.device_type == torch.autograd.DeviceType.CUDA]
        self._kernels = sorted({name for name in on_device if not name.startswith(_NOT_KERNELS)})
        self._note = None if on_device else "torch's profiler saw nothing on the GPU"
