"""The cache of toolchains and builds, and the locks that let runs share it."""

import fcntl
import hashlib
import json
import os
import platform
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from buildmatrix.execute.progress import say, step


def key_of(*parts: object) -> str:
    """Always the same length, so that a build's path never changes its size."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


@cache
def machine_identity() -> str:
    machine_id = Path("/etc/machine-id")
    return key_of(platform.node(), machine_id.read_text() if machine_id.is_file() else "")


def _machine_lock() -> str:
    """A cluster's nodes share a cache and not their cores. Containers on one host share both, and its boot id."""
    boot_id = Path("/proc/sys/kernel/random/boot_id")
    return f"machine-{key_of(boot_id.read_text() if boot_id.is_file() else platform.node())}"


@contextmanager
def _flock(path: Path, mode: int, waiting_for: str) -> Iterator[None]:
    """Not filelock: these are shared locks, or files that other users must be able to lock too."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o644)
    try:
        try:
            fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            with step(f"Waiting for {waiting_for}"):
                fcntl.flock(descriptor, mode)
        yield
    finally:
        os.close(descriptor)


class Cache:
    # A folder of our own inside the one given, so that `clean` cannot touch what else is there.
    FOLDER = "buildmatrix-1"

    def __init__(self) -> None:
        given = os.environ.get("BUILDMATRIX_CACHE")
        self.root = (Path(given).expanduser() if given else user_cache_path("buildmatrix")).resolve() / self.FOLDER

    def folder(self, name: str) -> Path:
        path = self.root / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    @contextmanager
    def locked(self, name: str, waiting_for: str) -> Iterator[None]:
        with _flock(self.folder("busy") / name, fcntl.LOCK_EX, waiting_for):
            yield

    @contextmanager
    def working(self) -> Iterator[None]:
        """Held while building or installing: any number of runs may do that together, but none may time."""
        with _flock(self.folder("busy") / _machine_lock(), fcntl.LOCK_SH, "another run's benchmarks"):
            yield

    @contextmanager
    def timing(self, gpu_uuid: str | None) -> Iterator[None]:
        with ExitStack() as held:
            held.enter_context(self.locked(_machine_lock(), "another run's builds or benchmarks"))
            if gpu_uuid:
                # Outside the cache and $TMPDIR: other users' runs share the GPU too.
                path = Path("/tmp", f"buildmatrix-gpu-{key_of(gpu_uuid)}.lock")
                held.enter_context(_flock(path, fcntl.LOCK_EX, "another run on this GPU"))
            yield

    def clear_abandoned(self) -> int:
        """Removes the scratch folders of runs that were killed. Returns the number of runs still going."""
        alive = 0
        for lock_file in self.folder("scratch").glob("*.lock"):
            try:
                with FileLock(lock_file, timeout=0):
                    shutil.rmtree(lock_file.with_suffix(""), ignore_errors=True)
                    lock_file.unlink(missing_ok=True)
            except Timeout:
                alive += 1
        return alive

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with self.locked("scratch", "another run to start, or `clean` to end"):
            self.clear_abandoned()
            path = Path(tempfile.mkdtemp(dir=self.folder("scratch")))
            lock = FileLock(path.with_suffix(".lock"))
            lock.acquire()
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
            path.with_suffix(".lock").unlink(missing_ok=True)
            lock.release()

    @contextmanager
    def installing(self, name: str, title: str) -> Iterator[tuple[Path, bool]]:
        """A folder under tools/, and whether the caller must fill it. One left half-filled is started again."""
        path = self.folder("tools") / name
        with self.locked(name, f"another run to install {title}"):
            if (path / ".complete").exists():
                yield path, False
                return
            shutil.rmtree(path, ignore_errors=True)
            with step(f"Installing {title}"):
                yield path, True
            (path / ".complete").touch()
            say(f"Installed {title}.")
