"""Profiles both sides of the worst slowdowns, so that a report can name the function that got slower.

This happens after all timing, in one more process for each variant, since a profiler slows what it watches.
"""

from collections import defaultdict

from buildmatrix.execute.progress import step
from buildmatrix.execute.timing.processes.driver import VariantDriver
from buildmatrix.execute.timing.processes.pool import DriverPool
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.delta import Verdict
from buildmatrix.judge.summaries.changes import SummarisedChange, notable_changes
from buildmatrix.metrics import CALL_TIMES
from buildmatrix.results.folder import Run, RunFolder
from buildmatrix.results.records import Profile

MOST_PROFILES = 6  # slowdowns; each is profiled on both sides


def profile_slowdowns(folder: RunFolder, run: Run, pool: DriverPool) -> None:
    """Take the profiles that the worst slowdowns still lack, and add them to the run and its folder."""
    wanted: dict[str, dict[str, None]] = defaultdict(dict)  # by variant, a set of benchmarks that keeps its order
    for slowdown in _worst_first(run)[:MOST_PROFILES]:
        for side in (slowdown.pair.base, slowdown.pair.head):
            if not run.profile_of(side.entry.key, slowdown.delta.name):
                wanted[side.entry.key][slowdown.delta.name] = None
    for entry in (entry for entry in run.manifest.entries if entry.key in wanted):
        driver = pool.switch_to([entry.key])[entry.key]
        for benchmark in wanted[entry.key]:
            with step(f"Profiling {benchmark} in {entry.label}"):
                profile = _take_profile(driver, entry.key, benchmark)
            folder.add_profile(profile)
            run.profiles.append(profile)
        driver.stop()


def _worst_first(run: Run) -> list[SummarisedChange]:
    """Return a slowdown for each benchmark and cause. Of the variants that share one, the report explains only one."""
    slowdowns = [
        change
        for changes in notable_changes(compare(run))
        for change in changes
        if change.delta.metric in CALL_TIMES and change.delta.verdict is Verdict.WORSE
    ]
    return sorted(slowdowns, key=lambda slowdown: slowdown.delta.ratio or 1, reverse=True)


def _take_profile(driver: VariantDriver, key: str, benchmark: str) -> Profile:
    found = driver.profile() if driver.begin(benchmark, following=None) else None
    if found is None:
        return Profile(variant=key, benchmark=benchmark, note="the process ended while it was profiled")
    driver.finish()
    return Profile(
        variant=key,
        benchmark=benchmark,
        functions=found.functions,
        kernels=found.kernels,
        note=found.note,
        samples=found.samples,
    )
