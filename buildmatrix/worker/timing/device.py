"""The GPU as the timer sees it: through torch if the suite uses it, else through the CUDA driver."""

import ctypes
import sys
from functools import cache
from typing import Any

_L2_SIZE_ATTRIBUTE = 38  # CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
_L2_FILLS = 2  # writing this many times the cache's size pushes out all that it held


class Device:
    """What a timer asks of a GPU. This class stands for none in use: nothing is waited for or measured."""

    in_use = False

    def synchronize(self) -> None:
        """Wait until all queued work is done."""
        return

    def clear_l2(self) -> None:
        """Queue work that empties the L2 cache."""
        return

    def start_memory_watch(self) -> None:
        """Start the span that `peak_memory` reports on."""
        return

    def peak_memory(self) -> int | None:
        """Return the most bytes held beyond those at the watch's start, or None if that is not measured."""
        return None


class TorchDevice(Device):
    """The GPU of a suite that started CUDA through torch."""

    in_use = True

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._scratch: Any = None
        self._before = 0

    def synchronize(self) -> None:
        """Wait for torch's current device."""
        self._torch.cuda.synchronize()

    def clear_l2(self) -> None:
        """Overwrite a tensor that is larger than the L2 cache."""
        if self._scratch is None:
            cuda = self._torch.cuda
            size = _L2_FILLS * cuda.get_device_properties(cuda.current_device()).L2_cache_size
            self._scratch = self._torch.empty(size, dtype=self._torch.int8, device="cuda")
        self._scratch.zero_()

    def start_memory_watch(self) -> None:
        """Reset the peak of torch's allocator, and note what it holds."""
        self._torch.cuda.reset_peak_memory_stats()
        self._before = self._torch.cuda.memory_allocated()

    def peak_memory(self) -> int | None:
        """Return the peak of torch's allocator above what it held at the watch's start."""
        return int(self._torch.cuda.max_memory_allocated() - self._before)


class DriverDevice(Device):
    """The GPU of a suite that has a CUDA context without torch. Its memory is not measured."""

    in_use = True

    def __init__(self, driver: ctypes.CDLL) -> None:
        self._driver = driver
        self._scratch = ctypes.c_uint64()
        self._size = ctypes.c_size_t()

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._driver, function)(*arguments):
            raise RuntimeError(f"CUDA driver error {code} in {function}")

    def has_context(self) -> bool:
        """Return whether this thread has a CUDA context."""
        context = ctypes.c_void_p()
        error = self._driver.cuCtxGetCurrent(ctypes.byref(context))
        return not error and bool(context.value)

    def synchronize(self) -> None:
        """Wait for the current context."""
        self._call("cuCtxSynchronize")

    def clear_l2(self) -> None:
        """Overwrite a buffer that is larger than the L2 cache."""
        if not self._size.value:
            device = ctypes.c_int()
            l2_size = ctypes.c_int()
            self._call("cuCtxGetDevice", ctypes.byref(device))
            self._call("cuDeviceGetAttribute", ctypes.byref(l2_size), _L2_SIZE_ATTRIBUTE, device)
            self._size = ctypes.c_size_t(_L2_FILLS * l2_size.value)
            self._call("cuMemAlloc_v2", ctypes.byref(self._scratch), self._size)
        self._call("cuMemsetD8_v2", self._scratch, ctypes.c_ubyte(0), self._size)


@cache
def _torch_device() -> TorchDevice:
    return TorchDevice(sys.modules["torch"])


@cache
def _driver_device() -> DriverDevice | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return DriverDevice(driver)


def current_device() -> Device:
    """Return the device that the suite uses so far. This never starts CUDA, so a host benchmark pays nothing."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is not None and cuda.is_initialized():
        return _torch_device()
    device = _driver_device()
    if device and device.has_context():
        return device
    return Device()
