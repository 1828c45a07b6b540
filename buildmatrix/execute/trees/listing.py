"""Says which files of a folder belong to the project: all that git tracks, and of the rest all that is no junk."""

import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from buildmatrix.execute import git
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.trees.exported import export_holding
from buildmatrix.results.folder import MANIFEST

# Left out even where they are tracked: no build reads them from its source.
_NEVER = {".git", ".netrc", ".pypirc", ".git-credentials", "buildmatrix.toml"}
# Left out unless they are tracked. Some hold credentials, which must not reach an image.
_UNLESS_TRACKED = {".hg", "__pycache__", ".nox", ".tox", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis",
                   ".benchmarks", ".env", "pip.conf", "buildmatrix-runs", Cache.FOLDER}  # fmt: skip
_LEFT_OUT = _NEVER | _UNLESS_TRACKED
OUT_MARKER = ".buildmatrix-out"
# Files that mark a folder as a virtual environment or one of our own.
_MARKERS = ("pyvenv.cfg", MANIFEST, OUT_MARKER)


def list_files(root: Path) -> list[str]:
    """List the project's files and links under a folder of a checkout, of an exported commit, or of neither."""
    if export := export_holding(root):
        export.require_whole(root)
        names = list(walk(root))
    else:
        names = _list_checkout(root)
    return sorted({name for name in names if name.rpartition("/")[2] not in _NEVER})


def belongs_to_project(file: Path) -> bool:
    """Tell whether a single file may be copied. It may unless it is named like a credential and nobody committed it."""
    return file.name not in _LEFT_OUT or file.name in list_files(file.parent)


def walk(root: Path, skips: Callable[[Path], bool] = lambda folder: False) -> Iterator[str]:
    """Yield every file and link under a folder, without following links or entering the folders that are skipped."""
    prefixes = [""]
    while prefixes:
        prefix = prefixes.pop()
        entries: list[os.DirEntry[str]] = []
        with suppress(OSError):  # as with os.walk, which is slower
            entries = list(os.scandir(root / prefix))
        for entry in entries:
            if entry.is_symlink() or entry.is_file():
                yield prefix + entry.name
            elif entry.is_dir() and not skips(Path(entry.path)):
                prefixes.append(f"{prefix}{entry.name}/")


def status_of(path: str) -> os.stat_result | None:
    """Return what is at a path, without following a link there, or None if nothing is."""
    try:
        return os.lstat(path)
    except OSError:
        return None


def _list_checkout(root: Path) -> list[str]:
    tracked = git.tracked_in(root)
    # Seen from inside, a submodule that is not checked out is one entry of this name.
    tracked.pop("./", None)
    untracked = git.records(root, "ls-files", "-z", "--others", "--exclude-standard", f"--exclude={Cache.FOLDER}/")
    untracked = [name for name in untracked if name != "./"]
    if not tracked and not untracked:
        return [name for name in walk(root, _is_junk) if Path(name).name not in _LEFT_OUT]

    @cache
    def is_in_junk(folder: Path) -> bool:
        return folder != root and (_is_junk(folder) or is_in_junk(folder.parent))

    @cache
    def is_behind_link(folder: str) -> bool:
        return bool(folder) and ((root / folder).is_symlink() or is_behind_link(os.path.dirname(folder)))

    wanted = [name for name in untracked if Path(name).name not in _LEFT_OUT and not is_in_junk((root / name).parent)]
    files = []
    for name in [*tracked, *wanted]:
        found = status_of(f"{root}/{name}".rstrip("/"))
        if not found or is_behind_link(name.rstrip("/").rpartition("/")[0]):
            continue
        if stat.S_ISLNK(found.st_mode) or stat.S_ISREG(found.st_mode):
            files.append(name)
        elif stat.S_ISDIR(found.st_mode) and (tracked[name].is_submodule if name in tracked else name.endswith("/")):
            files += [f"{name.rstrip('/')}/{inner}" for inner in _list_checkout(root / name)]
    return files


def _is_junk(folder: Path) -> bool:
    if folder.name in _LEFT_OUT or folder.suffix == ".egg-info" or folder == Path(tempfile.gettempdir()).resolve():
        return True
    if any(os.path.exists(folder / name) for name in _MARKERS):
        return True
    is_cmake_build = os.path.exists(folder / "CMakeCache.txt") and not os.path.exists(folder / "CMakeLists.txt")
    return is_cmake_build or (folder.parent.name == "build" and folder.name.startswith(("temp.", "lib.", "bdist.")))
