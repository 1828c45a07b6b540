"""Keeps the exact packages that each night was built with, so that a change of tools can be measured like any other."""

from collections.abc import Mapping

from buildmatrix.execute.cache import Cache
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.toolchains.job_locks import Locks, lasting_locks
from buildmatrix.results.history import History
from buildmatrix.results.records import StoredLock


class ToolLocks:
    """Moves locks between this machine's cache and a history."""

    def __init__(self, history: History, cache: Cache) -> None:
        self._history, self._cache = history, cache

    def store(self, job: Job) -> dict[str, str]:
        """Add a job's locks to the history, and return their keys."""
        for packages in lasting_locks(job, self._cache).values():
            self._history.add_lock(key_of(packages), StoredLock(packages=packages))
        return self.keys_of(job)

    def keys_of(self, job: Job) -> dict[str, str]:
        """Return a digest of each tool's packages."""
        return {tool: key_of(packages) for tool, packages in lasting_locks(job, self._cache).items()}

    def stored(self, keys: Mapping[str, str]) -> Locks:
        """Return the locks that a night stored, less any whose file was deleted."""
        return {tool: lock.packages for tool, key in keys.items() if (lock := self._history.lock(key))}
