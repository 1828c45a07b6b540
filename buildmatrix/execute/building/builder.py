"""Builds a job, or reuses its build."""

import errno
import os
import uuid
from dataclasses import dataclass
from pathlib import Path

from buildmatrix import __version__
from buildmatrix.execute.backends.backend import Backend
from buildmatrix.execute.building.interpretation import interpret, read_log, read_result
from buildmatrix.execute.building.store import BuildStore, Unusable
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.disk_space import require_room
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.progress import say, step
from buildmatrix.execute.toolchains.errors import ToolchainError
from buildmatrix.results.records import Build
from buildmatrix.worker.build_result import Attempt
from buildmatrix.worker.spec import Home

_COSTS = ("wall", "cpu", "peak_memory", "commands", "machine", "timed_by")


@dataclass(frozen=True)
class Built:
    """A build's record, its log, and its home in the cache."""

    record: Build
    log: str
    home: Path | None  # None if the build was not kept


class Builder:
    """Builds the jobs of one command on one backend, through the cache.

    `compiled` counts the builds that really ran, and `command_id` is the `timed_by` of their records.
    """

    def __init__(self, cache: Cache, backend: Backend) -> None:
        self.compiled = 0
        self.command_id = uuid.uuid4().hex
        self._cache = cache
        self._backend = backend
        self._store = BuildStore(cache, backend, self.command_id)
        self._unavailable: dict[str, str] = {}
        self._latest_repeats: dict[str, Build] = {}

    def obtain(self, job: Job, title: str, repeat: bool = False) -> Built:
        """Return the job's build: from the cache if that is whole and up to date, or else newly made.

        A repeat is always cold, and is thrown away once it has been timed.
        """
        with self._cache.locks.building():
            try:
                key = self._key(job)
                return self._repeat(job, key, title) if repeat else self._reuse_or_build(job, key, title)
            except ToolchainError as error:
                return Built(
                    Build(variant="", status="failed", reason=str(error), tool_missing=True), f"{error}\n", None
                )

    def stands(self, job: Job, title: str, record: Build) -> bool:
        """Return whether an earlier record is known to be what building the job would give."""
        if record.build_id is None:
            return False
        with self._cache.locks.building():
            try:
                key = self._key(job)
            except ToolchainError:
                return False
            with self._cache.locks.exclusive(key, f"another run to build {title}"):
                return self._store.stands(key, record.build_id)

    def take_up(self, job: Job, title: str) -> Path:
        """Set another machine's build up to run here, and return its home."""
        with self._cache.locks.building():
            key = self._key(job)
            with self._cache.locks.exclusive(key, f"another run to set up {title}"):
                if isinstance(self._store.check(key), Unusable):
                    self._store.discard(key)
                    with step(f"Setting up {title}"):
                        self._backend.build(job, self._store.home(key))
                    self._store.keep_taken_up(key)
        return self._store.home(key)

    def _key(self, job: Job) -> str:
        return key_of(self._backend.name, __version__, job.identity, self._prepare(job))

    def _prepare(self, job: Job) -> str:
        """Install the job's tools, and return their identity. A failed install is not tried again for each variant."""
        tools = job.tools_key
        if tools in self._unavailable:
            raise ToolchainError(self._unavailable[tools])
        try:
            return self._backend.prepare(job)
        except ToolchainError as error:
            self._unavailable[tools] = str(error)
            raise

    def _reuse_or_build(self, job: Job, key: str, title: str) -> Built:
        home = self._store.home(key)
        with self._cache.locks.exclusive(key, f"another run to build {title}"):
            found = self._store.check(key)
            if not isinstance(found, Unusable):
                return Built(self._reused_record(key), read_log(home), home)
            if found.reason:
                say(f"{title}: the last build is set aside, since {found.reason}.")
            record, log = self._build(job, key, title)
            # Other failures may pass with the machine's state, so the next run tries them again.
            if record.status not in ("ok", "mismatch"):
                if record.is_final:
                    self._store.note_failure(key, record)
                self._store.discard(key)
                return Built(record, log, None)
            record.image = self._backend.image_of(home)
            if unknown := self._store.keep(key, record).unknown:
                say(f"{title}: a later command will build it again, since not all that it read is known: {unknown}.")
            return Built(record, log, home)

    def _reused_record(self, key: str) -> Build:
        """Return a kept build's record, with the costs that this command measured if it did."""
        record = self._store.record(key).model_copy(update={"reused": True})
        if record.timed_by == self.command_id:
            return record
        if repeat := self._latest_repeats.get(key):
            return record.model_copy(update={name: getattr(repeat, name) for name in _COSTS})
        return record.model_copy(update={"timed_by": None})

    def _repeat(self, job: Job, key: str, title: str) -> Built:
        spare = key_of(key, "repeat")
        with self._cache.locks.exclusive(spare, f"another run to build {title}"):
            record, log = self._build(job, spare, title)
            self._store.discard(spare)
        if record.status == "ok":
            self._latest_repeats[key] = record
        return Built(record, log, None)

    def _build(self, job: Job, key: str, title: str) -> tuple[Build, str]:
        """Build cold in the key's home, and return the record and the log."""
        home = self._store.home(key)
        self._store.discard(key)
        with step(f"Building {title}"):
            self._backend.build(job, home)
        self.compiled += 1
        log = read_log(home)
        result = read_result(Home(home).result)
        has_failed = isinstance(result.outcome, Attempt) and result.outcome.ending.exit_code != 0
        if has_failed and os.strerror(errno.ENOSPC) in log:
            self._store.discard(key)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._cache.root))
        record = interpret(job, result, log, home / "out/artifacts")
        if record.status != "ok":
            require_room(self._cache.root)
        record.build_id = uuid.uuid4().hex
        record.timed_by = self.command_id
        return record, log
