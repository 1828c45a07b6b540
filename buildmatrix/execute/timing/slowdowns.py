"""Profiles both sides of the worst slowdowns, so that a report can name the function that got slower.

This happens after all timing, in processes of its own, since a profiler slows what it watches.
"""

from buildmatrix.execute.progress import step
from buildmatrix.execute.timing.processes.driver import VariantDriver
from buildmatrix.execute.timing.processes.pool import DriverPool
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.delta import Verdict
from buildmatrix.judge.summaries.changes import Change, notable_changes
from buildmatrix.metrics import CALL_TIMES
from buildmatrix.results.folder import Run, RunFolder
from buildmatrix.results.records import Profile

MOST_PROFILES = 6  # slowdowns; each is profiled on both sides


def profile_slowdowns(folder: RunFolder, run: Run, pool: DriverPool) -> None:
    """Take the profiles that the worst slowdowns still lack, and add them to the run and its folder."""
    for slowdown in _worst_first(run)[:MOST_PROFILES]:
        benchmark = slowdown.delta.name
        for entry in (slowdown.pair.base.entry, slowdown.pair.head.entry):
            if run.profile_of(entry.key, benchmark):
                continue
            with step(f"Profiling {benchmark} in {entry.label}"):
                driver = pool.switch_to([entry.key])[entry.key]
                profile = _take_profile(driver, entry.key, benchmark)
                folder.add_profile(profile)
                run.profiles.append(profile)


def _worst_first(run: Run) -> list[Change]:
    """Return a slowdown for each benchmark and cause. Of the variants that share one, the report explains only one."""
    slowdowns = [
        change
        for changes in notable_changes(compare(run))
        for change in changes
        if change.delta.metric in CALL_TIMES and change.delta.verdict is Verdict.WORSE
    ]
    return sorted(slowdowns, key=lambda slowdown: slowdown.delta.ratio or 1, reverse=True)


def _take_profile(driver: VariantDriver, key: str, benchmark: str) -> Profile:
    driver.launch()
    driver.await_collection()
    found = driver.profile() if driver.begin(benchmark, following=None) else None
    driver.stop()
    if found is None:
        return Profile(variant=key, benchmark=benchmark, note="the process ended while it was profiled")
    return Profile(variant=key, benchmark=benchmark, functions=found.functions, kernels=found.kernels, note=found.note)
