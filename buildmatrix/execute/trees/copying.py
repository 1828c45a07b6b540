"""Copies a folder of either tree, so that the copy needs nothing outside itself."""

import errno
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from buildmatrix.execute import git
from buildmatrix.execute.trees.exported import export_holding
from buildmatrix.execute.trees.listing import belongs_to_project, list_files, walk


@contextmanager
def writing(destination: Path) -> Iterator[None]:
    """Blame a full disk on the place that is written to. shutil names the file that it reads, or none."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OSError(error.errno, error.strerror, str(destination)) from None
        raise


def copy_project(root: Path, names: Iterable[str], destination: Path) -> None:
    """Copy some files that `list_files` lists. A link that leaves the folder is replaced by what it points to."""
    with writing(destination):
        _copy_folder(root, names, destination, entered=[root])


def copy_exactly(root: Path, destination: Path, without: str | None = None) -> None:
    """Copy all files and links with their times, except those in folders of the name `without`."""
    with writing(destination):
        destination.mkdir(parents=True)
        for name in walk(root, lambda folder: folder.name == without):
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(root / name, destination / name, follow_symlinks=False)


def copy_file(origin: Path, copy: Path, is_executable: bool = False) -> None:
    """Copy a file's content, and of its mode only whether it may be run, which is all that git keeps."""
    with writing(copy):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(origin, copy)
        copy.chmod(0o755 if is_executable or origin.stat().st_mode & stat.S_IXUSR else 0o644)


def _copy_folder(root: Path, names: Iterable[str], destination: Path, entered: list[Path]) -> None:
    destination.mkdir(parents=True, exist_ok=True)
    executables = executables_known_to_git(root)
    for name in names:
        origin, copy = root / name, destination / name
        if origin.is_symlink():
            copy.parent.mkdir(parents=True, exist_ok=True)
            _copy_link(root, origin, copy, entered)
        else:
            copy_file(origin, copy, name in executables)


def executables_known_to_git(root: Path) -> set[str]:
    """Return the files that git holds as executable, in a checkout whose own bits mean nothing."""
    if export_holding(root) or not git.ignores_file_modes(root):
        return set()
    return {name for name, tracked in git.tracked_in(root).items() if tracked.is_executable}


def _copy_link(root: Path, link: Path, copy: Path, entered: list[Path]) -> None:
    target = Path(os.path.realpath(link))
    if target.is_relative_to(root):
        stays_inside = not os.path.normpath(link.parent.relative_to(root) / link.readlink()).startswith(("/", "../"))
        copy.symlink_to(link.readlink() if stays_inside else os.path.relpath(target, link.parent))
        return
    if export := export_holding(root):
        target = export.or_untracked(target)
        entered = [*entered, export.checkout]
    if target.is_dir():
        # A folder that holds the link itself would be copied without end.
        if not any(folder.is_relative_to(target) for folder in entered):
            _copy_folder(target, list_files(target), copy, [*entered, target])
    elif not target.is_file():
        copy.symlink_to(link.readlink())
    elif belongs_to_project(target):
        copy_file(target, copy)
