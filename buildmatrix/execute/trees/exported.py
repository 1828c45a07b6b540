"""The record that lies beside a commit's exported files, so that nobody need ask git about that folder.

git would answer for whichever checkout the folder happens to be in, and the cache may be in one.
"""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute import git

TREE = "tree"
_RECORD = "buildmatrix-export.json"
_HASHES = "buildmatrix-hashes.json"


@dataclass(frozen=True)
class Export:
    """A folder that holds one commit's files and nothing else."""

    tree: Path
    checkout: Path
    gaps: dict[str, str] = field(default_factory=dict)  # paths that could not be made like the checkout's, and why

    def save(self, hashes: dict[str, str]) -> None:
        """Write the record beside the tree, where `export_holding` finds it, and git's hashes of the tree's files."""
        self.tree.with_name(_RECORD).write_text(json.dumps({"checkout": str(self.checkout), "gaps": self.gaps}))
        self.tree.with_name(_HASHES).write_text(json.dumps(hashes))

    def hashes_in(self, folder: Path) -> dict[str, str]:
        """Return git's hashes of the files under a folder of the tree that hold just what git stores."""
        prefix = "".join(f"{part}/" for part in folder.relative_to(self.tree).parts)
        hashes = json.loads(self.tree.with_name(_HASHES).read_text())
        return {name.removeprefix(prefix): content for name, content in hashes.items() if name.startswith(prefix)}

    def require_whole(self, path: Path) -> None:
        """Refuse a file or folder of the tree that has a gap in it. A gap that nothing reads does no harm."""
        for name, reason in self.gaps.items():
            if (self.tree / name).is_relative_to(path) or path.is_relative_to(self.tree / name):
                raise InputError(f"{self.checkout / name}: {reason}")

    def counterpart(self, path: Path) -> Path:
        """Return the place in the tree of a path of the checkout. A path outside the checkout stays as it is."""
        for spelled in (Path(os.path.normpath(path)), Path(os.path.realpath(path))):
            if spelled.is_relative_to(self.checkout):
                return self.tree / spelled.relative_to(self.checkout)
        return Path(os.path.realpath(path))

    def or_untracked(self, path: Path) -> Path:
        """Return a path of the tree, or the checkout's own if that belongs to no commit, as a download does."""
        if not path.is_relative_to(self.tree):
            return path
        self.require_whole(path)
        local = self.checkout / path.relative_to(self.tree)
        return local if not path.exists() and local.exists() and not is_tracked(local) else path


def export_holding(path: Path) -> Export | None:
    """Return the export that a path lies in, if it lies in one."""
    for folder in (path, *path.parents):
        if folder.name == TREE and folder.with_name(_RECORD).is_file():
            record = json.loads(folder.with_name(_RECORD).read_text())
            return Export(folder, Path(record["checkout"]), record["gaps"])
    return None


def is_tracked(path: Path) -> bool:
    """Tell whether git tracks a file of a checkout, or any file in a folder of one."""
    if path.is_dir():
        return bool(git.tracked_in(path))
    return bool(git.git(path.parent, "--literal-pathspecs", "ls-files", "--", path.name))
