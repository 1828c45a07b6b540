"""Finds the files of a commit's submodules, which the checkout may since have moved, bumped or removed."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from buildmatrix.execute import git
from buildmatrix.execute.progress import say


@dataclass(frozen=True)
class Repository:
    """Where git keeps a repository's commits, and where that repository is checked out, if anywhere."""

    git_folder: Path
    checkout: Path | None

    @classmethod
    def at(cls, checkout: Path) -> "Repository":
        """Return the repository that is checked out in a folder."""
        return cls(Path(git.git(checkout, "rev-parse", "--absolute-git-dir") or checkout / ".git"), checkout)

    def ask(self, *arguments: str) -> str | None:
        """Return the output of a git command on this repository, or None if it fails."""
        folder = self.checkout or self.git_folder  # a removed submodule still names a work tree that is gone
        return git.git(folder, *arguments, GIT_DIR=str(self.git_folder), GIT_WORK_TREE=str(folder))

    def has(self, commit: str) -> bool:
        """Tell whether the repository holds a commit."""
        return self.ask("cat-file", "-e", f"{commit}^{{commit}}") is not None


@dataclass(frozen=True)
class Submodule:
    """One submodule of a commit."""

    name: str
    url: str | None
    commit: str
    folder: Path | None  # where the checkout has it, or None if it has it no longer

    @property
    def is_left_empty(self) -> bool:
        """Tell whether the checkout has this submodule, but none of its files."""
        return self.folder is not None and not any(self.folder.glob("*"))


def submodules_of(parent: Repository, commit: str, tracked: dict[str, git.GitObject]) -> dict[str, Submodule]:
    """Return the submodules among a commit's paths, each with the folder that the checkout has it in."""
    commits = {path: entry.object for path, entry in tracked.items() if entry.is_submodule}
    if not commits:
        return {}
    then = _settings(parent, "--blob", f"{commit}:.gitmodules")
    now = _settings(parent, "--file", ".gitmodules")
    names = {settings.get("path"): name for name, settings in then.items()}
    index = git.tracked_in(parent.checkout) if parent.checkout else {}
    present = {path: entry.object for path, entry in index.items() if entry.is_submodule}
    submodules = {}
    for path, wanted in commits.items():
        name = names.get(path, path)
        renamed = [other for other, held in present.items() if held == wanted and other not in commits]
        places = [place for place in (now.get(name, {}).get("path"), path, *renamed) if place and place in present]
        folder = parent.checkout / places[0] if parent.checkout and places else None
        submodules[path] = Submodule(name, then.get(name, {}).get("url"), wanted, folder)
    return submodules


def repository_holding(submodule: Submodule, parent: Repository, scratch: Path) -> Repository | None:
    """Return a repository that has a submodule's commit, fetching it into `scratch` if this clone never had it."""
    known = []
    if submodule.folder and (submodule.folder / ".git").exists():
        known.append(Repository.at(submodule.folder))
    if (kept := parent.git_folder / "modules" / submodule.name).is_dir():
        known.append(Repository(kept, None))
    if found := next((repository for repository in known if repository.has(submodule.commit)), None):
        return found

    say(f"Fetching commit {submodule.commit[:12]} of the submodule {submodule.name}, which this clone lacks.")
    for repository in known:
        if repository.checkout:
            depth = ["--depth=1"] if git.is_shallow(repository.checkout) else []
            remotes = git.remotes_of(repository.checkout)
            if any(git.fetch(repository.checkout, *depth, remote, submodule.commit) for remote in remotes):
                return repository
    if submodule.url is None:
        return None
    fresh = Path(tempfile.mkdtemp(dir=scratch))
    git.raise_if_disk_is_full(git.run(fresh, "init", "--quiet", "--bare", "--template="), fresh)
    url = _absolute(submodule.url, parent.ask("config", "remote.origin.url") or str(parent.checkout))
    # An address from a commit gets only the protocols that `git submodule` would allow it.
    fetched = git.fetch(fresh, "--depth=1", "--", url, submodule.commit, GIT_DIR=str(fresh), GIT_PROTOCOL_FROM_USER="0")
    return Repository(fresh, None) if fetched else None


def _settings(repository: Repository, *where: str) -> dict[str, dict[str, str]]:
    """Return the settings of a .gitmodules, by each submodule's name."""
    settings: dict[str, dict[str, str]] = {}
    for record in filter(None, (repository.ask("config", "-z", *where, "--list") or "").split("\0")):
        key, _, value = record.partition("\n")
        name, _, setting = key.removeprefix("submodule.").rpartition(".")
        settings.setdefault(name, {})[setting] = value
    return settings


def _absolute(url: str, parent_url: str) -> str:
    """Return a submodule's address, which may be given relative to its parent's."""
    if not url.startswith(("./", "../")):
        return url
    url, parent_url = url.removeprefix("./"), parent_url.rstrip("/")
    while url.startswith("../"):
        url = url.removeprefix("../")
        parent_url = parent_url.rpartition("/")[0]
    return f"{parent_url}/{url}"
