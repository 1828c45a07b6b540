"""Finds the GPUs that the suite uses so far, and the failures that it left unchecked. This never starts CUDA."""

import ctypes
import gc
import os
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

from .gpus import CudaError, DriverGpu, GpuInUse, TorchGpu, current_context, load_driver

# What programs meet and go on from: no memory, not ready, and peer access or registration that is already as wanted.
_HARMLESS_ERRORS = (0, 2, 600, 704, 705, 712, 713)


def gpus_in_use() -> tuple[GpuInUse, ...]:
    """Return each GPU on which this process has a context."""
    if torch := _started_torch():
        used = [index for index in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(index)]
        return tuple(map(_torch_gpu, used or [torch.cuda.current_device()]))
    if not (contexts := _contexts()):
        _gpu_of.cache_clear()
    return tuple(map(_driver_gpu, contexts))


def _started_torch() -> Any:
    torch = sys.modules.get("torch")
    cuda = getattr(torch, "cuda", None)
    return torch if cuda is not None and cuda.is_initialized() else None


@cache
def _torch_gpu(index: int) -> GpuInUse:
    return TorchGpu(sys.modules["torch"], index)


def _driver_gpu(context: int) -> GpuInUse:
    driver, generation = load_driver(), ctypes.c_ulonglong()
    assert driver
    if hasattr(driver, "cuCtxGetId"):  # a context that is made again after a reset has the old one's address
        driver.cuCtxGetId(ctypes.c_void_p(context), ctypes.byref(generation))
    return _gpu_of(driver, context, generation.value)


@cache
def _gpu_of(driver: ctypes.CDLL, context: int, _generation: int) -> GpuInUse:
    return DriverGpu(driver, context)


def _contexts() -> list[int]:
    """Return this thread's context, and each device's primary one that is active."""
    driver = load_driver()
    if not driver:
        return []
    found = [current_context(driver)]
    count, flags, is_active, context = ctypes.c_int(), ctypes.c_uint(), ctypes.c_int(), ctypes.c_void_p()
    if hasattr(driver, "cuDeviceGetCount"):
        driver.cuDeviceGetCount(ctypes.byref(count))  # it fails, and leaves 0, until the suite has started CUDA
    for device in range(count.value):
        driver.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(is_active))
        if is_active.value and not driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device):
            found.append(context.value)
            driver.cuDevicePrimaryCtxRelease_v2(device)
    return [context for context in dict.fromkeys(found) if context]


class LaunchErrors:
    """The last error of each shared CUDA runtime that is loaded when this is made.

    A launch that fails raises nothing, not even at a synchronisation. Its error waits for whoever asks next.
    """

    def __init__(self) -> None:
        paths = re.findall(r"/.*/libcudart[-.][^/\n]*$", Path("/proc/self/maps").read_text(errors="replace"), re.M)
        loaded = [ctypes.CDLL(path, os.RTLD_NOLOAD) for path in dict.fromkeys(paths) if os.path.exists(path)]
        # Where one is in the global scope, every library's calls go to that one.
        everywhere = ctypes.CDLL(None)
        self._runtimes = [everywhere] if hasattr(everywhere, "cudaGetLastError") else loaded

    def check(self) -> None:
        """Raise the error that is waiting, if one is."""
        for runtime in self._runtimes:
            if (code := runtime.cudaGetLastError()) not in _HARMLESS_ERRORS:
                runtime.cudaGetErrorString.restype = ctypes.c_char_p
                text = runtime.cudaGetErrorString(code) or b""
                raise CudaError(f"a launch or another call failed unchecked, with CUDA error {code}: {text.decode()}")


def unchecked_failure() -> BaseException | None:
    """Wait for every GPU in use, and return what has failed on one without the suite's noticing."""
    try:
        if gpus := gpus_in_use():
            LaunchErrors().check()
        for gpu in gpus:
            gpu.synchronize()
    except RuntimeError as error:  # which torch's errors are, and ours
        return error
    return None


def free_cached_memory() -> None:
    """Give back the blocks that torch keeps for reuse. A frozen process would hold them through others' turns."""
    if torch := _started_torch():
        _torch_gpu.cache_clear()
        gc.collect()
        torch.cuda.empty_cache()
