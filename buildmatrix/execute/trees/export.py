"""Writes a commit's files as this checkout would hold them, had it been switched to that commit."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute import git
from buildmatrix.execute.trees import lfs
from buildmatrix.execute.trees.copying import copy_file, writing
from buildmatrix.execute.trees.exported import TREE, Export
from buildmatrix.execute.trees.hashes import (
    conversions_of,
    converted_among,
    hashes_in_checkout,
    plain_hashes,
    unedited_among,
)
from buildmatrix.execute.trees.listing import status_of
from buildmatrix.execute.trees.submodules import Repository, repository_holding, submodules_of

# Settings of the user's that would leave files out, or run or write something in the repository.
_SETTINGS = ("-c", "core.sparseCheckout=false", "-c", "index.sparse=false", "-c", "core.splitIndex=false",
             "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}", *lfs.WITHOUT_FILTER)  # fmt: skip
_ON_EVERY_CORE = ("-c", "checkout.workers=0")


@dataclass
class _Written:
    """What is known of a part of a tree, by the paths from the top of that part."""

    hashes: dict[str, str]  # of the files that hold just what git stores
    links: list[str]
    gaps: dict[str, str]

    def add(self, path: str, inner: "_Written") -> None:
        self.hashes |= {f"{path}/{name}": content for name, content in inner.hashes.items()}
        self.links += [f"{path}/{name}" for name in inner.links]
        self.gaps |= {f"{path}/{name}": reason for name, reason in inner.gaps.items()}


def export_commit(checkout: Path, commit: str, folder: Path) -> Export:
    """Write a commit's files, and those of its submodules, into a tree inside an empty folder."""
    tree = folder.resolve() / TREE
    with writing(folder):
        written = _write(Repository.at(checkout), commit, tree, folder.resolve())
        export = Export(tree, checkout, written.gaps)
        _repoint_links(export, written.links)
        export.save(written.hashes)
    return export


def _write(repository: Repository, commit: str, tree: Path, scratch: Path) -> _Written:
    """Write one repository's share of the tree."""
    index = scratch / "index"
    variables = {"GIT_DIR": str(repository.git_folder), "GIT_WORK_TREE": str(tree), "GIT_INDEX_FILE": str(index)}
    tracked = _check_out(repository, commit, tree, variables)
    converted = converted_among(tracked, tree, **variables)
    links = [name for name, entry in tracked.items() if not (entry.is_file or entry.is_submodule)]
    written = _Written(plain_hashes(tracked, converted), links, {})
    if repository.checkout:
        for name in list(_match_checkout(repository.checkout, tracked, written.hashes, tree, variables)):
            written.hashes.pop(name, None)
        written.gaps = lfs.match_checkout(repository.checkout, commit, tree, converted)
    index.unlink(missing_ok=True)
    for path, submodule in submodules_of(repository, commit, tracked).items():
        if submodule.is_left_empty:
            continue
        if holder := repository_holding(submodule, repository, scratch):
            written.add(path, _write(holder, submodule.commit, tree / path, scratch))
        else:
            written.gaps[path] = (
                f"commit {commit[:12]} has this submodule at {submodule.commit[:12]}, which this clone lacks and "
                f"could not fetch. Check out {commit[:12]} once, and run `git submodule update --init --recursive`."
            )
    return written


def _check_out(repository: Repository, commit: str, tree: Path, variables: dict[str, str]) -> dict[str, git.GitObject]:
    """Have git write a commit's files, and return what the commit holds.

    This goes through an index of our own, since `git archive` would drop export-ignore files. With the tree as the
    work tree, the commit's own .gitattributes apply.
    """
    tree.mkdir(parents=True, exist_ok=True)
    arguments = ("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
    done = git.run(repository.git_folder, *_SETTINGS, *_ON_EVERY_CORE, *arguments, stdin=b"", **variables)
    git.raise_if_disk_is_full(done, tree)
    if done.returncode != 0:
        cause = " ".join(done.stderr.decode(errors="replace").strip().splitlines()[-2:])
        raise InputError(
            f"{repository.checkout or repository.git_folder}: git cannot write the files of commit {commit[:12]} "
            f"({cause}). Mend that, so that `git checkout {commit[:12]}` would work."
        )
    return git.tracked_in(repository.git_folder, **variables)


def _match_checkout(
    checkout: Path, tracked: dict[str, git.GitObject], hashes: dict[str, str], tree: Path, variables: dict[str, str]
) -> Iterator[str]:
    """Undo the differences that come from how the checkout was made, and yield the files that are no longer git's.

    What a sparse checkout leaves out is removed. A file that git holds to be unchanged gets the checkout's bytes,
    whichever filters and line endings were in force when they were written, unless the change gives it others.
    """
    index, untouched = git.tracked_in(checkout), hashes_in_checkout(checkout)
    unedited = unedited_among(index, checkout)
    modes_mean_nothing = git.ignores_file_modes(checkout)
    unchanged = []
    for name, now in index.items():
        then, ours, theirs = tracked.get(name), f"{tree}/{name}", f"{checkout}/{name}"
        if then is None or then.is_submodule:
            continue
        found = status_of(theirs)
        if now.is_skipped and not found:
            os.unlink(ours)
            yield name
        elif then.is_file and found and stat.S_ISREG(found.st_mode):
            written = os.lstat(ours)
            is_vouched_for = name in hashes and name in untouched and found.st_size == written.st_size
            if then.object == now.object and name in unedited and not is_vouched_for:
                unchanged.append(name)
            if modes_mean_nothing and not now.is_executable:
                os.chmod(ours, written.st_mode | (found.st_mode & stat.S_IXUSR))
    before, after = conversions_of(unchanged, tree, **variables) or set(), conversions_of(unchanged, checkout) or set()
    for name in set(unchanged) - {name for name, _attribute, _value in before ^ after}:
        mode = (tree / name).stat().st_mode
        copy_file(checkout / name, tree / name)
        (tree / name).chmod(mode)
        yield name


def _repoint_links(export: Export, links: list[str]) -> None:
    """Make each link mean what it would in the checkout: the commit's own file, or the same file outside."""
    for name in links:
        link = export.tree / name
        if not link.is_symlink():
            continue
        text = link.readlink()
        if not os.path.normpath(Path(name).parent / text).startswith(("/", "../")):
            continue
        target = export.counterpart((export.checkout / name).parent / text)
        if target.is_relative_to(export.tree):
            link.unlink()
            link.symlink_to(os.path.relpath(target, link.parent))
        elif target.exists():
            link.unlink()
            link.symlink_to(target)
