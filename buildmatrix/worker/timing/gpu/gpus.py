"""What timing asks of one GPU, through torch or through the CUDA driver. All work goes to the suite's own stream."""

import contextlib
import ctypes
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import cache
from typing import Any

_L2_SIZE_ATTRIBUTE = 38  # CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
_NOT_READY = 600  # CUDA_ERROR_NOT_READY
_DESTROYED = 709  # CUDA_ERROR_CONTEXT_IS_DESTROYED, as after cudaDeviceReset
_L2_FILLS = 2  # writing this many times the cache's size pushes out all that it held
_CYCLES_PER_SECOND = 2e9  # roughly; a hold that turns out too short is lengthened
_MILLISECOND = 1e-3
_MICROSECOND = 1e-6


class CudaError(RuntimeError):
    """A call to CUDA failed, or work that it had been given."""


class GpuInUse(ABC):
    """A GPU on which this process has a context."""

    @abstractmethod
    def synchronize(self) -> None:
        """Wait until all work on all its streams is done."""

    @abstractmethod
    def clear_l2(self) -> None:
        """Queue work that empties the L2 cache."""

    @abstractmethod
    def hold(self, seconds: float) -> None:
        """Queue a wait that ends by itself after about this long, so that nothing can deadlock on it."""

    @abstractmethod
    def record(self) -> Any:
        """Queue an event, and return it."""

    @abstractmethod
    def has_reached(self, event: Any) -> bool:
        """Return whether all that was queued before the event is done."""

    @abstractmethod
    def seconds_between(self, start: Any, end: Any) -> float:
        """Return the time between two events that the GPU has reached. They cannot be used again."""

    def reset_peak_memory(self) -> int | None:
        """Start the span that `peak_memory` reports on, and return the bytes held. None: that is not measured."""
        return None

    def peak_memory(self) -> int:
        """Return the most bytes held since `reset_peak_memory`."""
        return 0


class TorchGpu(GpuInUse):
    """A GPU of a suite that started CUDA through torch."""

    def __init__(self, torch: Any, index: int) -> None:
        self._torch = torch
        self._cuda = torch.cuda
        self._index = index
        self._scratch: Any = None

    def synchronize(self) -> None:
        self._cuda.synchronize(self._index)

    def clear_l2(self) -> None:
        if self._scratch is None:
            size = _bytes_that_clear_l2(self._index)
            self._scratch = self._torch.empty(size, dtype=self._torch.int8, device=f"cuda:{self._index}")
        with self._torch.inference_mode():  # which may change a tensor that was made in either mode
            self._scratch.zero_()

    def hold(self, seconds: float) -> None:
        with self._cuda.device(self._index):
            self._cuda._sleep(int(seconds * _CYCLES_PER_SECOND))

    def record(self) -> Any:
        event = self._cuda.Event(enable_timing=True)
        event.record(self._cuda.current_stream(self._index))
        return event

    def has_reached(self, event: Any) -> bool:
        return bool(event.query())

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(start.elapsed_time(end)) * _MILLISECOND

    def reset_peak_memory(self) -> int | None:
        self._cuda.reset_peak_memory_stats(self._index)
        return self._bytes("current")

    def peak_memory(self) -> int:
        return self._bytes("peak")

    def _bytes(self, when: str) -> int:
        """Return what tensors asked for. The allocator's blocks are larger by steps, but its other backend has none."""
        counter = "requested_bytes" if self._cuda.get_allocator_backend() == "native" else "allocated_bytes"
        return int(self._cuda.memory_stats(self._index)[f"{counter}.all.{when}"])


class DriverGpu(GpuInUse):
    """One CUDA context of a suite without torch, and its default stream. Its memory is not measured."""

    def __init__(self, driver: ctypes.CDLL, context: int) -> None:
        self._driver = driver
        self._context = ctypes.c_void_p(context)
        self._scratch = ctypes.c_uint64()
        self._size = ctypes.c_size_t()

    def _call(self, function: str, *arguments: object) -> None:
        with self._as_current() as code:
            code = code or getattr(self._driver, function)(*arguments)
        if code == _DESTROYED and function == "cuCtxSynchronize":  # nothing is left to wait for, and no scratch either
            self._size = ctypes.c_size_t()
        elif code:
            text = ctypes.c_char_p()
            self._driver.cuGetErrorString(code, ctypes.byref(text))
            raise CudaError(f"CUDA error {code} in {function}: {(text.value or b'').decode()}")

    @contextlib.contextmanager
    def _as_current(self) -> Iterator[int]:
        """Make the context current for a while, and yield the error if it cannot be."""
        if current_context(self._driver) == self._context.value:
            yield 0
            return
        error = self._driver.cuCtxPushCurrent_v2(self._context)
        yield error
        if not error:
            self._driver.cuCtxPopCurrent_v2(ctypes.byref(ctypes.c_void_p()))

    def synchronize(self) -> None:
        self._call("cuCtxSynchronize")

    def clear_l2(self) -> None:
        if not self._size.value:
            device = ctypes.c_int()
            self._call("cuCtxGetDevice", ctypes.byref(device))
            size = ctypes.c_size_t(_bytes_that_clear_l2(device.value))
            self._call("cuMemAlloc_v2", ctypes.byref(self._scratch), size)
            self._size = size
        self._call("cuMemsetD8_v2", self._scratch, ctypes.c_ubyte(0), self._size)

    def hold(self, seconds: float) -> None:
        # The stream waits for a host function, which is given one word. So this needs no kernel of our own.
        microseconds = ctypes.c_void_p(int(seconds / _MICROSECOND))
        self._call("cuLaunchHostFunc", None, ctypes.CDLL(None).usleep, microseconds)

    def record(self) -> Any:
        event = ctypes.c_void_p()
        self._call("cuEventCreate", ctypes.byref(event), 0)
        self._call("cuEventRecord", event, None)
        return event

    def has_reached(self, event: Any) -> bool:
        return bool(self._driver.cuEventQuery(event) != _NOT_READY)

    def seconds_between(self, start: Any, end: Any) -> float:
        milliseconds = ctypes.c_float()
        self._call("cuEventElapsedTime", ctypes.byref(milliseconds), start, end)
        for event in (start, end):
            self._call("cuEventDestroy_v2", event)
        return milliseconds.value * _MILLISECOND


@cache
def load_driver() -> ctypes.CDLL | None:
    """Return CUDA's driver, if this machine has one. Loading it does not start CUDA."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def _bytes_that_clear_l2(device: int) -> int:
    driver, size = load_driver(), ctypes.c_int()
    if not driver or driver.cuDeviceGetAttribute(ctypes.byref(size), _L2_SIZE_ATTRIBUTE, device):
        raise CudaError("the driver does not tell the size of the L2 cache. Turn bench.clear_l2 off")
    return _L2_FILLS * size.value


def current_context(driver: ctypes.CDLL) -> int | None:
    """Return this thread's CUDA context, if it has one. One that was destroyed stays current, and does not count."""
    context = ctypes.c_void_p()
    has_failed = driver.cuCtxGetCurrent(ctypes.byref(context)) or driver.cuCtxGetDevice(ctypes.byref(ctypes.c_int()))
    return None if has_failed == _DESTROYED else context.value
