"""Looks at the processes below another, through /proc."""

import glob
import re
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import accumulate

SAMPLE_SECONDS = 0.05
_BYTES_PER_KIB = 1024
_MOST_CURVE_POINTS = 32
# Where a compiler's work is done. One of these that is not below a wrapper was called by its path, or asked a question.
_COMPILER = re.compile(rb"Name:\t(nvcc|cicc|ptxas|cc1|cc1plus|lto1|clang(\+\+)?(-\d+)?|rustc|f951|ld(\.\w+)?)\n")
_AT_WORK = re.compile(rb"^State:\s+[RD]", re.MULTILINE)  # on a core, or waiting for one or for a disk


def _read(path: str) -> bytes:
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        return file.read()
    return b""  # the process has just ended


def _children(pid: int) -> list[int]:
    return [int(child) for path in glob.glob(f"/proc/{pid}/task/*/children") for child in _read(path).split()]


def _size(status: bytes, field: bytes) -> int:
    found = re.search(rb"^%s:\s+(\d+)" % field, status, re.MULTILINE)
    return int(found[1]) * _BYTES_PER_KIB if found else 0


def memory_below(pid: int) -> int:
    """Return the memory of a process's living descendants. Each counts at its peak, which a sample would miss."""
    return sum(_size(_read(f"/proc/{child}/status"), b"VmHWM") + memory_below(child) for child in _children(pid))


@dataclass
class Surroundings:
    """What a build takes besides its compilers and its CPU time."""

    memory: int = 0  # the most that its other processes held while a compiler ran
    compiler_memory: int = 0  # the peak of the largest compile that no wrapper stood in front of
    unwrapped: float = 0  # the seconds for which such compiles ran, summed over them
    idle: float = 0  # the seconds in which it compiled nothing, and all its processes slept


@contextmanager
def observing(pid: int, wrapper: str, seen: Surroundings, every: float = SAMPLE_SECONDS) -> Iterator[None]:
    """Add to `seen` what a process and its descendants do, apart from those named `wrapper`, while the block runs."""
    stopped = threading.Event()

    def look(process: int) -> tuple[int, bool, bool]:
        status = _read(f"/proc/{process}/status")
        if status.startswith(f"Name:\t{wrapper}\n".encode()):
            return 0, True, True
        if _COMPILER.match(status):
            seen.compiler_memory = max(seen.compiler_memory, peak_of(process))
            seen.unwrapped += every
            return 0, True, True
        threads = glob.glob(f"/proc/{process}/task/*/status")
        own = _size(status, b"VmRSS"), False, not status or any(_AT_WORK.search(_read(path)) for path in threads)
        memory, compiles, works = zip(own, *map(look, _children(process)), strict=True)
        return sum(memory), any(compiles), any(works)

    def sample() -> None:
        idle_since = None
        while not stopped.wait(every):
            memory, compiles, works = look(pid)
            now = time.monotonic()
            if compiles:
                seen.memory = max(seen.memory, memory)
            # One idle look proves little: a walk can miss the moment at which one process wakes another.
            if idle_since and not works:
                seen.idle += now - idle_since
            idle_since = None if works else now

    thread = threading.Thread(target=sample, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def peak_of(pid: int) -> int:
    """Return the memory of a process with its living descendants, or 0 if it has ended."""
    return _size(_read(f"/proc/{pid}/status"), b"VmHWM") + memory_below(pid)


def thinned(samples: list[int]) -> list[int]:
    """Return the largest sample of each of a few equal stretches."""
    count = min(len(samples), _MOST_CURVE_POINTS)
    return [max(samples[part * len(samples) // count : (part + 1) * len(samples) // count]) for part in range(count)]


def most_at_once(spans: Iterable[tuple[float, float]]) -> int:
    """Return how many commands ran together at most, given when each started and ended."""
    turns = sorted(turn for started, ended in spans for turn in ((started, 1), (ended, -1)))
    return max(accumulate(change for _, change in turns), default=0)
