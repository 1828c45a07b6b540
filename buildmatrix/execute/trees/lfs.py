"""Git LFS keeps a small pointer in a commit. A checkout holds either that or the content, and so must an export."""

import re
from pathlib import Path

from buildmatrix.execute import git
from buildmatrix.execute.identity import file_digest
from buildmatrix.execute.trees.copying import copy_file, writing
from buildmatrix.execute.trees.hashes import converted_among

# With these, git writes pointers whether or not git-lfs is installed, and downloads nothing.
WITHOUT_FILTER = ("-c", "filter.lfs.smudge=", "-c", "filter.lfs.process=", "-c", "filter.lfs.required=false")
_POINTER = re.compile(rb"version https://git-lfs\S+\s.*?oid sha256:(\w+)\s", re.DOTALL)
_MOST_POINTER_BYTES = 1024


def pointed_to(file: Path) -> str | None:
    """Return the SHA-256 of the content that a file stands for, or None if it is no pointer."""
    if file.is_symlink() or not file.is_file() or file.stat().st_size > _MOST_POINTER_BYTES:
        return None
    match = _POINTER.match(file.read_bytes())
    return match[1].decode() if match else None


def pointers_in(checkout: Path) -> list[str]:
    """Return the files under a folder of a checkout that are pointers."""
    return sorted(name for name in converted_among(git.tracked_in(checkout), checkout) if pointed_to(checkout / name))


def match_checkout(checkout: Path, commit: str, tree: Path, converted: set[str]) -> dict[str, str]:
    """Replace an export's pointers by their content wherever the checkout has content. Return the gaps that remain.

    `converted` are the export's files that a filter may apply to.
    """
    gaps, in_the_checkout = {}, pointers_in(checkout)
    names = [name for name in converted.union(in_the_checkout) if (tree / name).is_file()]
    pointers = {name: digest for name in names if (digest := pointed_to(tree / name))}
    left_as_pointers = {name for name in names if pointed_to(checkout / name)}
    for name in left_as_pointers - set(pointers):
        gaps[name] = (
            f"is a Git LFS pointer here, and has its content in commit {commit[:12]}. Run `git lfs pull`, so that "
            "both sides have the content."
        )
    if pointers and not left_as_pointers:
        # The change may have renamed every one of them.
        left_as_pointers = set(in_the_checkout)
    for name, digest in pointers.items():
        stays_pointer = name in left_as_pointers if (checkout / name).exists() else bool(left_as_pointers)
        if not stays_pointer and not _fill_in(checkout, commit, name, digest, tree / name):
            gaps[name] = (
                f"is in Git LFS, and this clone lacks its content at commit {commit[:12]}. Install git-lfs, and run "
                f"`git lfs fetch origin {commit}`."
            )
    return gaps


def _fill_in(checkout: Path, commit: str, name: str, digest: str, pointer: Path) -> bool:
    """Write the content over a pointer, from this clone if it is there, and tell whether it could be had."""
    common = checkout / (git.git(checkout, "rev-parse", "--git-common-dir") or ".git")
    for known in (checkout / name, common / "lfs/objects" / digest[:2] / digest[2:4] / digest):
        if known.is_file() and file_digest(known) == digest:
            copy_file(known, pointer)
            return True
    smudged = git.run(checkout, "cat-file", "--filters", f"{commit}:{name}", GIT_LFS_SKIP_SMUDGE="0")
    git.raise_if_disk_is_full(smudged, checkout)
    if smudged.returncode != 0 or _POINTER.match(smudged.stdout):
        return False
    with writing(pointer):
        pointer.write_bytes(smudged.stdout)
    return True
