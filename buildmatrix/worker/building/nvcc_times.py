"""Reads the table that `nvcc --time` writes."""

import os
from collections import defaultdict

_COLUMNS = 8
_PHASES = ("cudafe++", "cicc", "ptxas", "nvlink", "fatbinary")  # the steps that are not the host compiler's


def phase_of(step: str, preprocesses: bool) -> str:
    """Return the phase for which one of nvcc's steps counts."""
    return step if step in _PHASES else "preprocessing" if preprocesses else "host compiler"


def take_nvcc_times(table: str, cpu: float) -> tuple[dict[str, float], dict[str, float]]:
    """Share a command's CPU time out by architecture or "host", and again by phase. The table is deleted.

    It holds wall times, which grow with the machine's load, so only their proportions are used.
    """
    if not os.path.exists(table):
        return {}, {}
    with open(table, errors="replace") as file:
        rows = [[column.strip() for column in line.split(",")] for line in file]
    os.unlink(table)
    rows = [row for row in rows if len(row) >= _COLUMNS and row[-1] == "ms"]
    total = sum(float(row[-2]) for row in rows) or 1
    by_arch: dict[str, float] = defaultdict(float)
    by_phase: dict[str, float] = defaultdict(float)
    for _source, step, *_files, arch, _tool, milliseconds, _unit in rows:
        seconds = cpu * float(milliseconds) / total
        # nvcc labels its host passes with the last architecture.
        on_device = arch and (step in ("cicc", "ptxas", "nvlink") or "preprocessing 1" in step)
        by_arch[arch.partition("_")[2] if on_device else "host"] += seconds
        by_phase[phase_of(step, "preprocessing" in step)] += seconds
    return dict(by_arch), dict(by_phase)
