"""Runs a suite once, untimed and watched, to learn which files it reads. The cache keeps the answer."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import zip_longest

from pydantic import BaseModel

from buildmatrix.atomic import write_atomically
from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.progress import step
from buildmatrix.execute.timing.processes.pool import driver_for
from buildmatrix.execute.timing.suites.suite import Suite
from buildmatrix.worker.build_result import Footprint
from buildmatrix.worker.protocol import ReadFootprint, WatchFiles


class WatchedRun(BaseModel):
    """What one run of a suite read. If it was not whole, what its other tests would read is not known."""

    footprint: Footprint
    is_whole: bool


def watched_run(suite: Suite, build_id: str, connect: Callable[[], Channel], cache: Cache) -> WatchedRun:
    """Return what a suite reads beside one build."""
    kept = cache.folder("builds/suites") / f"{key_of(build_id, suite.digest)}.json"
    with suppress(OSError, ValueError):
        return WatchedRun.model_validate_json(kept.read_bytes())
    with closing(connect()) as channel:
        driver = driver_for(channel, suite, time.monotonic)
        gpu = driver.machine.gpu
        with cache.locks.timing(gpu.uuid if gpu else None), step("Watching which files the suite reads"):
            channel.call(WatchFiles())
            driver.launch()
            driver.await_collection()
            for test, following in zip_longest(driver.tests, driver.tests[1:]):
                if driver.begin(test, following):
                    driver.finish()
            driver.end()  # the libraries that it loaded are noted as it exits
        is_whole = all(cell.status == "ok" for cell in driver.cells.values()) and driver.exits_cleanly is not False
        run = WatchedRun(footprint=channel.call(ReadFootprint()).footprint, is_whole=is_whole)
    write_atomically(kept, run.model_dump_json())
    return run
