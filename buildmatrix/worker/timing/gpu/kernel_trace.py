"""The kernels that some work runs, as torch's profiler sees them. This uses only what every torch from 2.1 has."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from .gpus import GpuInUse

_SECONDS_PER_MICROSECOND = 1e-6
_HOLD_KERNEL = "spin_kernel"
_LEAST_HOLD_SECONDS = 0.02  # the profiler slows the launches down
_LEAST_SHARE_SEEN = 0.25  # of a hold's length, which is in cycles of a clock that we only guess


@dataclass(frozen=True)
class KernelRun:
    """One kernel or copy on a GPU. Its times are seconds from some moment."""

    name: str
    device: int
    start: float
    end: float


@contextmanager
def traced(torch: Any) -> Iterator[list[KernelRun]]:
    """Yield a list that holds, once the block is over, all that ran on a GPU in it, the earliest first."""
    runs: list[KernelRun] = []
    # Some versions warn about their own profiler, and a suite may have made every warning an error.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        profile = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
        profile.start()
    try:
        yield runs
    finally:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            profile.stop()
            events = [event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    for event in sorted(events, key=lambda event: event.time_range.start):
        start, end = (time * _SECONDS_PER_MICROSECOND for time in (event.time_range.start, event.time_range.end))
        runs.append(KernelRun(event.name, event.device_index, start, end))


class HeldCall:
    """One call behind a hold, for the profiler to watch. Work that does not wait for the hold then starts far ahead."""

    def __init__(self, gpus: Sequence[GpuInUse], usual_seconds: float) -> None:
        self._gpus = gpus
        self._seconds = _LEAST_HOLD_SECONDS + 2 * usual_seconds
        self._has_lasted = False
        for gpu in gpus:
            gpu.hold(0)  # which loads its kernel
            gpu.synchronize()

    def make(self, call: Callable[[], Any]) -> Any:
        """Hold every GPU, make the call, and return its result."""
        for gpu in self._gpus:
            gpu.hold(self._seconds)
        ends = [(gpu, gpu.record()) for gpu in self._gpus]
        result = call()
        self._has_lasted = not any(gpu.has_reached(end) for gpu, end in ends)
        return result

    def split(self, runs: list[KernelRun]) -> tuple[list[KernelRun], float | None]:
        """Return the call's own runs, and the most time from the first to the last on a GPU, if that can be trusted."""
        holds = {run.device: run for run in reversed(runs) if _HOLD_KERNEL in run.name}.values()
        own = [run for run in runs if not any(run is hold for hold in holds)]
        is_seen = bool(holds) and all(hold.end - hold.start > _LEAST_SHARE_SEEN * self._seconds for hold in holds)
        if not (own and is_seen and self._has_lasted):
            return own, None
        by_device = [[run for run in own if run.device == device] for device in {run.device for run in own}]
        return own, max(max(run.end for run in each) - each[0].start for each in by_device)
