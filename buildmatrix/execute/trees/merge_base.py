"""Finds the commit at which the checkout's history left another's, and fetches the history that this takes."""

from dataclasses import dataclass
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute import git
from buildmatrix.execute.progress import say

# How many more commits of history each attempt fetches.
_DEEPENINGS = (50, 500, 5000)


@dataclass(frozen=True)
class Base:
    """The commit that a gate compares with, and what the report must say about that choice."""

    commit: str
    notes: list[str]


def find_base(repository: Path, ref: str) -> Base:
    """Return the merge-base of a ref and the checkout, or the ref itself if they have no history in common."""
    tip, heads = git.resolve(repository, ref), _heads(repository)
    if any(tip == head or tip in _parents(repository, head) for head in heads):
        return Base(tip, [])
    bases = _merge_bases(repository, ref, tip, heads) if heads else []
    if not bases:
        return Base(tip, [f"{ref} and HEAD have no commit in common, so the base is {ref} itself."])
    commit, *others = bases
    notes = []
    if commit != tip:
        notes.append(f"The base is {commit[:12]}, the merge-base of {ref} and HEAD. {ref} itself is at {tip[:12]}.")
    if others:
        notes.append(
            f"{ref} and HEAD have {len(bases)} merge-bases, and the newest was taken. What only "
            f"{', '.join(other[:12] for other in others)} brought counts as part of this change; merge {ref} to "
            "leave it out."
        )
    return Base(commit, notes)


def _heads(repository: Path) -> list[str]:
    """List the commits that the working tree comes from: HEAD, if it is born, and those of a merge in progress."""
    head, merging = git.find_commit(repository, "HEAD"), git.own_file(repository, "MERGE_HEAD")
    if head is None:
        return []
    return [head, *merging.read_text().split()] if merging.is_file() else [head]


def _parents(repository: Path, commit: str) -> list[str]:
    """List a commit's parents as the commit names them, which it does even at the edge of a shallow clone."""
    header = (git.git(repository, "cat-file", "commit", commit) or "").partition("\n\n")[0]
    return [line.removeprefix("parent ") for line in header.splitlines() if line.startswith("parent ")]


def _merge_bases(repository: Path, ref: str, tip: str, heads: list[str]) -> list[str]:
    """List the merge-bases, newest first, deepening a shallow clone until its edge can hide no better one."""
    deepenings = iter(_DEEPENINGS)
    while True:
        bases = (git.git(repository, "merge-base", "--all", tip, *heads) or "").split()
        if tip in bases or bases == heads:
            return bases
        edge = _edge_above(repository, [tip, *heads], bases)
        if not edge:
            return bases
        depth = next(deepenings, None)
        if depth is None or not _deepen(repository, edge, depth):
            raise InputError(
                f'{repository}: this clone is too shallow to show where HEAD left "{ref}", and enough history could '
                "not be fetched. Run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."
            )


def _edge_above(repository: Path, tips: list[str], bases: list[str]) -> list[str]:
    """List the commits between the tips and the bases whose parents a shallow clone lacks."""
    if not git.is_shallow(repository):
        return []
    shallow = set(git.own_file(repository, "shallow").read_text().split())
    between = (git.git(repository, "rev-list", *tips, "--not", *bases, "--") or "").split()
    return [commit for commit in between if commit in shallow and _parents(repository, commit)]


def _deepen(repository: Path, edge: list[str], depth: int) -> bool:
    say(f"Fetching up to {depth} more commits of history, to find the merge-base.")
    return any(git.fetch(repository, f"--deepen={depth}", remote, *edge) for remote in git.remotes_of(repository))
