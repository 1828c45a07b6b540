"""The GPU as the timer sees it: through torch if the suite uses it, else through the CUDA driver."""

import ctypes
import sys
from functools import cache
from typing import Any

_L2_SIZE_ATTRIBUTE = 38  # CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE


class Device:
    """No GPU in use: there is nothing to wait for, and GPU memory is not measured."""

    in_use = False

    def synchronize(self) -> None:
        return

    def clear_l2(self) -> None:
        return

    def start_memory_watch(self) -> None:
        return

    def peak_memory(self) -> int | None:
        return None


class TorchDevice(Device):
    in_use = True

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._scratch: Any = None
        self._before = 0

    def synchronize(self) -> None:
        self._torch.cuda.synchronize()

    def clear_l2(self) -> None:
        if self._scratch is None:
            cuda = self._torch.cuda
            size = 2 * cuda.get_device_properties(cuda.current_device()).L2_cache_size
            self._scratch = self._torch.empty(size, dtype=self._torch.int8, device="cuda")
        self._scratch.zero_()

    def start_memory_watch(self) -> None:
        self._torch.cuda.reset_peak_memory_stats()
        self._before = self._torch.cuda.memory_allocated()

    def peak_memory(self) -> int | None:
        return int(self._torch.cuda.max_memory_allocated() - self._before)


class DriverDevice(Device):
    in_use = True

    def __init__(self, driver: ctypes.CDLL) -> None:
        self._driver = driver
        self._scratch, self._size = ctypes.c_uint64(), ctypes.c_size_t()

    def _call(self, function: str, *arguments: object) -> None:
        if code := getattr(self._driver, function)(*arguments):
            raise RuntimeError(f"CUDA driver error {code} in {function}")

    def synchronize(self) -> None:
        self._call("cuCtxSynchronize")

    def clear_l2(self) -> None:
        if not self._size.value:
            device, l2_size = ctypes.c_int(), ctypes.c_int()
            self._call("cuCtxGetDevice", ctypes.byref(device))
            self._call("cuDeviceGetAttribute", ctypes.byref(l2_size), _L2_SIZE_ATTRIBUTE, device)
            self._size = ctypes.c_size_t(2 * l2_size.value)
            self._call("cuMemAlloc_v2", ctypes.byref(self._scratch), self._size)
        self._call("cuMemsetD8_v2", self._scratch, ctypes.c_ubyte(0), self._size)


@cache
def _torch_device() -> TorchDevice:
    return TorchDevice(sys.modules["torch"])


@cache
def _driver() -> tuple[ctypes.CDLL, DriverDevice] | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    return driver, DriverDevice(driver)


def current_device() -> Device:
    """Never starts CUDA itself, so a host benchmark pays nothing for it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is not None and cuda.is_initialized():
        return _torch_device()
    context = ctypes.c_void_p()
    if (found := _driver()) and found[0].cuCtxGetCurrent(ctypes.byref(context)) == 0 and context.value:
        return found[1]
    return Device()
