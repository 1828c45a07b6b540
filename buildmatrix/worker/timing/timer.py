"""Times one benchmarked function: first call, warm-up, memory, and then a turn at a time."""

import contextlib
import ctypes
import math
import re
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

from ..protocol import Ready
from .device import Device, current_device

TURN_SECONDS = 0.005
WARM_UP_SECONDS = 0.01
# A sample is long enough to drown the clock's cost or, on a GPU, that of one synchronisation.
HOST_SAMPLE_SECONDS = 50e-6
GPU_SAMPLE_SECONDS = 1e-3
_SHORTEST_CALL_SECONDS = 1e-8  # stands in for a call that the clock could not see
_RESET_HIGH_WATER_MARK = "5"  # see clear_refs in proc(5)
_BYTES_PER_KB = 1024

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Timer:
    """Calls one function for timing. `result` holds what its latest call returned.

    `setup` and `teardown` run around each call, untimed. If `setup` returns arguments, the call gets those.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        setup: Callable[[], Arguments | None] | None = None,
        teardown: Callable[..., Any] | None = None,
        clear_l2: bool = False,
        find_device: Callable[[], Device] = current_device,
    ) -> None:
        self._function = function
        self._arguments = arguments
        self._setup = setup
        self._teardown = teardown
        self._clear_l2 = clear_l2
        self._find_device = find_device
        self._device = find_device()
        self._calls_per_sample = 1
        self.result: Any = None

    @property
    def uses_gpu(self) -> bool:
        """Return whether CUDA had started by the end of the first call."""
        return self._device.in_use

    def prepare(self) -> Ready:
        """Time the first call, measure the second call's memory, and warm up for the turns."""
        first_call = self._time_first_call()
        cpu_memory, gpu_memory = self._memory_of_one_call()
        self._warm_up()
        return Ready(uses_gpu=self.uses_gpu, first_call=first_call, cpu_memory=cpu_memory, gpu_memory=gpu_memory)

    def _time_first_call(self) -> float:
        args, kwargs = self._next_arguments()
        self._find_device().synchronize()
        started = perf_counter()
        self.result = self._function(*args, **kwargs)
        # The call itself may be what starts CUDA.
        self._device = self._find_device()
        self._device.synchronize()
        first_call = perf_counter() - started
        self._finish(args, kwargs)
        return first_call

    def _warm_up(self) -> None:
        """Call the function for a while, and choose from its speed how many calls make one sample."""
        deadline = perf_counter() + WARM_UP_SECONDS
        fastest = self._sample()
        while perf_counter() < deadline:
            fastest = min(fastest, self._sample())
        has_work_between_calls = self._setup or self._teardown or (self._clear_l2 and self.uses_gpu)
        if not has_work_between_calls:
            wanted = GPU_SAMPLE_SECONDS if self.uses_gpu else HOST_SAMPLE_SECONDS
            self._calls_per_sample = math.ceil(wanted / max(fastest, _SHORTEST_CALL_SECONDS))

    def turn(self) -> list[float]:
        """Return the seconds per call of each sample that fits in one turn."""
        deadline = perf_counter() + TURN_SECONDS
        samples = [self._sample()]
        while perf_counter() < deadline:
            samples.append(self._sample())
        return samples

    def call_once(self) -> None:
        """Call the function, untimed, and wait for the GPU."""
        args, kwargs = self._next_arguments()
        self.result = self._function(*args, **kwargs)
        self._device.synchronize()
        self._finish(args, kwargs)

    def _sample(self) -> float:
        """Return the seconds per call of one sample. `profiling` finds this method in stacks by its name."""
        args, kwargs = self._next_arguments()
        # Looked up before the clock starts.
        function = self._function
        synchronize = self._device.synchronize
        calls_before_the_last = range(self._calls_per_sample - 1)
        self.result = None
        if self._clear_l2:
            self._device.clear_l2()
        synchronize()
        started = perf_counter()
        for _ in calls_before_the_last:
            function(*args, **kwargs)
        result = function(*args, **kwargs)
        synchronize()
        elapsed = perf_counter() - started
        self.result = result
        self._finish(args, kwargs)
        return elapsed / self._calls_per_sample

    def _memory_of_one_call(self) -> tuple[int | None, int | None]:
        """Return the CPU and GPU memory that a call needs above what was already held."""
        args, kwargs = self._next_arguments()
        self.result = None
        self._device.start_memory_watch()
        before = _reset_peak_memory()
        self.result = self._function(*args, **kwargs)
        self._device.synchronize()
        cpu_memory = None if before is None else max(0, _status_bytes("VmHWM") - before)
        gpu_memory = self._device.peak_memory()
        self._finish(args, kwargs)
        return cpu_memory, gpu_memory

    def _next_arguments(self) -> Arguments:
        from_setup = self._setup() if self._setup else None
        return from_setup or self._arguments

    def _finish(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._teardown:
            self._teardown(*args, **kwargs)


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
