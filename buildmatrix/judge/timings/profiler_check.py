"""Holds each device time against the kernels that the profiler saw, and drops one that they contradict."""

from collections import defaultdict
from dataclasses import replace
from statistics import median

from buildmatrix.results.folder import Run
from buildmatrix.results.records import Cell, SurveyedTest

DISAGREES = "the profiler saw its kernels take far longer, as they do if the call joins a stream that it did not fork"
UNSEEN = "its kernels run on another stream, which the call does not both fork and join"
# One profiled call is slower than one of many in a row: the profiler adds to each kernel, and the clocks may be low.
_MOST_FACTOR = 4
_MOST_EXTRA_SECONDS = 1e-3


def without_contradicted_times(run: Run) -> Run:
    """Return a run whose cells have a reason in place of each such device time."""
    cells: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    for process in (process for process in run.processes if process.variant in run.surveys):
        for test in process.cells.keys() & run.surveys[process.variant].tests.keys():
            cells[process.variant, test].append(process.cells[test])
    reasons = {(key, test): _objection(run.surveys[key].tests[test], each) for (key, test), each in cells.items()}
    if not any(reasons.values()):
        return run

    def checked(key: str, test: str, cell: Cell) -> Cell:
        reason = cell.runtime and reasons.get((key, test))
        if not reason:
            return cell
        memory = cell.gpu_memory or 0  # the worker leaves a peak of nothing out for what it takes for host work
        return replace(cell, uses_gpu=True, device_time=None, no_device_time=reason, gpu_memory=memory)

    processes = [
        each.model_copy(update={"cells": {test: checked(each.variant, test, c) for test, c in each.cells.items()}})
        for each in run.processes
    ]
    return replace(run, processes=processes)


def _objection(surveyed: SurveyedTest, cells: list[Cell]) -> str | None:
    times = [cell.device_time for cell in cells if cell.device_time]
    if times and surveyed.device_span and surveyed.device_span > _MOST_FACTOR * median(times) + _MOST_EXTRA_SECONDS:
        return DISAGREES
    return UNSEEN if surveyed.kernels and not any(cell.uses_gpu for cell in cells) else None
