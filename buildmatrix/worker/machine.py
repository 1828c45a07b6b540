"""The machine that the worker runs on."""

import os
import platform
import re
from pathlib import Path

from .build_result import MachineFacts


def describe() -> MachineFacts:
    """Return the processor, memory and kernel of this machine or container."""
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return MachineFacts(
        cpu=cpu[1] if cpu else platform.machine(),
        cores=len(os.sched_getaffinity(0)),
        memory=_memory_limit(),
        kernel=f"{platform.system()} {platform.release()}",
    )


def _memory_limit() -> int:
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")):
        if path.is_file() and (text := path.read_text().strip()).isdigit():
            limits.append(int(text))
    return min(limits)


def free_memory() -> int:
    """Return the bytes that new processes can take here."""
    available = re.search(r"MemAvailable:\s+(\d+)", Path("/proc/meminfo").read_text())
    return min(int(available[1]) * 1024 if available else 0, _memory_limit())
