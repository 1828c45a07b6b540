"""A private copy of the source, taken once, so that edits during a run cannot reach it."""

import filecmp
import hashlib
import os
import stat
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path

from buildmatrix.execute.identity import file_digest, key_of
from buildmatrix.execute.requirements import local_requirement
from buildmatrix.execute.trees.copying import copy_file, copy_project
from buildmatrix.execute.trees.listing import walk
from buildmatrix.matrix.recipe_file import RecipeFile

_LONG_AGO = 1e9  # a modification time in 2001
_AGE_SECONDS = 10  # of a copy's files. Those that a gate marks as edited are half as old, and still not in the future
_BUILT_BY_HAND = ("*.o", "*.a", "*.so", "*.so.*", "*.whl")


@dataclass(frozen=True)
class CopiedRequirement:
    """A private copy of a local pip requirement. pip writes into a folder that it builds."""

    text: str  # the requirement, naming the copy
    key: str  # of its content and extras, wherever it lies


@dataclass(frozen=True)
class Snapshot:
    """A copy of a source folder, and a digest of all that is in it."""

    path: Path
    digest: str
    has_cuda: bool
    contents: dict[str, str]  # as `contents_of` gives them
    requirements: dict[str, CopiedRequirement] = field(default_factory=dict)  # by their text in the recipe
    git_tag: str | None = None  # the version that git is to give a build that asks


def take_snapshot(root: Path, destination: Path, recipe: Path, artifacts: list[str]) -> Snapshot:
    """Copy a source folder, less its recipe, and digest the copy."""
    copy_project(root, destination, without={recipe.resolve(), recipe.parent.resolve() / recipe.name})
    contents = contents_of(destination)
    _level_times(destination, contents)
    _age_outputs(destination, contents, artifacts)
    return Snapshot(destination, _digest(contents), any(name.endswith(".cu") for name in contents), contents)


def as_edit_of(base: Snapshot, head: Snapshot) -> Snapshot:
    """Make head's changed files newer than its others, as checking it out over the base would, and return it.

    So make generates a tracked file again when, and only when, the change edits what it is made from.
    """
    edited = [name for name in differing_files(base, head) if _is_edited(base.path / name, head.path / name)]
    for name in edited:
        moment = (head.path / name).stat().st_mtime + _AGE_SECONDS / 2
        os.utime(head.path / name, (moment, moment))
    if not edited:
        return head
    return replace(head, digest=hashlib.sha256(os.fsencode("\0".join([head.digest, *edited]))).hexdigest())


def differing_files(base: Snapshot, head: Snapshot) -> list[str]:
    """Return the files and links that only one of two snapshots has, or that differ between them."""
    names = base.contents.keys() | head.contents.keys()
    return sorted(name for name in names if base.contents.get(name) != head.contents.get(name))


def _is_edited(old: Path, new: Path) -> bool:
    return new.is_file() and not new.is_symlink() and not (old.is_file() and filecmp.cmp(old, new, shallow=False))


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
            copy_project(origin, copy, without={file.path.resolve()})
            content = _digest(contents_of(copy))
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


def contents_of(copy: Path) -> dict[str, str]:
    """Return the kind and the digest of each file in a folder, and where each link leads."""
    contents = {}
    for name in sorted(walk(copy)):
        path = copy / name
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            contents[name] = f"link {path.readlink()}"
        else:
            contents[name] = f"{'program' if mode & stat.S_IXUSR else 'file'} {file_digest(path)}"
    return contents


def _digest(contents: dict[str, str]) -> str:
    """Return a digest of the name and content of every file and link in a folder."""
    lines = (f"{name}\0{content}\0" for name, content in contents.items())
    return hashlib.sha256(os.fsencode("".join(lines))).hexdigest()


def _level_times(copy: Path, names: Iterable[str]) -> None:
    """Give all files one time, or the order in which they were copied would decide what make finds out of date."""
    moment = int(time.time()) - _AGE_SECONDS
    for name in names:
        os.utime(os.path.join(copy, name), (moment, moment), follow_symlinks=False)


def _age_outputs(copy: Path, names: Iterable[str], artifacts: list[str]) -> None:
    """Make the leftovers of a build by hand look stale, or make would have nothing to do."""
    outputs = {path for pattern in artifacts for path in copy.glob(pattern)}
    outputs |= {copy / name for name in names if any(fnmatchcase(name, p) for p in _BUILT_BY_HAND)}
    for path in outputs:
        os.utime(path, (_LONG_AGO, _LONG_AGO), follow_symlinks=False)
