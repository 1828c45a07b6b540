"""git's own hashes of the files that it can vouch for, so that nobody need read those files."""

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from buildmatrix.execute import git

_HASH_LENGTH = 40  # a repository may use longer ones, which `blob_hash` would never equal
_CONVERTING = ("filter", "ident", "working-tree-encoding")


def blob_hash(path: Path) -> str:
    """Return the hash that git gives to a file of these bytes."""
    with path.open("rb") as file:
        header = b"blob %d\0" % os.fstat(file.fileno()).st_size
        return hashlib.file_digest(file, lambda: hashlib.sha1(header, usedforsecurity=False)).hexdigest()


def conversions_of(names: Collection[str], folder: Path, **env: str) -> set[tuple[str, str, str]] | None:
    """Return each attribute that bears on a file's bytes, with the file before it and the value after it."""
    if not names:
        return set()
    done = git.run(folder, "check-attr", "-z", "--stdin", "--all", stdin=os.fsencode("\0".join(names)), **env)
    fields = iter(os.fsdecode(done.stdout).split("\0"))
    found = {each for each in zip(fields, fields, fields, strict=False) if each[1] in (*_CONVERTING, "text", "eol")}
    return None if done.returncode else found


def converted_among(names: Collection[str], folder: Path, **env: str) -> set[str]:
    """Return the files that git may write with other bytes than it stores, as it does those in Git LFS."""
    conversions = conversions_of(names, folder, **env)
    settings = git.git(folder, "config", "--get-regexp", r"^core\.(autocrlf|eol)$", **env) or ""
    if conversions is None or set(settings.lower().split()[1::2]) - {"false", "input", "lf", "native"}:
        return set(names)
    return {
        name
        for name, attribute, value in conversions
        if (attribute in _CONVERTING and value != "unset") or (attribute, value) == ("eol", "crlf")
    }


def plain_hashes(tracked: dict[str, git.GitObject], converted: Collection[str]) -> dict[str, str]:
    """Return the hash of each file that git writes just as it stores it."""
    return {
        name: entry.object
        for name, entry in tracked.items()
        if entry.is_file and len(entry.object) == _HASH_LENGTH and name not in converted
    }


def unedited_among(tracked: dict[str, git.GitObject], folder: Path) -> set[str]:
    """Return the paths of a checkout that git has looked at, and holds to be as its index has them."""
    edited = git.git(folder, "-c", "core.fsmonitor=false", "ls-files", "-z", "--modified")
    if edited is None:
        return set()
    watched = {name for name, entry in tracked.items() if not (entry.is_skipped or entry.is_assumed_unchanged)}
    return watched.difference(edited.split("\0"))


def hashes_in_checkout(folder: Path) -> dict[str, str]:
    """Return the hash of each file under a folder of a checkout that nothing has touched since git noted it."""
    tracked, hashes = git.tracked_in(folder), {}
    if not tracked:
        return {}
    unedited = unedited_among(tracked, folder)
    # git can be told to overlook a file's ctime, which is the one time that an edit cannot set back.
    noted = git.own_file(folder, "index").stat().st_ctime_ns
    for name, content in plain_hashes(tracked, converted_among(tracked, folder)).items():
        with suppress(OSError):
            if name in unedited and os.lstat(f"{folder}/{name}").st_ctime_ns < noted:
                hashes[name] = content
    for name, entry in tracked.items():
        if entry.is_submodule and name != "./" and (folder / name / ".git").exists():
            hashes |= {f"{name}/{inner}": content for inner, content in hashes_in_checkout(folder / name).items()}
    return hashes
