"""What a search asks git: which commits lie between two, what a merge brings in, and what a commit is."""

from collections.abc import Iterator
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute import git
from buildmatrix.results.nights import Commit


def line_of_descent(repository: Path, good: str, bad: str) -> list[str]:
    """List the commits from good to bad, each a parent of the next, along first parents wherever they lead there."""
    listed = git.git(repository, "rev-list", "--ancestry-path", "--parents", f"{good}..{bad}") or ""
    parents = {commit: rest for commit, *rest in map(str.split, listed.splitlines())}
    if bad not in parents:
        advice = "Run `git fetch --unshallow`." if git.is_shallow(repository) else "--good must be the older one."
        raise InputError(f"{good[:12]} is not an ancestor of {bad[:12]} in this clone. {advice}")
    line = [bad]
    while line[-1] != good:
        line.append(next(parent for parent in parents[line[-1]] if parent in parents or parent == good))
    return line[::-1]


def branches_merged(repository: Path, parent: str, merge: str) -> Iterator[tuple[str, str]]:
    """Yield the fork and the tip of each branch that a commit merges into `parent`. A plain commit has none."""
    for tip in (git.git(repository, "rev-parse", f"{merge}^@") or "").split():
        fork = git.git(repository, "merge-base", parent, tip)
        if fork and fork != tip:
            yield fork, tip


def describe(repository: Path, commit: str) -> Commit:
    """Return a commit with its date and subject."""
    shown = git.git(repository, "log", "-1", "--no-show-signature", "--format=%cI %s", commit) or ""
    date, _, subject = shown.partition(" ")
    return Commit(hash=commit, date=date, subject=subject)
