"""Takes one sample: some calls in a row, with every GPU waited for and, if asked, their memory watched."""

import contextlib
import ctypes
import gc
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, thread_time
from typing import Any

from ...protocol import Ready, Sampled
from ..gpu.devices import LaunchErrors, gpus_in_use
from ..gpu.gpus import GpuInUse
from .answers import digest_of
from .contention import Contention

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
        find_gpus: Callable[[], tuple[GpuInUse, ...]] = gpus_in_use,
    ) -> None:
        self._clear_l2 = clear_l2
        self._disable_gc = disable_gc
        self._own_timer = own_timer
        self._find_gpus = find_gpus
        self._launch_errors: LaunchErrors | None = None
        self._cpu_memory: int | None = None
        self._gpu_memory: int | None = None
        self._answer: str | None = None
        self.gpus = find_gpus()  # those in use at the end of the latest sample
        self.is_host_work = False  # CUDA has started, but the call queues nothing on the current stream
        self.is_too_short_to_launch = False
        self.result: Any = None

    @property
    def uses_gpu(self) -> bool:
        """Return whether CUDA has started, and the call may be using it."""
        return bool(self.gpus) and not self.is_host_work

    @property
    def clears_l2(self) -> bool:
        """Return whether the L2 cache is emptied before each sample. A call may use a stream that we cannot see."""
        return self._clear_l2 and bool(self.gpus) and not self.is_too_short_to_launch

    @property
    def has_own_timer(self) -> bool:
        """Return whether samples are read from the test's timer, which need not follow the clock."""
        return self._own_timer is not None

    def take_sample(self, call: Call, calls: int = 1, watch_memory: bool = False) -> Sample:
        """Make the call this many times, and return what that took."""
        self.result = None
        self.gpus = self._find_gpus()
        for gpu in self.gpus if self.clears_l2 else ():
            gpu.clear_l2()
        with contextlib.ExitStack() as conditions:
            if watch_memory:
                conditions.enter_context(self._memory_watch())
            if self._disable_gc and gc.isenabled():
                gc.disable()
                conditions.callback(gc.enable)
            self.synchronize()
            running_before = thread_time()
            elapsed = self._sample(call, calls)
            sample = Sample(calls, elapsed, thread_time() - running_before)
        if self.gpus:
            self._launch_errors = self._launch_errors or LaunchErrors()
            self._launch_errors.check()
        return sample

    def synchronize(self) -> None:
        """Wait for every GPU in use."""
        for gpu in self.gpus:
            gpu.synchronize()

    def note_answer(self) -> None:
        """Take the latest result for the benchmark's answer."""
        self._answer = digest_of(self.result)

    def take_result(self) -> Any:
        """Return the latest result and let go of it, since pytest-benchmark keeps this object for the whole session."""
        result, self.result = self.result, None
        return result

    def facts(self, first_call: float | None, no_device_time: str | None) -> Ready:
        """Return what is known of the benchmark besides its times."""
        return Ready(
            uses_gpu=self.uses_gpu,
            first_call=first_call,
            cpu_memory=self._cpu_memory,
            gpu_memory=self._gpu_memory if self.uses_gpu or self._gpu_memory else None,
            has_context=bool(self.gpus),
            no_device_time=no_device_time if self.uses_gpu else None,
            answer=self._answer,
        )

    def describe_turn(self, samples: list[Sample], contention: Contention) -> Sampled:
        """Return a turn's reply. Where the thread worked alone, the time that it was kept waiting is left out.

        A GPU works on while our thread waits, so a thread that uses one is never alone.
        """
        calls = samples[0].calls
        elapsed = [sample.elapsed / calls for sample in samples]
        if self._own_timer:
            return Sampled(elapsed, calls)
        waited, threads = contention.waited, contention.threads
        if self.uses_gpu or not contention.worked_alone:
            return Sampled(elapsed, calls, waited=waited, threads=threads, may_hold_stalls=True)
        running = [_time_on_the_processor(sample) / calls for sample in samples]
        return Sampled(running, calls, waited=waited, threads=threads, on_the_clock=elapsed)

    def _sample(self, call: Call, calls: int) -> float:
        """Return the seconds that the calls take. `profiling` finds this method in stacks by its name."""
        # Looked up before the clock starts.
        function, args, kwargs = call.function, call.args, call.kwargs
        clock = self._own_timer or perf_counter
        gpus = self.gpus
        calls_before_the_last = range(calls - 1)
        started = clock()
        for _ in calls_before_the_last:
            function(*args, **kwargs)
        result = function(*args, **kwargs)
        for gpu in gpus:
            gpu.synchronize()
        ended = clock()
        self.gpus = self._find_gpus()
        if self.gpus != gpus:  # the call itself began to use one
            self.synchronize()
            ended = clock()
        self.result = result
        return ended - started

    @contextlib.contextmanager
    def _memory_watch(self) -> Iterator[None]:
        """Note the CPU and GPU memory that the body needs above what was already held."""
        # One that the body begins to use is not watched.
        held = {gpu: size for gpu in self.gpus if (size := gpu.reset_peak_memory()) is not None}
        before = _reset_peak_memory()
        yield
        if before is not None:
            self._cpu_memory = max(0, _status_bytes("VmHWM") - before)
        self._gpu_memory = sum(gpu.peak_memory() - size for gpu, size in held.items()) if held else None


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
