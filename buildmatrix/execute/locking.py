"""The locks that let several runs share one cache, one machine and one GPU."""

import fcntl
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from buildmatrix.execute.identity import key_of
from buildmatrix.execute.progress import step


class Locks:
    """Named locks, kept as files in one folder. Waiting for one is shown as a step of progress."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._is_building = False

    def exclusive(self, name: str, waiting_for: str) -> AbstractContextManager[None]:
        """Hold the lock of this name alone. `waiting_for` completes the message "Waiting for ..."."""
        return _flock(self._file(name), fcntl.LOCK_EX, waiting_for)

    @contextmanager
    def building(self) -> Iterator[None]:
        """Hold the machine for building or installing. Any number of runs may do that together, but none may time."""
        if self._is_building:  # to queue again would be to wait for a run that waits for us
            yield
            return
        with self._machine(fcntl.LOCK_SH, "another run's benchmarks"):
            self._is_building = True
            try:
                yield
            finally:
                self._is_building = False

    @contextmanager
    def timing(self, gpu_uuid: str | None) -> Iterator[None]:
        """Hold the machine, and the GPU if there is one, for timing. Nothing else may build or time meanwhile."""
        with ExitStack() as held:
            held.enter_context(self._machine(fcntl.LOCK_EX, "another run's builds or benchmarks"))
            if gpu_uuid:
                # Outside the cache and $TMPDIR: other users' runs share the GPU too.
                path = Path("/tmp", f"buildmatrix-gpu-{key_of(gpu_uuid)}.lock")
                held.enter_context(_flock(path, fcntl.LOCK_EX, "another run on this GPU"))
            yield

    @contextmanager
    def _machine(self, mode: int, waiting_for: str) -> Iterator[None]:
        """Hold the machine's lock. Whoever waits for it holds the queue's, so that later builds cannot slip past."""
        name = _machine_lock_name()
        with ExitStack() as held:
            with self.exclusive(f"{name}-queue", waiting_for):
                held.enter_context(_flock(self._file(name), mode, waiting_for))
            yield

    def _file(self, name: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True)
        return self._folder / name


def _machine_lock_name() -> str:
    """Name the lock by boot id: a cluster's nodes share a cache and not their cores, while containers share both."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return f"machine-{key_of(boot_id.read_text() if boot_id.is_file() else platform.node())}"


@contextmanager
def _flock(path: Path, mode: int, waiting_for: str) -> Iterator[None]:
    """Lock a file. filelock will not do: these locks are shared, or other users must be able to take them too."""
    descriptor = _open(path)
    try:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            with step(f"Waiting for {waiting_for}"):
                fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


def _open(path: Path) -> int:
    """Open a lock's file for writing, which NFS asks of an exclusive lock, or for reading if it is another user's."""
    try:
        return os.open(path, os.O_RDWR | os.O_NOFOLLOW)
    except FileNotFoundError:
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except PermissionError:
        return os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
