"""Whether a `check-gpu` run shows that the GPU path can be trusted."""

from collections import Counter
from statistics import median
from typing import NamedTuple

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Verdict
from buildmatrix.judge.variants.cells import describe_problem
from buildmatrix.metrics import CALL_TIMES
from buildmatrix.results.records import Cell
from buildmatrix.units import format_bytes, format_ratio, format_seconds

_TIMER_TOLERANCE = 0.10
_PROFILER_TOLERANCE = 0.25  # it sees one call, in another process
_MEMORY_TOLERANCE = 0.05
_NOT_MEASURED = "not measured"
_HERTZ_PER_MEGAHERTZ = 10**6


class Check(NamedTuple):
    """One check, whether it passed, and what was found in words."""

    name: str
    passed: bool | None  # None: the machine lacks what it is about
    found: str


def gpu_checks(comparison: Comparison) -> list[Check]:
    """Return the checks of the kernels, of each instrument against its known truth, and of the verdicts."""
    return [
        _kernels(comparison),
        _instrument(comparison, "timer against CUDA events", "test_timer", "runtime"),
        _instrument(comparison, "peak GPU memory", "test_gpu_memory", "gpu_memory"),
        _instrument(comparison, "peak CPU memory", "test_cpu_memory", "cpu_memory"),
        _twins(comparison),
        _instrument(comparison, "device time behind a slow launch", "test_device_timer", "device_time"),
        _instrument(comparison, "device time without torch", "test_device_timer_of_the_driver", "device_time"),
        _instrument(comparison, "device time against Triton's timer", "test_triton", "device_time", may_skip=True),
        _instrument(comparison, "a second GPU is waited for", "test_second_gpu", "runtime", may_skip=True),
        _has_no_device_time(comparison, "a call that synchronises", "test_call_that_synchronises"),
        _host_call(comparison),
        _identity(comparison),
        _kernel_record(comparison),
        _clocks(comparison),
        _answers(comparison),
        _instrument(comparison, "device time across a fork and a join", "test_forked_and_joined", "device_time"),
        _has_no_device_time(comparison, "a join without a fork", "test_joined_without_a_fork"),
        _has_no_device_time(comparison, "a stream that is never joined", "test_never_joined"),
        _profiler(comparison),
    ]


def _cells(comparison: Comparison, test: str) -> list[Cell]:
    return comparison.measurements.cells(comparison.run.manifest.baseline or "", f"test_instruments.py::{test}")


def _why_none(cells: list[Cell]) -> str:
    if cells and cells[0].status != "ok":
        return describe_problem(cells[0])
    return (cells[0].no_device_time if cells else None) or _NOT_MEASURED


def _kernels(comparison: Comparison) -> Check:
    seen = comparison.measurements
    name = "kernels match PyTorch"
    tests = [(key, test) for key in comparison.outcomes for test in seen.tests(key) if test.startswith("test_gpu.py")]
    faults = [f"{outcome.status}: {outcome.reason}" for outcome in comparison.failures]
    faults += [f"{test}: {describe_problem(cell)}" for key, test in tests if (cell := seen.problem(key, test))]
    checked = {test for key, test in tests if not seen.is_reference(key, test)}
    return Check(name, bool(tests) and not faults, faults[0] if faults else f"{len(checked)} operations")


def _instrument(comparison: Comparison, name: str, test: str, metric: str, may_skip: bool = False) -> Check:
    cells = _cells(comparison, test)
    pairs = [(getattr(c, metric), c.extra_info["truth"]) for c in cells if getattr(c, metric) is not None]
    if not pairs:
        is_skipped = bool(cells) and cells[0].status == "skipped"
        return Check(name, None if may_skip and is_skipped else False, _why_none(cells))
    measured, truth = (median(values) for values in zip(*pairs, strict=True))
    shown, tolerance = (format_seconds, _TIMER_TOLERANCE) if metric in CALL_TIMES else (format_bytes, _MEMORY_TOLERANCE)
    found = f"{shown(measured)} against {shown(truth)} ({format_ratio(measured / truth)}; {tolerance:.0%} allowed)"
    return Check(name, abs(measured / truth - 1) <= tolerance, found)


