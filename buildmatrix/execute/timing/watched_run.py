"""Runs a suite once, untimed and watched, to learn which files it reads. The cache keeps the answer."""

import random
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from pydantic import BaseModel

from buildmatrix.atomic import write_atomically
from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.progress import step
from buildmatrix.execute.timing.block import Block
from buildmatrix.execute.timing.processes.pool import driver_for
from buildmatrix.execute.timing.suites.suite import Suite
from buildmatrix.worker.build_result import Footprint
from buildmatrix.worker.protocol import ReadFootprint, WatchFiles


class WatchedRun(BaseModel):
    """What one run of a suite read. If it was not whole, what its other tests would read is not known."""

    footprint: Footprint
    is_whole: bool
    opened_in_the_checkout: list[str] = []  # by an absolute path, which leads every side to one copy


def kept_watched_run(suite: Suite, build_id: str, cache: Cache) -> WatchedRun | None:
    """Return what a suite was seen to read beside one build, if it has been watched there."""
    with suppress(OSError, ValueError):
        return WatchedRun.model_validate_json(_file_of(suite, build_id, cache).read_bytes())
    return None


def watched_run(suite: Suite, build_id: str, connect: Callable[[], Channel], cache: Cache) -> WatchedRun:
    """Return what a suite reads beside one build."""
    if kept := kept_watched_run(suite, build_id, cache):
        return kept
    with closing(connect()) as channel:
        driver = driver_for(channel, suite, time.monotonic)
        gpu = driver.machine.gpu
        with cache.locks.timing(gpu.uuid if gpu else None), step("Watching which files the suite reads"):
            channel.call(WatchFiles())
            # As many calls as a timed process makes, since a later call may read what the first does not.
            Block({build_id: driver}, time.monotonic, random.Random(0)).run(lambda _key, tests: tests)
        is_whole = all(cell.status == "ok" for cell in driver.cells.values()) and driver.exits_cleanly is not False
        seen = channel.call(ReadFootprint())
    run = WatchedRun(footprint=seen.footprint, is_whole=is_whole, opened_in_the_checkout=seen.opened_in_the_checkout)
    write_atomically(_file_of(suite, build_id, cache), run.model_dump_json())
    return run


def _file_of(suite: Suite, build_id: str, cache: Cache) -> Path:
    return cache.folder("builds/suites") / f"{key_of(build_id, suite.digest)}.json"
