"""Finds the work of an earlier build that a recorded one took over, which would make it seem quick."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from buildmatrix.execute.trees.exported import is_tracked

_INSTALL_FOLDERS = ("site-packages", "dist-packages")
_INSTALL_MARKS = ("pyvenv.cfg", "conda-meta", "bin/nvcc", "bin/gcc", "bin/clang")


def first_leftover(built_code: Iterable[str], folders: set[str], started_ns: int) -> str | None:
    """Return an object or library that is older than the build, lies where it works, and is not installed or tracked.

    `folders` are the project's, and those in which a compiler ran.
    """
    for path in map(Path, sorted(built_code)):
        with suppress(OSError):
            is_old = path.lstat().st_ctime_ns < started_ns and path.stat().st_ctime_ns < started_ns
            if is_old and _is_the_projects(path.resolve(), folders) and not is_tracked(path):
                return str(path)
    return None


def _is_the_projects(path: Path, folders: set[str]) -> bool:
    for folder in path.parents[:-1]:
        if str(folder) in folders:
            return True
        if folder.name in _INSTALL_FOLDERS or any(os.path.exists(folder / mark) for mark in _INSTALL_MARKS):
            return False
    return False
