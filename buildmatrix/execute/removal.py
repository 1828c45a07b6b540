"""Removes folders that a build has written in."""

import contextlib
import os
import shutil
import stat
from pathlib import Path


def remove_tree(path: Path) -> None:
    """Remove a folder as far as may be, with those inside it that a build made read-only. Links are not followed."""
    shutil.rmtree(path, ignore_errors=True)
    if path.is_dir() and not path.is_symlink():
        _open_up(path)
        for parent, folders, _ in os.walk(path):
            for name in folders:
                _open_up(Path(parent, name))
        shutil.rmtree(path, ignore_errors=True)


def _open_up(folder: Path) -> None:
    if not folder.is_symlink():
        with contextlib.suppress(OSError):
            folder.chmod(stat.S_IRWXU)
