"""The machine that the worker runs on, and the state of its GPU."""

import os
import platform
import re
import subprocess
from pathlib import Path
from typing import TypedDict

from .protocol import GpuReading

# Bits of NVML's clock event reasons that mean power or heat is holding the clocks down.
_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
_QUERY_SECONDS = 30
_HERTZ_PER_MEGAHERTZ = 10**6


class MachineDescription(TypedDict):
    """A machine. `cores` and `memory`, in bytes, are what this process may use."""

    cpu: str
    cores: int
    memory: int
    kernel: str


class VisibleGpu(TypedDict):
    """A GPU, in nvidia-smi's words. `capability` is like "9.0"."""

    index: str
    uuid: str
    name: str
    capability: str
    driver: str


def describe() -> MachineDescription:
    """Return the processor, memory and kernel of this machine or container."""
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory": _memory_limit(),
        "kernel": f"{platform.system()} {platform.release()}",
    }


def _memory_limit() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if path.is_file() and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def _query(subject: str, *columns: str) -> list[list[str]]:
    """Return nvidia-smi's rows that have all these columns, or none if it is missing or fails."""
    command = ["nvidia-smi", f"--query-{subject}={','.join(columns)}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_QUERY_SECONDS, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.TimeoutExpired):
        return []
    if done.returncode != 0:
        return []
    rows = [[value.strip() for value in line.split(",")] for line in done.stdout.splitlines()]
    return [row for row in rows if len(row) == len(columns)]


def visible_gpus() -> list[VisibleGpu]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES allows, in its order. The first is the one that benchmarks use."""
    rows = _query("gpu", "index", "uuid", "name", "compute_cap", "driver_version")
    gpus = [
        VisibleGpu(index=index, uuid=uuid, name=name, capability=capability, driver=driver)
        for index, uuid, name, capability, driver in rows
    ]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or visible.startswith("MIG-"):
        return gpus
    chosen = [name.strip() for name in visible.split(",") if name.strip()]
    return [gpu for name in chosen for gpu in gpus if name == gpu["index"] or gpu["uuid"].startswith(name)]


def gpu_state(uuid: str) -> GpuReading:
    """Return how many processes use a GPU, its clocks, and what holds them down."""
    pids = [pid for gpu, pid in _query("compute-apps", "gpu_uuid", "pid") if gpu == uuid]
    rows = _query("gpu", "uuid", "clocks.sm", "clocks.mem", "clocks_throttle_reasons.active")
    for gpu, sm_clock, memory_clock, reasons in rows:
        if gpu == uuid:
            return GpuReading(len(pids), _hertz(sm_clock), _hertz(memory_clock), _throttles(reasons))
    return GpuReading(len(pids))


def _hertz(megahertz: str) -> int | None:
    return int(megahertz) * _HERTZ_PER_MEGAHERTZ if megahertz.isdigit() else None


def _throttles(reasons: str) -> list[str]:
    bits = int(reasons, 16) if reasons.startswith("0x") else 0
    return sorted({name for bit, name in _THROTTLES.items() if bits & bit})
