"""The machine that the worker runs on, and the state of its GPU."""

import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

# Bits of NVML's clock event reasons that mean power or heat is holding the clocks down.
_THROTTLES = {0x4: "power cap", 0x8: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}


def describe() -> dict[str, Any]:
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


def _query(option: str) -> list[list[str]]:
    try:
        command = ["nvidia-smi", option, "--format=csv,noheader,nounits"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=30, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.TimeoutExpired):
        return []
    lines = done.stdout.splitlines() if done.returncode == 0 else []
    return [[cell.strip() for cell in line.split(",")] for line in lines if line.strip()]


def visible_gpus() -> list[dict[str, str]]:
    """In CUDA's order, so the first is the one that benchmarks use."""
    fields = ("index", "uuid", "name", "capability", "driver")
    rows = _query("--query-gpu=index,uuid,name,compute_cap,driver_version")
    gpus = [dict(zip(fields, row, strict=True)) for row in rows if len(row) == len(fields)]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or visible.startswith("MIG-"):
        return gpus
    chosen = [name.strip() for name in visible.split(",") if name.strip()]
    return [gpu for name in chosen for gpu in gpus if name == gpu["index"] or gpu["uuid"].startswith(name)]


def gpu_state(uuid: str) -> dict[str, Any]:
    state: dict[str, Any] = {"processes": sum(row[0] == uuid for row in _query("--query-compute-apps=gpu_uuid,pid"))}
    for row in _query("--query-gpu=uuid,clocks.sm,clocks.mem,clocks_throttle_reasons.active"):
        if len(row) == 4 and row[0] == uuid:
            reasons = int(row[3], 16) if row[3].startswith("0x") else 0
            state["sm_clock"], state["memory_clock"] = (int(mhz) * 10**6 if mhz.isdigit() else None for mhz in row[1:3])
            state["throttled_by"] = sorted({name for bit, name in _THROTTLES.items() if reasons & bit})
    return state
