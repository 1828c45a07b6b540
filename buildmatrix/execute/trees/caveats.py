"""Says where a checkout holds something other than its commit, so that a gate does not vouch for what it never saw."""

from collections.abc import Iterator
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute import git
from buildmatrix.execute.trees import lfs

_MOST_NAMES = 3


def caveats_of(checkout: Path, source: Path, base: str) -> list[str]:
    """Return the report's notes on a source folder. A submodule that the change bumps in the index alone is refused."""
    tracked = git.tracked_in(source)
    submodules = {name: entry for name, entry in tracked.items() if entry.is_submodule and name != "./"}
    untracked = git.records(source, "ls-files", "-z", "--others", "--exclude-standard", "--exclude=buildmatrix-*/")
    found = {
        "Neither side has these submodules, which are not checked out": [
            name for name in submodules if not any((source / name).glob("*"))
        ],
        "Neither side has these files, which the sparse checkout leaves out": [
            name for name, entry in tracked.items() if entry.is_skipped and not (source / name).exists()
        ],
        "These files are Git LFS pointers, so their content was not compared": lfs.pointers_in(source),
        "Only head has these repositories, which git does not track": [
            name for name in untracked if name.endswith("/") and name != "./"
        ],
        "Head has these submodules at another commit than git records": list(_out_of_step(checkout, base)),
    }
    return [f"{text}: {_some(names)}." for text, names in found.items() if names]


def _out_of_step(checkout: Path, base: str) -> Iterator[str]:
    """Yield the submodules that are not at their recorded commits. A link or a requirement may reach any of them."""
    for name, entry in git.tracked_in(checkout).items():
        folder = checkout / name
        if not (entry.is_submodule and (folder / ".git").exists()):
            continue
        held = git.find_commit(folder, "HEAD")
        if held == entry.object:
            continue
        if held == git.git(checkout, "rev-parse", "--verify", "--quiet", f"{base}:{name}"):
            raise InputError(
                f"{folder}: this change moves the submodule to {entry.object[:12]}, but it is still checked out at "
                "the base's commit. Run `git submodule update --recursive`."
            )
        yield name


def _some(names: list[str]) -> str:
    shown = ", ".join(names[:_MOST_NAMES])
    return f"{shown} and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else shown
