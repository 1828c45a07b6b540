"""The untimed pass over a benchmark: which kernels it runs, and its whole answer."""

import sys
from functools import partial
from pathlib import Path
from typing import Any

from ...protocol import Surveyed
from ..gpu.devices import gpus_in_use
from ..gpu.kernel_trace import HeldCall, traced
from .answers import take_answer
from .stopwatch import Call, Stopwatch

_NEEDS_TORCH = "that takes torch's profiler, and the suite does not use torch"
_WATCHED_ROUNDS = 2
_LONGEST_LAUNCH_SECONDS = 0.1
_NOT_KERNELS = ("Memcpy", "Memset")


class Surveyor:
    """The survey of one test. The answer's bytes go to `answer_file`, if one is given."""

    def __init__(self, answer_file: Path | None) -> None:
        self._answer_file = answer_file
        self._stopwatch = Stopwatch()
        self._answer: Surveyed | None = None
        self._kernels: list[str] = []
        self._note: str | None = None
        self._rounds = 0
        self._device_span: float | None = None

    def run(self, call: Call) -> tuple[float, Any]:
        """Make the call, and then once more behind a hold, when it sets nothing up. Return its time and result."""
        seconds, _result = self._run(call, 1)
        gpus = gpus_in_use()
        hold = HeldCall(gpus, min(seconds, _LONGEST_LAUNCH_SECONDS)) if gpus and "torch" in sys.modules else None
        held = hold and Call(hold.make, (partial(call.function, *call.args, **call.kwargs),), {})
        return seconds, self._run(held or call, 1, hold)[1]

    def run_round(self, call: Call, calls: int) -> tuple[float, Any]:
        """Run a round of `benchmark.pedantic`. Only the first few are watched, since a profiler is slow to start."""
        self._rounds += 1
        if self._rounds <= _WATCHED_ROUNDS:
            return self._run(call, calls)
        return self._stopwatch.take_sample(call, calls).elapsed, self._stopwatch.take_result()

    def findings(self) -> Surveyed | None:
        """Return the answer, and the kernels of the latest calls. None: the test made no call."""
        if self._answer is None:
            return None
        return Surveyed(self._answer.answer, self._answer.parts, self._kernels, self._note, self._device_span)

    def _run(self, call: Call, calls: int, hold: HeldCall | None = None) -> tuple[float, Any]:
        """Make the calls, watching their kernels if torch can. The first result is the answer."""
        torch = sys.modules.get("torch")
        if torch is None or not gpus_in_use():
            sample = self._stopwatch.take_sample(call, calls)
            self._note = _NEEDS_TORCH if torch is None else None
        else:
            with traced(torch) as runs:
                sample = self._stopwatch.take_sample(call, calls)
            self._note = None if runs else "torch's profiler saw nothing on the GPU"
            runs, self._device_span = hold.split(runs) if hold else (runs, None)
            self._kernels = sorted({run.name for run in runs if not run.name.startswith(_NOT_KERNELS)})
        result = self._stopwatch.take_result()
        self._answer = self._answer or Surveyed(*take_answer(result, self._answer_file))
        return sample.elapsed, result
