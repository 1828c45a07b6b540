"""Runs git, and finds commits, without changing the checkout, its index or its branches."""

import errno
import os
import re
import subprocess
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from buildmatrix.errors import InputError, UnavailableError
from buildmatrix.execute.progress import say

# A hook that runs a gate is given these, and they would point every command at one repository.
_NOT_INHERITED = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
_QUIET = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
# When a write fails part of the way through a file, git gives no cause.
_DISK_IS_FULL = re.compile(rb"No space left on device|Disk quota exceeded|Out of diskspace|unable to write (file|new)")
_SUBMODULE_MODE = "160000"
_EXECUTABLE_MODE = "100755"
_PLAIN_MODE = "100644"


class GitObject(NamedTuple):
    """What a commit or an index holds for one path."""

    mode: str
    object: str  # the hash of the content, or of a submodule's commit
    is_skipped: bool = False  # skip-worktree, as a sparse checkout sets it
    is_assumed_unchanged: bool = False

    @property
    def is_submodule(self) -> bool:
        """Tell whether the path is a submodule."""
        return self.mode == _SUBMODULE_MODE

    @property
    def is_executable(self) -> bool:
        """Tell whether the path is a file that may be run."""
        return self.mode == _EXECUTABLE_MODE

    @property
    def is_file(self) -> bool:
        """Tell whether the path is a file, and neither a link nor a submodule."""
        return self.mode in (_PLAIN_MODE, _EXECUTABLE_MODE)


def run(folder: Path, *arguments: str, stdin: bytes = b"", **env: str) -> subprocess.CompletedProcess[bytes]:
    """Run git in a folder, with these further variables. A git that cannot start counts as one that failed."""
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
    command = ["git", *arguments]
    try:
        return subprocess.run(command, cwd=folder, env={**inherited, **_QUIET, **env}, input=stdin, capture_output=True)
    except OSError as error:
        return subprocess.CompletedProcess(command, 1, b"", os.fsencode(str(error)))


def git(folder: Path, *arguments: str, **env: str) -> str | None:
    """Run git in a folder, with these further variables. Return its output, or None if it fails."""
    done = run(folder, *arguments, stdin=b"", **env)
    return os.fsdecode(done.stdout).removesuffix("\n") if done.returncode == 0 else None


def records(folder: Path, *arguments: str, **env: str) -> list[str]:
    """Return the records that a git command prints under -z. There are none if it fails."""
    return [record for record in (git(folder, *arguments, **env) or "").split("\0") if record]


def raise_if_disk_is_full(done: subprocess.CompletedProcess[bytes], written: Path) -> None:
    """Raise ENOSPC, naming the folder that was written to, if that is why a command failed."""
    if done.returncode != 0 and _DISK_IS_FULL.search(done.stderr):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(written))


def tracked_in(folder: Path, **env: str) -> dict[str, GitObject]:
    """Return what the index holds under a folder, by the paths from that folder."""
    return dict(_read_index(git(folder, "ls-files", "-z", "--stage", "-v", **env) or ""))


@lru_cache(maxsize=2)  # a gate lists the checkout's index and the base's many times
def _read_index(listing: str) -> dict[str, GitObject]:
    tracked = {}
    for record in filter(None, listing.split("\0")):
        details, _, name = record.partition("\t")
        tag, mode, content, _stage = details.split()
        tracked[name] = GitObject(mode, content, tag in "Ss", tag.islower())
    return tracked


def ignores_file_modes(folder: Path) -> bool:
    """Tell whether git was told that this checkout's executable bits mean nothing."""
    return git(folder, "config", "--type=bool", "core.fileMode") == "false"


def repository_of(folder: Path) -> Path:
    """Return the top folder of the checkout that holds this one."""
    if git(folder, "--version") is None:
        raise UnavailableError("git is not on PATH. Install it to compare commits.")
    top = git(folder, "rev-parse", "--show-toplevel")
    if not top:
        raise InputError(f"{folder}: not in a git checkout that this user owns. Commits can only be compared in one.")
    return Path(top).resolve()


def is_shallow(repository: Path) -> bool:
    """Tell whether the clone lacks its older history."""
    return git(repository, "rev-parse", "--is-shallow-repository") == "true"


def find_commit(repository: Path, name: str) -> str | None:
    """Return the full hash of a commit, or None if the clone lacks it."""
    return git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")


def latest_version_tag(folder: Path) -> str | None:
    """Return the nearest tag behind HEAD that has a version in it."""
    return git(folder, "describe", "--tags", "--abbrev=0", "--match=*[0-9].[0-9]*")


def own_file(repository: Path, name: str) -> Path:
    """Return the path of one of git's own files, such as MERGE_HEAD. A linked worktree keeps some elsewhere."""
    return repository / (git(repository, "rev-parse", "--git-path", name) or f".git/{name}")


def remotes_of(repository: Path) -> list[str]:
    """List the names of the remotes, with origin first."""
    return sorted((git(repository, "remote") or "").split(), key=lambda name: name != "origin")


def fetch(repository: Path, *arguments: str, **env: str) -> bool:
    """Fetch commits without moving any branch or tag, and tell whether that worked."""
    options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--refmap=")
    done = run(repository, "fetch", *options, *arguments, stdin=b"", **env)
    raise_if_disk_is_full(done, repository)
    return done.returncode == 0


def resolve(repository: Path, ref: str) -> str:
    """Return a commit's full hash. One that a shallow or single-branch clone lacks is fetched."""
    if found := find_commit(repository, ref) or find_commit(repository, f"origin/{ref}"):
        return found
    match = re.fullmatch(r"(\w[\w./+@-]*)((?:[~^]\d*)*)", ref)
    remotes = remotes_of(repository)
    if match and remotes:
        name, ancestry = match.groups()
        remote = next((r for r in remotes if name.startswith(f"{r}/")), remotes[0])
        steps = sum(int(count or 1) for count in re.findall(r"[~^](\d*)", ancestry))
        depth = [f"--depth={steps + 1}"] if is_shallow(repository) else []
        say(f"Fetching {ref}, which this clone lacks.")
        wanted = find_commit(repository, name) or name.removeprefix(f"{remote}/")
        if fetch(repository, *depth, remote, wanted) and (found := find_commit(repository, f"FETCH_HEAD{ancestry}")):
            return found
    advice = "This clone is shallow: run `git fetch --unshallow`." if is_shallow(repository) else "Check the name."
    raise InputError(f'{repository}: there is no commit "{ref}", and it could not be fetched. {advice}')