def _tally(verdicts: Counter[Verdict]) -> str:
    return ", ".join(f"{count} {verdict.replace('_', ' ')}" for verdict, count in verdicts.items()) or _NOT_MEASURED


def _twins(comparison: Comparison) -> Check:
    deltas = [d for d in comparison.deltas if d.metric in CALL_TIMES and d.name.startswith("test_gpu.py")]
    verdicts = Counter(delta.verdict for delta in deltas)
    # An undecided pair shows a noisy machine, which is no fault of the timer's.
    was_compared = verdicts[Verdict.SAME] or verdicts[Verdict.INCONCLUSIVE]
    passed = bool(was_compared) and not (verdicts[Verdict.WORSE] or verdicts[Verdict.BETTER])
    return Check("identical variants are called the same", passed, _tally(verdicts))


def _has_no_device_time(comparison: Comparison, subject: str, test: str) -> Check:
    name = f"{subject} has no device time"
    cells = _cells(comparison, test)
    if not (timed := [cell for cell in cells if cell.runtime]):
        return Check(name, False, _why_none(cells))
    wrong = sum(not cell.no_device_time for cell in timed)
    return Check(name, not wrong, f"{len(timed) - wrong} of {len(timed)} processes")


def _host_call(comparison: Comparison) -> Check:
    name = "a host call is timed as one"
    cells = _cells(comparison, "test_host_call")
    if not (timed := [cell for cell in cells if cell.runtime]):
        return Check(name, False, _why_none(cells))
    right = sum(not cell.uses_gpu for cell in timed)
    return Check(name, 2 * right > len(timed), f"{right} of {len(timed)} processes")


def _identity(comparison: Comparison) -> Check:
    name = "the GPU that is named is the one in use"
    seen = [cell.extra_info["uuid_start"] for cell in _cells(comparison, "test_host_call") if cell.runtime]
    gpu = next((process.machine.gpu for process in comparison.run.processes), None)
    if not (seen and gpu):
        return Check(name, False, _NOT_MEASURED)
    start = f"-{int(seen[0]):08x}-"
    return Check(name, start in gpu.uuid or start in gpu.board, f"{gpu.name}, {gpu.uuid}")


def _kernel_record(comparison: Comparison) -> Check:
    name = "a benchmark's kernels are recorded"
    surveyed = comparison.run.surveyed(comparison.run.manifest.baseline or "", "test_gpu.py::test_rms_norm[fusedops]")
    if not (surveyed and surveyed.kernels):
        return Check(name, False, (surveyed and surveyed.note) or _NOT_MEASURED)
    return Check(name, any("rms_norm_kernel" in kernel for kernel in surveyed.kernels), ", ".join(surveyed.kernels))


def _profiler(comparison: Comparison) -> Check:
    name = "device time against the profiler's kernels"
    surveyed = comparison.run.surveyed(comparison.run.manifest.baseline or "", "test_instruments.py::test_device_timer")
    times = [cell.device_time for cell in _cells(comparison, "test_device_timer") if cell.device_time]
    if not (surveyed and surveyed.device_span and times):
        return Check(name, False, _NOT_MEASURED)
    found = f"{format_seconds(median(times))} against {format_seconds(surveyed.device_span)}"
    return Check(name, abs(median(times) / surveyed.device_span - 1) <= _PROFILER_TOLERANCE, found)


def _clocks(comparison: Comparison) -> Check:
    name = "clocks are read during the turns"
    states = [process.gpu_state for process in comparison.run.processes if process.gpu_state]
    if not (clocks := [state.sm_clock // _HERTZ_PER_MEGAHERTZ for state in states if state.sm_clock]):
        return Check(name, None, "the driver gives none")
    causes = sorted({cause for state in states for cause in state.throttled_by})
    return Check(name, True, "; ".join([f"{min(clocks)} to {max(clocks)} MHz", *causes]))


def _answers(comparison: Comparison) -> Check:
    verdicts = Counter(d.verdict for d in comparison.deltas if d.metric == "answer" and d.name.startswith("test_gpu"))
    passed = bool(verdicts[Verdict.SAME]) and not verdicts[Verdict.CHANGED]
    return Check("identical variants give the same answers", passed, _tally(verdicts))
