"""What a build read outside its home, and whether all of that is still as it was."""

import os
import stat
from collections import defaultdict
from functools import cache
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from buildmatrix.execute.identity import key_of
from buildmatrix.worker.building.watching import KERNEL_FILES, PathEvent, ReadSet, was_found

BYTECODE_FOLDER = "__pycache__"
_ABSENT = "absent"


class Inputs(BaseModel):
    """The paths that a build depends on, each with its signature. A build in an image has none."""

    model_config = ConfigDict(extra="forbid")

    paths: dict[str, str] = {}
    listings: dict[str, str] = {}  # of the folders whose names it read
    unknown: str | None = None  # why it may depend on more

    def first_change(self, tools: Path) -> str | None:
        """Return a path that is not as the build found it, or None. `tools` is the folder of the managed tools."""
        managed = f"{tools}/"
        for path, known in self.paths.items():
            if signature(path, is_managed=path.startswith(managed)) != known:
                return path
        return next((folder for folder, known in self.listings.items() if _listing(folder) != known), None)


def signature(path: str, is_managed: bool = False) -> str:
    """Return a text that changes when what is at a path does. Of a folder it says only that it is one.

    Managed tools share files by hard links, so installing one changes the ctime of another's. Theirs is left out.
    """
    link = ""
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            link = f"{os.readlink(path)} -> "
            status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return link + _ABSENT
    except OSError as error:
        return f"{link}error {error.errno}"
    if not stat.S_ISREG(status.st_mode):
        return f"{link}kind {stat.S_IFMT(status.st_mode)}"
    content = f"{link}{status.st_mode} {status.st_size} {status.st_mtime_ns}"
    return content if is_managed else f"{content} {status.st_ctime_ns} {status.st_ino}"


def _listing(folder: str) -> str:
    try:
        return key_of(sorted(name for name in os.listdir(folder) if name != BYTECODE_FOLDER))
    except OSError as error:
        return f"error {error.errno}"


def inputs_of(reads: ReadSet, home: Path, tools: Path, started_ns: int) -> Inputs:
    """Return the inputs of a build that began at `started_ns` and has just ended, from what it was seen to do."""
    if reads.escape:
        return Inputs(unknown=reads.escape)
    history = _history_outside(reads, home)
    created = {path for path, seen in history.items() if _was_created(seen)}
    written_in = {os.path.dirname(os.path.normpath(path)) for path in created}
    managed = f"{tools}/"

    @cache
    def is_own(path: str) -> bool:
        parent = os.path.dirname(path)
        return path in created or (parent != path and is_own(parent))

    @cache
    def was_redirected(path: str) -> bool:
        parent = os.path.dirname(path)
        is_new_link = os.path.islink(path) and os.lstat(path).st_ctime_ns > started_ns
        return is_new_link or (parent != path and was_redirected(parent))

    def is_newer(path: str) -> bool:
        return _changed_at(path, is_managed=path.startswith(managed)) > started_ns

    def changed_meanwhile(path: str, seen: list[PathEvent], now: str) -> bool:
        if now == _ABSENT:
            return was_found(seen) or PathEvent.LISTED in seen
        if not os.path.isdir(path) or PathEvent.ABSENT in seen:
            return is_newer(path)
        if PathEvent.LISTED not in seen:
            return False
        # The build's own files and Python's bytecode change their folder's time, but not what was read in it.
        is_explained = os.path.normpath(path) in written_in or is_newer(os.path.join(path, BYTECODE_FOLDER))
        return is_newer(path) and not is_explained

    inputs = Inputs()
    # nvcc lists this folder to find its own files. Every program on the machine changes what else is there.
    temporary = os.path.normpath(os.environ.get("TMPDIR") or "/tmp")
    for path, seen in history.items():
        if BYTECODE_FOLDER in path or os.path.normpath(path) == temporary or set(seen) == {PathEvent.CREATED}:
            continue
        now = signature(path, is_managed=path.startswith(managed))
        if is_own(path):
            if now == _ABSENT:
                continue  # a temporary file
        elif changed_meanwhile(path, seen, now) or was_redirected(path):
            return Inputs(unknown=f"{path} changed while it ran")
        inputs.paths[path] = now
        if PathEvent.LISTED in seen:
            inputs.listings[path] = _listing(path)
    return inputs


def _history_outside(reads: ReadSet, home: Path) -> dict[str, list[PathEvent]]:
    """Return the events of each path outside the home. A path that leads out of it stands for where it leads."""
    inside = f"{home}/"
    real_folder = cache(os.path.realpath)
    history = defaultdict(list)
    for event, path in ((event, path) for path, events in reads.history.items() for event in events):
        if f"{path}/".startswith(inside):
            folder, name = os.path.split(path)
            path = os.path.normpath(os.path.join(real_folder(folder), name))
            if os.path.islink(path):
                if event is PathEvent.CREATED:
                    continue  # it made the link, and not what the link leads to
                path = os.path.realpath(path)
                event = PathEvent.LISTED if event is PathEvent.LISTED else PathEvent.TRIED
        if not (f"{path}/".startswith(inside) or _is_the_kernels(path)):
            history[path].append(event)
    return history


def _is_the_kernels(path: str) -> bool:
    """Return whether a path is a device or a file that the kernel makes up, or links to one as /etc/mtab does."""
    if KERNEL_FILES.match(f"{path}/"):
        return True
    return os.path.islink(path) and bool(KERNEL_FILES.match(os.path.realpath(path)))


def _was_created(seen: list[PathEvent]) -> bool:
    """Return whether the build wrote a path afresh before it found anything there."""
    if PathEvent.CREATED not in seen:
        return False
    return not was_found(seen[: seen.index(PathEvent.CREATED)])


def _changed_at(path: str, is_managed: bool) -> int:
    """Return when a file or a folder last changed, or 0 if it cannot be reached."""
    try:
        status = os.stat(path)
    except OSError:
        return 0
    return status.st_mtime_ns if is_managed else status.st_ctime_ns
