"""Gives the copy of a project a git repository, for a build that takes its version from git.

HEAD is always the same commit, whatever the files, and bears the checkout's latest tag. So the version, and any header
that is made from it, is the same on both sides of a gate.
"""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from ..spec import Home

_NOBODY = {"NAME": "buildmatrix", "EMAIL": "buildmatrix@example.invalid", "DATE": "2001-01-01T00:00:00Z"}
_SETTINGS = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{field}": value for role in ("AUTHOR", "COMMITTER") for field, value in _NOBODY.items()
}


@contextmanager
def repository(home: Home, tag: str | None, search_path: str, log: IO[str]) -> Iterator[None]:
    """Make the source a checkout of this tag for as long as the block runs. With no tag, or no git, do nothing."""
    if not (tag and shutil.which("git", path=search_path)):
        yield
        return
    folder = home.root / "git"

    def git(*arguments: str) -> str:
        command = ["git", "-c", "core.looseCompression=0", *arguments]
        # The cache may lie inside the user's checkout, which git must never take for this repository.
        env = _SETTINGS | {"PATH": search_path, "GIT_CEILING_DIRECTORIES": str(home.root.resolve())}
        done = subprocess.run(
            command, cwd=home.source, env=env, input="", stdout=subprocess.PIPE, stderr=log, text=True
        )
        return done.stdout.strip()

    # .git is then a file. Projects take a folder of that name as the sign to fetch their submodules.
    git("init", "--quiet", "--template=", "--initial-branch=main", f"--separate-git-dir={folder}")
    head = git("commit-tree", "-m", "Source", git("mktree"))
    git("add", "--all", "--force")
    git("replace", head, git("commit-tree", "-m", "Source", git("write-tree")))
    git("update-ref", "HEAD", head)
    git("tag", "--annotate", "-m", tag, "--", tag, head)
    try:
        yield
    finally:
        (home.source / ".git").unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
