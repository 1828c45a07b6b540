"""What else a GPU is doing: its clocks during the turns, and the processes that use it."""

import ctypes
import os
import threading
from functools import cache
from statistics import median_low
from typing import NamedTuple

from .cuda_inquiry import smi_rows
from .protocol import GpuReading

# Bits of NVML's clock event reasons that mean power or heat is holding the clocks down.
_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_IDLE = 0x1
_SM_CLOCK, _MEMORY_CLOCK = 1, 2  # of nvmlClockType_t
_REASONS = ("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")  # new name, and old
_HERTZ_PER_MEGAHERTZ = 10**6
_PAUSE_SECONDS = 0.02  # between two readings
_OUTERMOST_NAMESPACE = 0xEFFFFFFC  # the kernel gives this inode to the first namespace of process ids


class _Clocks(NamedTuple):
    sm: int  # in megahertz; 0 if the GPU does not tell
    memory: int
    reasons: int


@cache
def _open(board: str) -> tuple[ctypes.CDLL, ctypes.c_void_p] | None:
    """Return NVML and its handle of a GPU. They are kept: to start NVML again can stall the GPU's other users."""
    try:
        nvml, handle = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p()
    except OSError:
        return None
    has_failed = nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByUUID(board.encode(), ctypes.byref(handle))
    return None if has_failed else (nvml, handle)


class GpuWatch:
    """Reads a GPU's clocks again and again, from its making until `stop`. `board` is its UUID in nvidia-smi."""

    def __init__(self, board: str) -> None:
        self._board = board
        self._opened = _open(board)
        self._readings: list[_Clocks] = []
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()

    def _read(self) -> None:
        while self._opened:
            nvml, handle = self._opened
            sm, memory, reasons = ctypes.c_uint(), ctypes.c_uint(), ctypes.c_ulonglong()
            nvml.nvmlDeviceGetClockInfo(handle, _SM_CLOCK, ctypes.byref(sm))
            nvml.nvmlDeviceGetClockInfo(handle, _MEMORY_CLOCK, ctypes.byref(memory))
            next(getattr(nvml, name) for name in _REASONS if hasattr(nvml, name))(handle, ctypes.byref(reasons))
            if not reasons.value & _IDLE:
                self._readings.append(_Clocks(sm.value, memory.value, reasons.value))
            if self._is_over.wait(_PAUSE_SECONDS):
                return

    def stop(self) -> GpuReading:
        """Return the usual clocks while the GPU worked, all that held them down, and the processes that use it now."""
        self._is_over.set()
        self._thread.join()
        throttles = {name for bit, name in _THROTTLES.items() if any(each.reasons & bit for each in self._readings)}
        sm, memory = _hertz([each.sm for each in self._readings]), _hertz([each.memory for each in self._readings])
        counted = count_processes(self._board)
        return GpuReading(counted.processes, sm, memory, sorted(throttles), counted.sees_all_processes)


def _hertz(megahertz: list[int]) -> int | None:
    return median_low(filter(None, megahertz)) * _HERTZ_PER_MEGAHERTZ if any(megahertz) else None


def count_processes(board: str) -> GpuReading:
    """Return how many processes with a context on a GPU can be seen from here, and whether those are all."""
    count = sum(1 for gpu, _pid in smi_rows("compute-apps", "gpu_uuid", "pid") if gpu == board)
    return GpuReading(count, sees_all_processes=_open(board) is not None and not _is_in_a_container())


def _is_in_a_container() -> bool:
    return os.stat("/proc/self/ns/pid").st_ino != _OUTERMOST_NAMESPACE
