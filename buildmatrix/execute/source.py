"""A private copy of the source, taken once, so that edits during a run cannot reach it."""

import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from buildmatrix.execute.cache import Cache
from buildmatrix.execute.git import git
from buildmatrix.results.folder import MANIFEST

# Never part of a build, and some hold credentials, which must not reach an image.
_LEFT_OUT = {".git", ".hg", "__pycache__", ".nox", ".tox", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis",
             ".benchmarks", ".env", ".netrc", ".pypirc", ".git-credentials", "pip.conf", "buildmatrix.toml",
             "buildmatrix-runs", Cache.FOLDER}  # fmt: skip
# Files that mark a folder as a virtual environment, a CMake build or one of our own.
OUT_MARKER = ".buildmatrix-out"
_MARKERS = ("pyvenv.cfg", MANIFEST, OUT_MARKER)
_LONG_AGO = 1e9  # a modification time in 2001
_BUILT_BY_HAND = ("*.o", "*.a", "*.so", "*.so.*", "*.whl")


@dataclass(frozen=True)
class Snapshot:
    """A copy of a source folder, and a digest of what a build can read in it."""

    path: Path
    digest: str
    has_cuda: bool

    def copy_to(self, destination: Path) -> None:
        """Copy the files again, for one build to write among."""
        shutil.copytree(self.path, destination, symlinks=True)


def list_files(root: Path) -> list[str]:
    """List what git tracks or would track, with submodules; outside git, all that is not plainly junk."""
    listed = git(root, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
    if not listed:
        return sorted(_walk(root))
    files: list[str] = []
    junk: dict[Path, bool] = {}
    for name in dict.fromkeys(filter(None, listed.split("\0"))):
        path = root / name
        parents = [root / parent for parent in Path(name).parents[:-1]]
        junk |= {parent: _is_junk(parent) for parent in parents if parent not in junk}
        if path.name in _LEFT_OUT or any(junk[parent] for parent in parents):
            continue
        if path.is_symlink() or path.is_file():
            files.append(name)
        elif path.is_dir():
            files += [str(Path(name, inner)) for inner in list_files(path)]
    return sorted(files)


def _is_junk(folder: Path) -> bool:
    if folder.name in _LEFT_OUT or folder.suffix == ".egg-info" or any((folder / name).exists() for name in _MARKERS):
        return True
    is_cmake_build = (folder / "CMakeCache.txt").exists() and not (folder / "CMakeLists.txt").exists()
    return is_cmake_build or (folder.parent.name == "build" and folder.name.startswith(("temp.", "lib.", "bdist.")))


def _walk(root: Path) -> Iterator[str]:
    for folder, subfolders, names in os.walk(root):
        links = [name for name in subfolders if Path(folder, name).is_symlink()]
        subfolders[:] = [name for name in subfolders if name not in links and not _is_junk(Path(folder, name))]
        for path in (Path(folder, name) for name in names + links if name not in _LEFT_OUT):
            if path.is_symlink() or path.is_file():
                yield str(path.relative_to(root))


def take_snapshot(root: Path, destination: Path, recipe: Path, suite: Path | None, artifacts: list[str]) -> Snapshot:
    """Copy a source folder, less its recipe, and digest the copy."""
    destination.mkdir(parents=True)
    for name in list_files(root):
        if root / name != recipe.resolve():
            _copy(root, name, destination)
    state, has_cuda = hashlib.sha256(), False
    for name in sorted(_walk(destination)):
        path = destination / name
        has_cuda |= name.endswith(".cu")
        # Editing a benchmark is no reason to build again.
        if suite and suite != root and name.endswith(".py") and (root / name).is_relative_to(suite):
            continue
        state.update(os.fsencode(name) + b"\0")
        if path.is_symlink():
            state.update(os.fsencode(os.readlink(path)))
            continue
        with path.open("rb") as file:
            state.update(hashlib.file_digest(file, "sha256").digest() + bytes([os.access(path, os.X_OK)]))
    _age_outputs(destination, artifacts)
    return Snapshot(destination, state.hexdigest(), has_cuda)


def _copy(root: Path, name: str, destination: Path) -> None:
    origin, copy = root / name, destination / name
    copy.parent.mkdir(parents=True, exist_ok=True)
    if origin.is_symlink() and origin.exists() and not origin.resolve().is_relative_to(root):
        # The link would dangle in the copy, so what it points to is taken instead.
        if origin.is_file():
            shutil.copy(origin, copy)
        elif not root.is_relative_to(origin.resolve()):
            shutil.copytree(origin, copy, ignore=lambda _, names: _LEFT_OUT.intersection(names))
    elif origin.is_symlink():
        is_absolute = origin.readlink().is_absolute() and origin.exists()
        copy.symlink_to(os.path.relpath(origin.resolve(), origin.parent) if is_absolute else origin.readlink())
    else:
        shutil.copyfile(origin, copy)
        copy.chmod(0o755 if origin.stat().st_mode & stat.S_IXUSR else 0o644)


def _age_outputs(copy: Path, artifacts: list[str]) -> None:
    """Leftovers of a build by hand must look stale, or make would have nothing to do."""
    outputs = {path for pattern in artifacts for path in copy.glob(pattern)}
    outputs |= {copy / name for name in _walk(copy) if any(fnmatchcase(name, p) for p in _BUILT_BY_HAND)}
    for path in outputs:
        os.utime(path, (_LONG_AGO, _LONG_AGO), follow_symlinks=False)
