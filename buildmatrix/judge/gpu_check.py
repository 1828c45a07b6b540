"""Whether a `check-gpu` run shows that the GPU path can be trusted."""

from collections import Counter
from statistics import median
from typing import NamedTuple

from buildmatrix.judge.cells import describe_problem
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Verdict
from buildmatrix.units import format_bytes, format_ratio, format_seconds

_TIMER_TOLERANCE = 0.10
_MEMORY_TOLERANCE = 0.05


class Check(NamedTuple):
    """One check, whether it passed, and what was found in words."""

    name: str
    passed: bool
    found: str


def gpu_checks(comparison: Comparison) -> list[Check]:
    """Return the checks of the kernels, of each instrument against its known truth, and of the verdicts."""
    return [
        _kernels(comparison),
        _instrument(comparison, "timer against CUDA events", "test_timer", "runtime", _TIMER_TOLERANCE),
        _instrument(comparison, "peak GPU memory", "test_gpu_memory", "gpu_memory", _MEMORY_TOLERANCE),
        _instrument(comparison, "peak CPU memory", "test_cpu_memory", "cpu_memory", _MEMORY_TOLERANCE),
        _twins(comparison),
    ]


def _kernels(comparison: Comparison) -> Check:
    seen = comparison.measurements
    name = "kernels match PyTorch"
    tests = [(key, test) for key in comparison.outcomes for test in seen.tests(key) if test.startswith("test_gpu.py")]
    faults = [f"{outcome.status}: {outcome.reason}" for outcome in comparison.failures]
    faults += [f"{test}: {describe_problem(cell)}" for key, test in tests if (cell := seen.problem(key, test))]
    checked = {test for key, test in tests if not seen.is_reference(key, test)}
    return Check(name, bool(tests) and not faults, faults[0] if faults else f"{len(checked)} operations")


def _instrument(comparison: Comparison, name: str, test: str, metric: str, tolerance: float) -> Check:
    cells = comparison.measurements.cells(comparison.run.manifest.baseline or "", f"test_instruments.py::{test}")
    pairs = [(getattr(c, metric), c.extra_info["truth"]) for c in cells if getattr(c, metric) is not None]
    if not pairs:
        return Check(name, False, describe_problem(cells[0]) if cells and cells[0].status != "ok" else "not measured")
    measured, truth = (median(values) for values in zip(*pairs, strict=True))
    shown = format_seconds if metric == "runtime" else format_bytes
    found = f"{shown(measured)} against {shown(truth)} ({format_ratio(measured / truth)}; {tolerance:.0%} allowed)"
    return Check(name, abs(measured / truth - 1) <= tolerance, found)


def _twins(comparison: Comparison) -> Check:
    deltas = [
        delta for delta in comparison.deltas if delta.metric == "runtime" and delta.name.startswith("test_gpu.py")
    ]
    verdicts = Counter(delta.verdict for delta in deltas)
    found = ", ".join(f"{count} {verdict.replace('_', ' ')}" for verdict, count in verdicts.items())
    return Check("identical variants are called the same", set(verdicts) == {Verdict.SAME}, found or "not measured")
