"""Finds where a commit stands among the nights of a history."""

from collections.abc import Sequence
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute import git
from buildmatrix.results.nights import Night


def commits_to_track(repository: Path, refs: Sequence[str]) -> list[str]:
    """Return the commits that some names stand for, oldest first; with none, the one that is checked out."""
    for remote in git.remotes_of(repository):
        if git.is_shallow(repository):
            git.fetch(repository, "--unshallow", remote, "HEAD")
    if git.is_shallow(repository):
        raise InputError(
            f"{repository} is a shallow clone, which lacks the earlier commits to compare with. "
            "Run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`."
        )
    commits = dict.fromkeys(git.resolve(repository, ref) for ref in refs or ["HEAD"])
    return sorted(commits, key=lambda commit: depth_of(repository, commit))


def depth_of(repository: Path, commit: str) -> int:
    """Return the number of commits that lead to one, itself included. A commit's is more than any ancestor's."""
    return int(git.git(repository, "rev-list", "--count", commit) or 0)


def commits_between(repository: Path, good: str, bad: str) -> set[str]:
    """Return the commits that `bad` has and `good` lacks; none if this clone lacks either."""
    return set((git.git(repository, "rev-list", f"{good}..{bad}") or "").split())


def previous_night(repository: Path, commit: str, nights: list[Night]) -> Night | None:
    """Return the last night of the newest tracked commit that leads to this one, or is this one.

    A commit that was tracked with nothing before it yields to an older one that has been filled in since.
    """
    ancestors = set((git.git(repository, "rev-list", commit) or "").split())
    usable = [night for night in nights if night.commit.hash in ancestors and (night.reference or night.is_reference)]
    others = [night for night in usable if night.commit.hash != commit]
    was_compared = {night.id for night in others} & {night.reference for night in usable[len(others) :]}
    if others and not was_compared:
        return others[-1]
    return usable[-1] if usable else None


def has_lost_its_place(repository: Path, commit: str, nights: list[Night]) -> bool:
    """Return whether a commit with no reference is also not one that fills the history backwards."""
    references = [night.commit.hash for night in nights if night.is_reference]
    return bool(references) and git.git(repository, "merge-base", "--is-ancestor", commit, references[-1]) is None


def reference_after(previous: Night, nights: list[Night]) -> Night:
    """Return the reference for the night after `previous`. If its record was deleted, `previous` serves."""
    if previous.is_reference:
        return previous
    return next((night for night in nights if night.id == previous.reference), previous)


def require_one_project(repository: Path, nights: list[Night], project: str, history: Path) -> None:
    """Refuse a history that holds another project, which has another name and none of these commits."""
    if nights and all(night.project != project for night in nights):
        known = set((git.git(repository, "rev-list", "--all") or "").split())
        if not any(night.commit.hash in known for night in nights):
            raise InputError(
                f"{history} is the history of {nights[-1].project}, and has no commit of this repository. "
                "Give --history another folder."
            )
