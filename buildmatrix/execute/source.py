"""The source as it was at one moment, so that edits during a run cannot reach it.

Only what no commit's export holds is copied and read. The rest is known by git's hash, and stays in the export.
"""

import hashlib
import os
import re
import shutil
import stat
import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from buildmatrix.execute.identity import file_digest, key_of
from buildmatrix.execute.requirements import local_requirement
from buildmatrix.execute.trees.copying import copy_file, copy_project, executables_known_to_git, writing
from buildmatrix.execute.trees.exported import export_holding
from buildmatrix.execute.trees.hashes import blob_hash, hashes_in_checkout
from buildmatrix.execute.trees.listing import list_files, walk
from buildmatrix.matrix.recipe_file import RecipeFile

_LONG_AGO = 1e9  # a modification time in 2001
_AGE_SECONDS = 10  # of a copy's files. Those that a gate marks as edited are half as old, and still not in the future
_BUILT_BY_HAND = re.compile(r"\.(o|a|so|so\..*|whl)$")


@dataclass(frozen=True)
class CopiedRequirement:
    """A private copy of a local pip requirement. pip writes into a folder that it builds."""

    text: str  # the requirement, naming the copy
    key: str  # of its content and extras, wherever it lies


class SourceFile(NamedTuple):
    """One file or link of a snapshot."""

    kind: str  # "file", "program" or "link"
    content: str  # git's hash of its bytes, or where a link leads
    size: int
    path: str  # of a private copy, which lasts as long as the snapshot's folder
    time: float  # that a build is to see


@dataclass(frozen=True)
class Snapshot:
    """The files of a source folder, and a digest of them all. It writes only in `folder`."""

    files: dict[str, SourceFile]
    digest: str
    folder: Path
    requirements: dict[str, CopiedRequirement] = field(default_factory=dict)  # by their text in the recipe
    git_tag: str | None = None  # the version that git is to give a build that asks

    @classmethod
    def of_copy(cls, copy: Path, digest: str) -> "Snapshot":
        """Return the snapshot of a folder that nobody will edit, with its files' own times."""
        return cls(_files_in(copy), digest, copy.with_name(f"{copy.name}.snapshot"))

    @cached_property
    def has_cuda(self) -> bool:
        """Return whether there is a .cu file."""
        return any(name.endswith(".cu") for name in self.files)

    @cached_property
    def folders(self) -> set[str]:
        """Return the names of the folders that hold its files, at any depth."""
        innermost = {name.rpartition("/")[0] for name in self.files}
        return {str(folder) for name in innermost for folder in (Path(name), *Path(name).parents)}

    def as_folder(self) -> Path:
        """Return a folder that holds all the files. It is written when it is first asked for."""
        whole = self.folder / f"whole-{self.digest}"
        if not whole.exists():
            self.write(whole)
        return whole

    def write(self, destination: Path) -> None:
        """Write all the files into a new folder."""
        with writing(destination):
            for name in sorted(self.folders | {"."}):
                (destination / name).mkdir(parents=True, exist_ok=True)
            for name, file in self.files.items():
                copy = f"{destination}/{name}"
                shutil.copyfile(file.path, copy, follow_symlinks=False)
                if file.kind != "link":
                    os.chmod(copy, 0o755 if file.kind == "program" else 0o644)
                os.utime(copy, (file.time, file.time), follow_symlinks=False)


def take_snapshot(
    root: Path, folder: Path, recipe: Path, artifacts: list[str], like: Snapshot | None = None
) -> Snapshot:
    """Take a source folder, less its recipe. A file that an earlier snapshot has `like` it is not copied again."""
    # With one time for all files, the order in which they are copied does not decide what make finds out of date.
    moment = int(time.time()) - _AGE_SECONDS
    names = _list_without(root, {recipe.resolve(), recipe.parent.resolve() / recipe.name})
    held = dict(_held_elsewhere(root, names, like, moment))
    copy_project(root, [name for name in names if name not in held], folder / "copied")
    copied = {name: file._replace(time=moment) for name, file in _files_in(folder / "copied").items()}
    files = dict(sorted((held | copied).items()))
    # The leftovers of a build by hand must look stale, or make would have nothing to do.
    outputs = {str(path.relative_to(root)) for pattern in artifacts for path in root.glob(pattern)}
    for name in outputs.union(filter(_BUILT_BY_HAND.search, files)).intersection(files):
        files[name] = files[name]._replace(time=_LONG_AGO)
    return Snapshot(files, _digest(files), folder)


