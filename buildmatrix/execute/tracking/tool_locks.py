"""Keeps the exact packages that each night was built with, so that a change of tools can be measured like any other."""

from collections.abc import Mapping

from buildmatrix.execute.cache import Cache
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.toolchains.job_locks import locks_of
from buildmatrix.execute.toolchains.stored_locks import Packages
from buildmatrix.results.history import History
from buildmatrix.results.records import StoredLock

Locks = dict[str, Packages]  # by tool


class ToolLocks:
    """Moves locks between this machine's cache and a history."""

    def __init__(self, history: History, cache: Cache) -> None:
        self._history, self._cache = history, cache

    def of(self, job: Job) -> Locks:
        """Return what a job is built with."""
        locks = locks_of(job, self._cache)
        if any(package["is_direct"] for package in locks.get("pip", [])):
            del locks["pip"]  # it needs files that are gone by the next night
        return locks

    def store(self, job: Job) -> dict[str, str]:
        """Add a job's locks to the history, and return their keys."""
        locks = self.of(job)
        for packages in locks.values():
            self._history.add_lock(key_of(packages), StoredLock(packages=packages))
        return keys_of(locks)

    def stored(self, keys: Mapping[str, str]) -> Locks:
        """Return the locks that a night stored, less any whose file was deleted."""
        return {tool: lock.packages for tool, key in keys.items() if (lock := self._history.lock(key))}


def keys_of(locks: Locks) -> dict[str, str]:
    """Return a digest of each tool's packages."""
    return {tool: key_of(packages) for tool, packages in locks.items()}


def versions_in(locks: Locks) -> dict[str, str]:
    """Return the version of each package, by its name."""
    return {str(item.get("name")): str(item.get("version")) for packages in locks.values() for item in packages}
