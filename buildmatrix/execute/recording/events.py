"""Reads what watcher.c notes of the compilers that no wrapper stands in front of."""

import os
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from buildmatrix.worker.building.nvcc_times import phase_of
from buildmatrix.worker.building.watching import PathEvent

COMPILERS = ("gcc", "g++", "cc", "c++", "clang", "clang++", "nvcc", "hipcc", "amdclang", "amdclang++", "icx", "icpx",
             "ld", "ld.bfd", "ld.gold", "ld.lld", "lld")  # fmt: skip
LAUNCHERS = ("ccache", "sccache", "buildcache", "distcc", "icecc")
TARGET_VARIABLES = ("TORCH_CUDA_ARCH_LIST", "CUDAARCHS", "CMAKE_CUDA_ARCHITECTURES", "PYTORCH_ROCM_ARCH")
NOTED_VARIABLES = (*TARGET_VARIABLES, "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "MAKELEVEL")
_ASKED, _STARTED, _ENDED = "Q", "R", "Z"
_NANOSECONDS, _MICROSECONDS, _BYTES_PER_KIB = 1e9, 1e6, 1024


class Start(NamedTuple):
    """A program as it started, or as another asked for it."""

    pid: int
    time: float  # by the monotonic clock
    program: str
    folder: str
    variables: dict[str, str]
    words: list[str]  # the first is its own name


class End(NamedTuple):
    """A program as it ended by itself."""

    time: float
    exit_code: int
    own_cpu: float
    cpu: float  # with that of all that it waited for
    largest_process: int  # of itself and all that it waited for


@dataclass
class CommandLog:
    """All that one compiler command, with the programs that it started, has been seen to do."""

    starts: list[Start] = field(default_factory=list)  # its own comes first
    ends: dict[int, End] = field(default_factory=dict)  # by process
    opened: set[str] = field(default_factory=set)
    created: set[str] = field(default_factory=set)

    @property
    def end(self) -> End | None:
        """Return how the command ended, unless it still runs or was killed."""
        return self.ends.get(self.starts[0].pid) if self.starts else None

    def nvcc_times(self) -> tuple[dict[str, float], dict[str, float]]:
        """Return an nvcc command's CPU time by architecture or "host", and again by phase."""
        by_arch: dict[str, float] = defaultdict(float)
        by_phase: dict[str, float] = defaultdict(float)
        for start in {start.pid: start for start in self.starts}.values():
            if end := self.ends.get(start.pid):
                step = os.path.basename(start.program)
                named = (
                    word.rpartition("_")[2] for word in start.words if word.startswith(("compute_", "sm_", "-arch="))
                )
                by_arch[next(named, "host") if step in ("cicc", "ptxas") else "host"] += end.own_cpu
                by_phase[phase_of(step, "-E" in start.words)] += end.own_cpu
        return dict(by_arch), dict(by_phase)


def _events(content: bytes) -> list[str]:
    return os.fsdecode(content).split("\0")[:-1]  # the last may be half written


def _start(text: str) -> Start:
    pid, time, program, folder, variables, *words = text.split("\x1f")
    values = dict(each.split("=", 1) for each in variables.split("\x1e") if "=" in each)
    return Start(int(pid), int(time) / _NANOSECONDS, program, folder, values, words)


def read_requests(content: bytes) -> list[Start]:
    """Return the compilers and launchers that the build has asked for, from some whole events of its log."""
    return [_start(event[1:]) for event in _events(content) if event[0] == _ASKED]


def read_built_code(content: bytes) -> set[str]:
    """Return the objects and libraries that any program of the build opened, from some whole events of its log."""
    return {os.path.normpath(event[1:]) for event in _events(content) if event[0] == PathEvent.OPENED.value}


def read_command_log(path: Path) -> CommandLog:
    """Return what a command's log holds so far."""
    log = CommandLog()
    for event in _events(path.read_bytes()):
        kind, text = event[0], event[1:]
        if kind == _STARTED:
            log.starts.append(_start(text))
        elif kind == _ENDED:
            pid, time, code, own, others, largest = map(int, text.split())
            cpu = own / _MICROSECONDS, (own + others) / _MICROSECONDS
            log.ends[pid] = End(time / _NANOSECONDS, code, *cpu, largest * _BYTES_PER_KIB)
        elif kind == PathEvent.OPENED.value:
            log.opened.add(os.path.normpath(text))
        elif kind == PathEvent.CREATED.value:
            log.created.add(os.path.normpath(text))
    return log
