"""Asks the kernel how far other programs held this process back during a turn."""

import contextlib
import os
import resource
from dataclasses import dataclass
from time import clock_gettime, process_time, thread_time

from ...protocol import Threads

_THREADS = "/proc/self/task"
_SECONDS_PER_NANOSECOND = 1e-9
# Idle threads run for a moment when a frozen process is woken. Up to this share of our own time, they did no work.
_IDLE_SHARE = 0.05
_WORKING_SHARE = 0.2  # of the busiest thread's time, from which another counts as one of the benchmark's
_CLOCK_OF_A_THREAD = 0b110  # the low bits of its id, as pthread_getcpuclockid makes one


@dataclass(frozen=True)
class Contention:
    """What the kernel saw of one turn."""

    # The calling thread never slept and no other thread worked, so its processor time is all that the calls cost.
    worked_alone: bool
    waited: float  # seconds for which a thread was ready to run and had no processor, summed over the threads
    threads: Threads | None = None  # those that worked


class ContentionWatch:
    """Watches the span from its making to `stop`."""

    def __init__(self) -> None:
        self._waits = _waits_by_thread()
        self._running = _seconds_by_thread()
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
        running = [seconds - self._running.get(thread, 0) for thread, seconds in _seconds_by_thread().items()]
        waits = _waits_by_thread()
        return Contention(
            worked_alone=bool(waits) and not has_slept and not had_help,
            waited=sum(seconds - self._waits.get(thread, 0) for thread, seconds in waits.items()),
            threads=_working_threads(running, all_seconds) if waits and running else None,
        )


def _working_threads(running: list[float], all_seconds: float) -> Threads:
    """Return how many threads worked, given the seconds of those that are alive and of the whole process."""
    least = _WORKING_SHARE * max(running)
    return "several" if all_seconds - sum(running) > least else sum(seconds >= least for seconds in running)


def _seconds_by_thread() -> dict[str, float]:
    running = {}
    for thread in os.listdir(_THREADS):
        with contextlib.suppress(OSError):
            running[thread] = clock_gettime(~int(thread) << 3 | _CLOCK_OF_A_THREAD)
    return running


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
