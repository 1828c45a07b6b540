"""The folders in the cache that tools are installed into, each exactly once, even if two caches share them."""

from collections.abc import Callable
from pathlib import Path

from buildmatrix.execute.cache import Cache
from buildmatrix.execute.locking import Locks
from buildmatrix.execute.progress import say, step
from buildmatrix.execute.removal import remove_tree

_COMPLETE = ".complete"


def installed(cache: Cache, name: str, title: str, install: Callable[[Path], None]) -> Path:
    """Return the folder of this name, calling `install` to fill it the first time. A half-filled one starts again."""
    path = cache.folder("tools") / name
    with Locks(path.parent / ".busy").exclusive(name, f"another run to install {title}"):
        if not (path / _COMPLETE).exists():
            remove_tree(path)
            with step(f"Installing {title}"):
                install(path)
            (path / _COMPLETE).touch()
            say(f"Installed {title}.")
    return path
