"""Builds a job, or reuses its build."""

import errno
import os
import uuid
from dataclasses import dataclass
from pathlib import Path

from buildmatrix import __version__
from buildmatrix.execute.backends.backend import Backend
from buildmatrix.execute.building.how_far import count_sources, how_far
from buildmatrix.execute.building.interpretation import interpret, read_log, read_result
from buildmatrix.execute.building.store import BuildStore, Unusable
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.compile_store import CompileStore, StoreUse
from buildmatrix.execute.disk_space import require_room
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.progress import say, step
from buildmatrix.execute.toolchains.errors import ToolchainError
from buildmatrix.results.records import Build
from buildmatrix.worker.build_result import Attempt
from buildmatrix.worker.building.progress import Progress
from buildmatrix.worker.spec import Home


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
        self._compiles = CompileStore(cache)
        self._unavailable: dict[str, str] = {}
        self._files_last_time: int | None = None

    def obtain(self, job: Job, title: str, cold: bool = True, needs_its_tag: bool = False) -> Built:
        """Return the job's build: from the cache if that is whole and up to date, or else newly made.

        One that need not be cold takes what compiles it can from the store. Any version tag will do, unless it
        `needs_its_tag`.
        """
        with self._cache.locks.building():
            try:
                built = self._reuse_or_build(job, self._key(job), title, cold, needs_its_tag)
            except ToolchainError as error:
                record = Build(variant="", status="failed", reason=str(error), tool_missing=True)
                return Built(record, f"{error}\n", None)
        if built.record.status == "ok" and not job.spec.is_dry_run:
            self._files_last_time = sum(len(command.sources) for command in built.record.commands)
        return built

    def kept_home(self, job: Job, title: str) -> Path | None:
        """Return the home of the job's build, if the cache has one that stands."""
        with self._cache.locks.building():
            try:
                key = self._key(job)
            except ToolchainError:
                return None
            with self._cache.locks.exclusive(key, f"another run to build {title}"):
                return None if isinstance(self._store.check(key), Unusable) else self._store.home(key)

    def tools_identity(self, job: Job) -> str:
        """Install the job's tools, and return their identity. A failed install is not tried again for each variant."""
        tools = key_of(job.tools_key, job.locks)
        if tools in self._unavailable:
            raise ToolchainError(self._unavailable[tools])
        try:
            return self._backend.prepare(job)
        except ToolchainError as error:
            self._unavailable[tools] = str(error)
            raise

    def what_outdates(self, job: Job, title: str, record: Build) -> str | None:
        """Return why an earlier record may not be what building the job would give, or None if it is."""
        with self._cache.locks.building():
            try:
                key = self._key(job)
            except ToolchainError:
                return "its tools cannot be installed"
            with self._cache.locks.exclusive(key, f"another run to build {title}"):
                return self._store.what_outdates(key, record.build_id)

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
        return key_of(self._backend.name, __version__, job.identity, job.spec.passed, self.tools_identity(job))

    def _reuse_or_build(self, job: Job, key: str, title: str, cold: bool, needs_its_tag: bool) -> Built:
        home = self._store.home(key)
        with self._cache.locks.exclusive(key, f"another run to build {title}"):
            found = self._store.check(key)
            if cold and not isinstance(found, Unusable) and not self._store.record(key).is_cold:
                found = Unusable("it reused compiles, and so was not timed cold")
            if (
                needs_its_tag
                and not isinstance(found, Unusable)
                and self._store.record(key).git_tag != job.spec.git_tag
            ):
                found = Unusable("it has another version than its base")
            if not isinstance(found, Unusable):
                return Built(self._store.record(key).model_copy(update={"reused": True}), read_log(home), home)
            if found.reason:
                say(f"{title}: the last build is set aside, since {found.reason}.")
            record, log = self._build(job, key, title, self._store_use(job, reuses=not cold))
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

    def _store_use(self, job: Job, reuses: bool) -> StoreUse:
        spec = job.spec
        tools = key_of(self._backend.name, spec.compiler, spec.compiler_version, spec.cuda, spec.torch)
        return StoreUse(self._compiles, self.command_id, tools, reuses)

    def _build(self, job: Job, key: str, title: str, store: StoreUse) -> tuple[Build, str]:
        """Build afresh in the key's home, and return the record and the log."""
        home = self._store.home(key)
        self._store.discard(key)
        in_source = count_sources(job)
        with step(f"{'Reading' if job.spec.is_dry_run else 'Building'} {title}") as tell:

            def hear(line: str) -> None:
                if progress := Progress.read(line):
                    tell(how_far(progress, self._files_last_time, in_source))

            self._backend.build(job, home, store, hear)
        self._compiles.trim()
        self.compiled += not job.spec.is_dry_run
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
        record.timed_by, record.git_tag = self.command_id, job.spec.git_tag
        return record, log