def _list_without(root: Path, paths: Collection[Path]) -> list[str]:
    left_out = {str(path.relative_to(root)) for path in paths if path.is_relative_to(root)}
    return [name for name in list_files(root) if name not in left_out]


def _held_elsewhere(
    root: Path, names: list[str], like: Snapshot | None, moment: float
) -> Iterator[tuple[str, SourceFile]]:
    """Yield the files that git vouches for, and of which there is a private copy already."""
    export = export_holding(root)
    hashes = export.hashes_in(root) if export else hashes_in_checkout(root) if like else {}
    executables = executables_known_to_git(root)
    for name in filter(hashes.__contains__, names):
        status = os.lstat(path := f"{root}/{name}")
        kind = "program" if name in executables else _kind_of(status)
        if export:
            yield name, SourceFile(kind, hashes[name], status.st_size, path, moment)
        elif like and (twin := like.files.get(name)) and (twin.content, twin.size) == (hashes[name], status.st_size):
            yield name, SourceFile(kind, twin.content, twin.size, twin.path, moment)


def as_edit_of(base: Snapshot, head: Snapshot) -> Snapshot:
    """Make head's changed files newer than its others, as checking it out over the base would, and return it.

    So make generates a tracked file again when, and only when, the change edits what it is made from.
    """
    edited = {
        name: file._replace(time=file.time + _AGE_SECONDS / 2)
        for name, file in head.files.items()
        if file.kind != "link" and (name not in base.files or base.files[name].content != file.content)
    }
    if not edited:
        return head
    digest = hashlib.sha256(os.fsencode("\0".join([head.digest, *edited]))).hexdigest()
    return replace(head, files=head.files | edited, digest=digest)


def differing_files(base: Snapshot, head: Snapshot) -> list[str]:
    """Return the files and links that only one of two snapshots has, or that differ between them."""
    changed = {
        name
        for name, old in base.files.items()
        if (new := head.files.get(name)) is None or old.content != new.content or old.kind != new.kind
    }
    return sorted(changed | (head.files.keys() - base.files.keys()))


def with_requirements(snapshot: Snapshot, file: RecipeFile, folder: Path) -> Snapshot:
    """Copy a recipe's local requirements into a folder, and return the snapshot with them added.

    One that does not exist is left for pip to report.
    """
    environment, copies = file.recipe.environment, {}
    if environment.tools == "system":
        return snapshot
    for number, text in enumerate(environment.pip):
        requirement = local_requirement(text)
        if requirement is None:
            continue
        origin = file.locate(requirement.path)
        if origin.is_dir():
            copy = folder / str(number) / origin.name
            copy_project(origin, _list_without(origin, {file.path.resolve()}), copy)
            content = _digest(_files_in(copy))
        elif origin.is_file():
            # pip reads a wheel's version and tags from its name, which a link's target may not have.
            copy = folder / str(number) / Path(requirement.path).name
            copy_file(origin, copy)
            content = key_of(copy.name, file_digest(copy))
        else:
            continue
        key = key_of(content, requirement.extras, requirement.fragment, requirement.marker)
        copies[text] = CopiedRequirement(requirement.at(copy), key)
    return replace(snapshot, requirements=copies)


def _files_in(copy: Path) -> dict[str, SourceFile]:
    files = {}
    for name in sorted(walk(copy)):
        status = (path := copy / name).lstat()
        content = os.readlink(path) if stat.S_ISLNK(status.st_mode) else blob_hash(path)
        files[name] = SourceFile(_kind_of(status), content, status.st_size, str(path), status.st_mtime)
    return files


def _kind_of(status: os.stat_result) -> str:
    return "link" if stat.S_ISLNK(status.st_mode) else "program" if status.st_mode & stat.S_IXUSR else "file"


def _digest(files: dict[str, SourceFile]) -> str:
    """Return a digest of the name and content of every file and link."""
    lines = (f"{name}\0{file.kind} {file.content}\0" for name, file in files.items())
    return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()
