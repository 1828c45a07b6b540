"""Writes a commit's files as this checkout would hold them, had it been switched to that commit."""

import filecmp
import os
import stat
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute import git
from buildmatrix.execute.trees import lfs
from buildmatrix.execute.trees.copying import copy_file, writing
from buildmatrix.execute.trees.exported import TREE, Export
from buildmatrix.execute.trees.listing import walk
from buildmatrix.execute.trees.submodules import Repository, repository_holding, submodules_of

# Settings of the user's that would leave files out, or run or write something in the repository.
_SETTINGS = ("-c", "core.sparseCheckout=false", "-c", "index.sparse=false", "-c", "core.splitIndex=false",
             "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}", *lfs.WITHOUT_FILTER)  # fmt: skip


def export_commit(checkout: Path, commit: str, folder: Path) -> Export:
    """Write a commit's files, and those of its submodules, into a tree inside an empty folder."""
    tree = folder.resolve() / TREE
    with writing(folder):
        export = Export(tree, checkout, _write(Repository.at(checkout), commit, tree, folder.resolve()))
        _repoint_links(export)
        export.save()
    return export


def _write(repository: Repository, commit: str, tree: Path, scratch: Path) -> dict[str, str]:
    """Write one repository's share of the tree, and return its gaps."""
    tracked, gaps = _check_out(repository, commit, tree, scratch / "index"), {}
    if repository.checkout:
        files = {name: entry for name, entry in tracked.items() if entry.is_file}
        _match_checkout(repository.checkout, tracked, tree)
        gaps = lfs.match_checkout(repository.checkout, commit, tree, [name for name in files if (tree / name).exists()])
    for path, submodule in submodules_of(repository, commit, tracked).items():
        if submodule.is_left_empty:
            continue
        if holder := repository_holding(submodule, repository, scratch):
            inner = _write(holder, submodule.commit, tree / path, scratch)
            gaps |= {f"{path}/{name}": reason for name, reason in inner.items()}
        else:
            gaps[path] = (
                f"commit {commit[:12]} has this submodule at {submodule.commit[:12]}, which this clone lacks and "
                f"could not fetch. Check out {commit[:12]} once, and run `git submodule update --init --recursive`."
            )
    return gaps


def _check_out(repository: Repository, commit: str, tree: Path, index: Path) -> dict[str, git.Tracked]:
    """Have git write a commit's files, and return what the commit holds.

    This goes through an index of our own, since `git archive` would drop export-ignore files. With the tree as the
    work tree, the commit's own .gitattributes apply.
    """
    tree.mkdir(parents=True, exist_ok=True)
    variables = {"GIT_DIR": str(repository.git_folder), "GIT_WORK_TREE": str(tree), "GIT_INDEX_FILE": str(index)}
    arguments = ("read-tree", "--reset", "-u", "--no-recurse-submodules", commit)
    done = git.run(repository.git_folder, *_SETTINGS, *arguments, **variables)
    git.raise_if_disk_is_full(done, tree)
    if done.returncode != 0:
        cause = " ".join(done.stderr.decode(errors="replace").strip().splitlines()[-2:])
        raise InputError(
            f"{repository.checkout or repository.git_folder}: git cannot write the files of commit {commit[:12]} "
            f"({cause}). Mend that, so that `git checkout {commit[:12]}` would work."
        )
    tracked = git.tracked_in(repository.git_folder, **variables)
    index.unlink(missing_ok=True)
    return tracked


def _match_checkout(checkout: Path, tracked: dict[str, git.Tracked], tree: Path) -> None:
    """Undo the differences that come from how the checkout was made, and not from any change.

    What a sparse checkout leaves out is removed. A file that git holds to be unchanged gets the checkout's bytes,
    whichever filters and line endings were in force when they were written.
    """
    edited = git.git(checkout, "ls-files", "-z", "--modified")
    modified = set(tracked) if edited is None else set(edited.split("\0"))
    modes_mean_nothing = git.ignores_file_modes(checkout)
    for name, now in git.tracked_in(checkout).items():
        then, ours, theirs = tracked.get(name), tree / name, checkout / name
        if then is None or then.is_submodule:
            continue
        if now.is_skipped and not os.path.lexists(theirs):
            ours.unlink()
        elif then.is_file and theirs.is_file() and not theirs.is_symlink():
            is_watched = not (now.is_skipped or now.is_assumed_unchanged)
            is_unchanged = then.object == now.object and is_watched and name not in modified
            mode = ours.stat().st_mode
            if is_unchanged and not filecmp.cmp(theirs, ours, shallow=False):
                copy_file(theirs, ours)
                ours.chmod(mode)
            if modes_mean_nothing and not now.is_executable:
                ours.chmod(mode | (theirs.stat().st_mode & stat.S_IXUSR))


def _repoint_links(export: Export) -> None:
    """Make each link mean what it would in the checkout: the commit's own file, or the same file outside."""
    for name in list(walk(export.tree)):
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
