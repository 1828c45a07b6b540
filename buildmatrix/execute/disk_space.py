"""Tells a full disk from other failures, and names the folder that is on it.

A full disk seldom says so: git cannot read a commit, a compiler cannot open its output, a worker goes silent.
"""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from buildmatrix.errors import OUT_OF_SPACE_ERRNOS, OutOfSpaceError

# No build fits in less, so a failure on such a disk says nothing of the project.
_LEAST_FREE_BYTES = 1 << 20
# A program that ran out of space has often deleted what it wrote. This much may be free again afterwards.
_MOST_FREE_AFTER_FAILURE = 1 << 30


def require_room(cache_root: Path) -> None:
    """Raise `OutOfSpaceError` if the cache or the folder for temporary files is full."""
    for folder, advice in _folders(cache_root).items():
        if _free_bytes(folder) < _LEAST_FREE_BYTES:
            raise OutOfSpaceError(folder, advice)


@contextmanager
def naming_full_disks(cache_root: Path) -> Iterator[None]:
    """Check for room first, and put any error in the block down to a full disk if there is one by then."""
    require_room(cache_root)
    try:
        yield
    except Exception as error:
        require_room(cache_root)
        is_out_of_space = isinstance(error, OSError) and error.errno in OUT_OF_SPACE_ERRNOS
        # An error that names no file, or the cache as a whole, comes from a program that writes to either folder.
        if is_out_of_space and getattr(error, "filename", None) in (None, str(cache_root)):
            folders = _folders(cache_root)
            fullest = min(folders, key=_free_bytes)
            if _free_bytes(fullest) < _MOST_FREE_AFTER_FAILURE:
                raise OutOfSpaceError(fullest, folders[fullest]) from None
        raise


def _folders(cache_root: Path) -> dict[Path, str]:
    # Not tempfile.gettempdir(), which passes over a full TMPDIR that the compilers would still use.
    temporary = Path(os.environ.get("TMPDIR") or "/tmp")
    return {
        cache_root.parent: "Free some (see `buildmatrix clean`), or point BUILDMATRIX_CACHE elsewhere",
        temporary: "Free some, or point TMPDIR elsewhere",
    }


def _free_bytes(folder: Path) -> float:
    """Return the room in a folder, which need not exist yet. A file system that keeps no count has no limit."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    counts = os.statvfs(existing)
    if counts.f_blocks == 0:
        return math.inf
    if counts.f_files and counts.f_favail == 0:
        return 0
    # Some blocks are kept for root.
    return (counts.f_bfree if os.geteuid() == 0 else counts.f_bavail) * counts.f_frsize
