"""Takes one sample: some calls in a row, with the GPU waited for and, if asked, their memory watched."""

import contextlib
import ctypes
import gc
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, thread_time
from typing import Any

from ..protocol import Ready, Sampled
from .contention import Contention
from .device import Device, current_device

_RESET_HIGH_WATER_MARK = "5"  # see clear_refs in proc(5)
_BYTES_PER_KB = 1024


@dataclass(frozen=True)
class Call:
    """A benchmarked function with its arguments."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Sample:
    """The seconds that some calls in a row took together."""

    calls: int
    elapsed: float  # by the test's own timer, if it names one
    running: float  # the calling thread's processor time


class Stopwatch:
    """Takes the samples of one benchmark. `result` holds what the latest call returned.

    `disable_gc` and `own_timer` are what the test asked pytest-benchmark for.
    """

    def __init__(
        self,
        clear_l2: bool = False,
        disable_gc: bool = False,
        own_timer: Callable[[], float] | None = None,
        find_device: Callable[[], Device] = current_device,
    ) -> None:
        self._clear_l2 = clear_l2
        self._disable_gc = disable_gc
        self._own_timer = own_timer
        self._find_device = find_device
        self._device = find_device()
        self._cpu_memory: int | None = None
        self._gpu_memory: int | None = None
        self.result: Any = None

    @property
    def uses_gpu(self) -> bool:
        """Return whether CUDA had started by the end of the latest sample."""
        return self._device.in_use

    @property
    def clears_l2(self) -> bool:
        """Return whether the L2 cache is emptied before each sample."""
        return self._clear_l2 and self.uses_gpu

    @property
    def has_own_timer(self) -> bool:
        """Return whether samples are read from the test's timer, which need not follow the clock."""
        return self._own_timer is not None

    def take_sample(self, call: Call, calls: int = 1, watch_memory: bool = False) -> Sample:
        """Make the call this many times, and return what that took."""
        self.result = None
        self._device = self._find_device()
        if self._clear_l2:
            self._device.clear_l2()
        with contextlib.ExitStack() as conditions:
            if watch_memory:
                conditions.enter_context(self._memory_watch())
            if self._disable_gc and gc.isenabled():
                gc.disable()
                conditions.callback(gc.enable)
            self._device.synchronize()
            running_before = thread_time()
            elapsed = self._sample(call, calls)
            return Sample(calls, elapsed, thread_time() - running_before)

    def synchronize(self) -> None:
        """Wait for the GPU, if one is in use."""
        self._device.synchronize()

    def facts(self, first_call: float | None) -> Ready:
        """Return what is known of the benchmark besides its runtime."""
        return Ready(self.uses_gpu, first_call, self._cpu_memory, self._gpu_memory)

    def describe_turn(self, samples: list[Sample], contention: Contention) -> Sampled:
        """Return a turn's reply. Where the thread worked alone, the time that it was kept waiting is left out.

        A GPU works on while our thread waits, so a thread that uses one is never alone.
        """
        calls = samples[0].calls
        elapsed = [sample.elapsed / calls for sample in samples]
        if self._own_timer:
            return Sampled(elapsed, calls)
        if self.uses_gpu or not contention.worked_alone:
            return Sampled(elapsed, calls, waited=contention.waited, may_hold_stalls=True)
        return Sampled([_time_on_the_processor(sample) / calls for sample in samples], calls)

    def _sample(self, call: Call, calls: int) -> float:
        """Return the seconds that the calls take. `profiling` finds this method in stacks by its name."""
        # Looked up before the clock starts.
        function, args, kwargs = call.function, call.args, call.kwargs
        clock = self._own_timer or perf_counter
        synchronize = self._device.synchronize
        calls_before_the_last = range(calls - 1)
        started = clock()
        for _ in calls_before_the_last:
            function(*args, **kwargs)
        result = function(*args, **kwargs)
        synchronize()
        ended = clock()
        if not self._device.in_use:
            self._device = self._find_device()
            if self._device.in_use:  # the call itself started CUDA
                self._device.synchronize()
                ended = clock()
        self.result = result
        return ended - started

    @contextlib.contextmanager
    def _memory_watch(self) -> Iterator[None]:
        """Note the CPU and GPU memory that the body needs above what was already held."""
        device = self._device  # one that the body starts was not watched
        device.start_memory_watch()
        before = _reset_peak_memory()
        yield
        if before is not None:
            self._cpu_memory = max(0, _status_bytes("VmHWM") - before)
        self._gpu_memory = device.peak_memory()


def _time_on_the_processor(sample: Sample) -> float:
    """Return a sample's time without its waits. Processor time is read around the clock, so it can be the longer."""
    if 0 < sample.running < sample.elapsed:
        return sample.running
    return sample.elapsed


def _reset_peak_memory() -> int | None:
    """Reset the kernel's high-water mark, and return the resident size that it starts from, or None if it can't."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages unseen
    try:
        Path("/proc/self/clear_refs").write_text(_RESET_HIGH_WATER_MARK)
        return _status_bytes("VmHWM")
    except OSError:
        return None


def _status_bytes(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    if not match:
        raise OSError(f"the kernel does not report {field}")
    return int(match[1]) * _BYTES_PER_KB
