"""Reads commits without changing the checkout, its index or its branches."""

import os
import re
import subprocess
from pathlib import Path

from buildmatrix.errors import InputError, UnavailableError
from buildmatrix.execute.progress import say

_SUBMODULE_MODE = "160000"


def git(folder: Path, *arguments: str, **env: str) -> str | None:
    """Run git in a folder, with these further variables. Return its output, or None if it fails."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")}
    try:
        done = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env={**inherited, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **env},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError:
        return None
    return os.fsdecode(done.stdout).removesuffix("\n") if done.returncode == 0 else None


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


def resolve(repository: Path, ref: str) -> str:
    """Return a commit's full hash. One that a shallow or single-branch clone lacks is fetched."""

    def commit(name: str) -> str | None:
        return git(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")

    if found := commit(ref) or commit(f"origin/{ref}"):
        return found
    match = re.fullmatch(r"(\w[\w./+@-]*)((?:[~^]\d*)*)", ref)
    remotes = (git(repository, "remote") or "").split()
    if match and remotes:
        name, ancestry = match.groups()
        remote = next((r for r in remotes if name.startswith(f"{r}/")), "origin" if "origin" in remotes else remotes[0])
        steps = sum(int(count or 1) for count in re.findall(r"[~^](\d*)", ancestry))
        depth = [f"--depth={steps + 1}"] if is_shallow(repository) else []
        say(f"Fetching {ref}, which this clone lacks.")
        wanted = commit(name) or name.removeprefix(f"{remote}/")
        fetched = git(repository, "fetch", "--quiet", "--no-tags", "--no-recurse-submodules", *depth, remote, wanted)
        if fetched is not None and (found := commit(f"FETCH_HEAD{ancestry}")):
            return found
    advice = "This clone is shallow: run `git fetch --unshallow`." if is_shallow(repository) else "Check the name."
    raise InputError(f'{repository}: there is no commit "{ref}", and it could not be fetched. {advice}')


def export(repository: Path, commit: str, destination: Path) -> None:
    """Write a commit's files, and those of its submodules, into a folder.

    This goes through an index of our own, since `git archive` would drop export-ignore files and submodules.
    """
    destination.mkdir(parents=True, exist_ok=True)
    index = destination.with_name(f"{destination.name}.export-index")
    for arguments in (("read-tree", commit), ("checkout-index", "--all", "--force", f"--prefix={destination}/")):
        if git(repository, "-c", "core.sparseCheckout=false", *arguments, GIT_INDEX_FILE=str(index)) is None:
            raise InputError(f"{repository}: the files of commit {commit[:12]} cannot be read. Run `git fetch`.")
    index.unlink(missing_ok=True)
    for line in (git(repository, "ls-tree", "-r", "-z", commit) or "").split("\0"):
        details, _, path = line.partition("\t")
        # A submodule that is not checked out is absent from the working tree's build too.
        if details.startswith(_SUBMODULE_MODE) and (repository / path / ".git").exists():
            export(repository / path, resolve(repository / path, details.split()[2]), destination / path)
