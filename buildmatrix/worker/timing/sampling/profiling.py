"""Where a benchmark's time goes: py-spy for native and Python functions, torch.profiler for kernels."""

import ctypes
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ...protocol import Profiled
from ..gpu.kernel_trace import traced
from .timer import Timer

_PR_SET_PTRACER = 0x59616D61
_SAMPLES = 300
_QUICK_CALL_SECONDS = 0.02  # one second of such calls shows as much as two
_KERNEL_CALLS = 10
_TIMED_TURNS = 2
_TIMING_FRAME = re.compile(r";(?:Stopwatch\.)?_sample \(")  # py-spy names the class only in some versions


def profile(timer: Timer) -> Profiled:
    """Return the seconds per call for each function and kernel, and the reason for what could not be seen."""
    return replace(_native_functions(timer), kernels=_kernels(timer))


def _native_functions(timer: Timer) -> Profiled:
    """Return each function's seconds per call, or else a note that says why there are none."""
    py_spy = shutil.which("py-spy")
    if not py_spy:
        return Profiled({}, {}, "py-spy is not on PATH. Install it with `pip install py-spy`.")
    turns = [timer.turn() for _ in range(_TIMED_TURNS)]
    seconds_per_call = sum(turn.seconds for turn in turns) / sum(turn.calls for turn in turns)
    # Lets our own child attach where Yama allows only parents to; no privilege is needed.
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(os.getpid()), 0, 0, 0)
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "stacks")
        options = ["--native", "--nolineno", "--format", "raw"]
        seconds = 1 if seconds_per_call < _QUICK_CALL_SECONDS else 2
        options += ["--rate", str(_SAMPLES // seconds), "--duration", str(seconds)]
        command = [py_spy, "record", *options, "--output", str(output), "--pid", str(os.getpid())]
        sampler = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        while sampler.poll() is None:
            timer.turn()
        _, errors = sampler.communicate()
        complaint = errors.strip().splitlines()
        counts = self_time_samples(output.read_text(errors="replace") if output.exists() else "")
    if not counts:
        return Profiled({}, {}, f"py-spy took no samples: {complaint[0] if complaint else 'it gave no reason'}")
    samples = counts.total()
    functions = {name: count / samples * seconds_per_call for name, count in counts.items()}
    return Profiled(functions, {}, None, samples)


def self_time_samples(collapsed_stacks: str) -> Counter[str]:
    """Count the samples that were taken inside the benchmarked call, by their innermost named function."""
    counts: Counter[str] = Counter()
    for line in collapsed_stacks.splitlines():
        stack, _, count = line.rpartition(" ")
        found = _TIMING_FRAME.search(stack)
        if found and count.isdigit():
            _timing_frame, *frames = stack[found.end() :].split(";")
            counts[_innermost_name(frames)] += int(count)
    return counts


def _innermost_name(frames: list[str]) -> str:
    """Return the last frame that is not a bare address, without the file's name in brackets after it."""
    named = [frame for frame in frames if not frame.startswith("0x")]
    if not named:
        return "(the timing loop)"
    return re.sub(r" \([^()]*\)$", "", named[-1])


def _kernels(timer: Timer) -> dict[str, float]:
    """Return each kernel's seconds per call, where the suite uses the GPU through torch."""
    torch = sys.modules.get("torch")
    if not timer.uses_gpu or torch is None:
        return {}
    with traced(torch) as runs:
        for _ in range(_KERNEL_CALLS):
            timer.call_once()
    seconds: dict[str, float] = {}
    for run in runs:
        seconds[run.name] = seconds.get(run.name, 0) + (run.end - run.start) / _KERNEL_CALLS
    return seconds
