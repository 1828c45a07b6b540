"""Each running command's private folder in the cache. Its lock also shows that the command is still alive."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from buildmatrix.execute.cache import Cache
from buildmatrix.execute.disk_space import naming_full_disks
from buildmatrix.execute.progress import said_if_slow
from buildmatrix.execute.removal import remove_tree


@contextmanager
def scratch_folder(cache: Cache) -> Iterator[Path]:
    """Yield a new folder, and remove it afterwards. If this process is killed, the next run removes it."""
    with cache.locks.exclusive("scratch", "another run to start, or `clean` to end"):
        clear_abandoned(cache)
        path = Path(tempfile.mkdtemp(dir=cache.folder("scratch")))
        lock = FileLock(path.with_suffix(".lock"))
        lock.acquire()
    try:
        # Inside the clean-up, which would free the space that ran out.
        with naming_full_disks(cache.root):
            yield path
    finally:
        with said_if_slow("Removing the copies of the source"):
            remove_tree(path)
        path.with_suffix(".lock").unlink(missing_ok=True)
        lock.release()


def clear_abandoned(cache: Cache) -> int:
    """Remove the scratch folders of runs that were killed, and return the number of runs that are still going."""
    alive = 0
    for lock_file in cache.folder("scratch").glob("*.lock"):
        try:
            with FileLock(lock_file, timeout=0):
                remove_tree(lock_file.with_suffix(""))
                lock_file.unlink(missing_ok=True)
        except Timeout:
            alive += 1
    return alive
