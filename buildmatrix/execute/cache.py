"""Where toolchains and builds are kept between runs."""

import os
from pathlib import Path

from platformdirs import user_cache_path

from buildmatrix.execute.locking import Locks


class Cache:
    """The folder that $BUILDMATRIX_CACHE names, or the user's cache folder, with the locks that guard it."""

    # A folder of our own inside the one given, so that `clean` cannot touch what else is there.
    FOLDER = "buildmatrix-1"

    def __init__(self) -> None:
        given = os.environ.get("BUILDMATRIX_CACHE")
        self.root = (Path(given).expanduser() if given else user_cache_path("buildmatrix")).resolve() / self.FOLDER
        self.locks = Locks(self.root / "busy")

    def folder(self, name: str) -> Path:
        """Return one of the cache's folders, such as "builds", and create it if need be. It may be a link."""
        path = self.root / name
        path.mkdir(parents=True, exist_ok=True)
        return path.resolve()
