"""Times one benchmarked function: first call, warm-up, memory, and then a turn at a time."""

import contextlib
import ctypes
import math
import re
from collections.abc import Callable
from pathlib import Path
from time import perf_counter
from typing import Any

from .device import Device, current_device

TURN_SECONDS = 0.005
WARM_UP_SECONDS = 0.01
# A sample is long enough to drown the clock's cost or, on a GPU, that of one synchronisation.
HOST_SAMPLE_SECONDS = 50e-6
GPU_SAMPLE_SECONDS = 1e-3

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Timer:
    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        setup: Callable[[], Arguments | None] | None = None,
        teardown: Callable[..., Any] | None = None,
        clear_l2: bool = False,
        find_device: Callable[[], Device] = current_device,
    ) -> None:
        self._function, self._arguments = function, arguments
        self._setup, self._teardown = setup, teardown
        self._clear_l2, self._find_device = clear_l2, find_device
        self._device = find_device()
        self._calls_per_sample = 1
        self.result: Any = None

    @property
    def uses_gpu(self) -> bool:
        return self._device.in_use

    def prepare(self) -> dict[str, Any]:
        """The first call's time, and the memory that a later call needs above what was already held."""
        arguments = self._next_arguments()
        self._find_device().synchronize()
        started = perf_counter()
        self.result = self._function(*arguments[0], **arguments[1])
        # The call itself may be what starts CUDA.
        self._device = self._find_device()
        self._device.synchronize()
        first_call = perf_counter() - started
        self._finish(arguments)

        memory = self._memory_of_one_call()
        deadline, fastest = perf_counter() + WARM_UP_SECONDS, self._sample()
        while perf_counter() < deadline:
            fastest = min(fastest, self._sample())
        if not (self._setup or self._teardown or (self._clear_l2 and self.uses_gpu)):
            wanted = GPU_SAMPLE_SECONDS if self.uses_gpu else HOST_SAMPLE_SECONDS
            self._calls_per_sample = math.ceil(wanted / max(fastest, 1e-8))
        return {"first_call": first_call, **memory}

    def turn(self) -> list[float]:
        """Seconds per call, for each sample that fits in one turn."""
        deadline = perf_counter() + TURN_SECONDS
        samples = [self._sample()]
        while perf_counter() < deadline:
            samples.append(self._sample())
        return samples

    def call_once(self) -> None:
        arguments = self._next_arguments()
        self.result = self._function(*arguments[0], **arguments[1])
        self._device.synchronize()
        self._finish(arguments)

    def _sample(self) -> float:
        args, kwargs = arguments = self._next_arguments()
        function, synchronize, calls = self._function, self._device.synchronize, range(self._calls_per_sample - 1)
        self.result = None
        if self._clear_l2:
            self._device.clear_l2()
        synchronize()
        started = perf_counter()
        for _ in calls:
            function(*args, **kwargs)
        result = function(*args, **kwargs)
        synchronize()
        elapsed = perf_counter() - started
        self.result = result
        self._finish(arguments)
        return elapsed / self._calls_per_sample

    def _memory_of_one_call(self) -> dict[str, int | None]:
        arguments = self._next_arguments()
        self.result = None
        self._device.start_memory_watch()
        before = _reset_peak_memory()
        self.result = self._function(*arguments[0], **arguments[1])
        self._device.synchronize()
        cpu_memory = None if before is None else max(0, _status_bytes("VmHWM") - before)
        memory = {"cpu_memory": cpu_memory, "gpu_memory": self._device.peak_memory()}
        self._finish(arguments)
        return memory

    def _next_arguments(self) -> Arguments:
        return (self._setup() if self._setup else None) or self._arguments

    def _finish(self, arguments: Arguments) -> None:
        if self._teardown:
            self._teardown(*arguments[0], **arguments[1])


def _reset_peak_memory() -> int | None:
    """The resident size from which the kernel's high-water mark starts again, or None where it can't."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse freed pages unseen
    try:
        Path("/proc/self/clear_refs").write_text("5")
        return _status_bytes("VmHWM")
    except OSError:
        return None


def _status_bytes(field: str) -> int:
    match = re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())
    if not match:
        raise OSError(f"the kernel does not report {field}")
    return int(match[1]) * 1024
