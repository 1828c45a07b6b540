"""Asks the kernel how far other programs held this process back during a turn."""

import contextlib
import os
import resource
from dataclasses import dataclass
from time import process_time, thread_time

_THREADS = "/proc/self/task"
_SECONDS_PER_NANOSECOND = 1e-9
# Idle threads run for a moment when a frozen process is woken. Up to this share of our own time, they did no work.
_IDLE_SHARE = 0.05


@dataclass(frozen=True)
class Contention:
    """What the kernel saw of one turn."""

    # The calling thread never slept and no other thread worked, so its processor time is all that the calls cost.
    worked_alone: bool
    waited: float  # seconds for which a thread was ready to run and had no processor, summed over the threads


class ContentionWatch:
    """Watches the span from its making to `stop`."""

    def __init__(self) -> None:
        self._waits = _waits_by_thread()
        self._sleeps = _sleeps()
        self._own_seconds = thread_time()
        self._all_seconds = process_time()

    def stop(self) -> Contention:
        """Return what the kernel saw.

        A kernel that keeps no scheduler statistics, like gVisor, also counts processor time in coarse ticks. There
        no thread is said to have worked alone, and no wait is known.
        """
        all_seconds = process_time() - self._all_seconds
        own_seconds = thread_time() - self._own_seconds
        has_slept = _sleeps() > self._sleeps
        had_help = all_seconds - own_seconds > _IDLE_SHARE * own_seconds
        waits = _waits_by_thread()
        return Contention(
            worked_alone=bool(waits) and not has_slept and not had_help,
            waited=sum(seconds - self._waits.get(thread, 0) for thread, seconds in waits.items()),
        )


def _sleeps() -> int:
    """Return how often this thread has given up the processor to wait for something."""
    return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw


def _waits_by_thread() -> dict[str, float]:
    """Return the seconds that each of our threads has spent on the run queue, where the kernel tells."""
    waits = {}
    for thread in os.listdir(_THREADS):
        with contextlib.suppress(OSError, ValueError), open(f"{_THREADS}/{thread}/schedstat", "rb") as file:
            _running, waiting, _slices = file.read().split()
            waits[thread] = int(waiting) * _SECONDS_PER_NANOSECOND
    return waits
