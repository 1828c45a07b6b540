"""Matches the files of two builds: by path, and then by a name that differs only in what changes by itself."""

import re
from collections import Counter
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import NamedTuple

from buildmatrix.binary.facts import Binary

# A bare number after "_" is left alone: kernels_80.so names an architecture.
_VERSION = re.compile(
    r"(?:[-.]v?\d+|_v\d+|_\d+(?=\.\d))(?:\.\d+)*(?:\.?(?:a|b|rc|dev|post)\d+)*(?:\+[0-9a-z]+(?:\.d\d{8})?)?(?=[-._/]|$)"
)
_HASH = re.compile(r"[-_.+]g?(?=[a-f]*\d)[0-9a-f]{7,64}(?:-dirty)?(?=[-._/]|$)")
_PYTHON_TAG = re.compile(r"\.(?:(?:cpython|pypy)[\w-]+|abi3)(?=\.so)|-cpython-\d+t?(?=/)")
_WHEEL = re.compile(r"(?P<project>[^-/]+)-[^-/]+(?P<tags>-[^/]+)\.whl$")


class Match(NamedTuple):
    """One artifact, on both sides or on one."""

    name: str  # no other match of the two builds has it
    base: Binary | None
    head: Binary | None

    @property
    def aliases(self) -> list[str]:
        """Return every name by which a budget or --accept may know the artifact."""
        paths = [self.name, *(side.name for side in (self.base, self.head) if side)]
        return list(dict.fromkeys([*paths, *(PurePosixPath(path).name for path in paths)]))


def match_artifacts(base: list[Binary], head: list[Binary]) -> list[Match]:
    """Return each artifact of either side once, with its like on the other side where just one is like it."""
    old, new = {file.name: file for file in base}, {file.name: file for file in head}
    partners = {path: path for path in old if path in new}
    for likeness in _LIKENESSES:
        before, after = _unambiguous(list(old), likeness), _unambiguous(list(new), likeness)
        taken = set(partners.values())
        partners |= {
            path: after[key]
            for key, path in before.items()
            if path not in partners and key in after and after[key] not in taken
        }
    found = [Match(partners.get(path, path), file, new.get(partners.get(path, ""))) for path, file in old.items()]
    found += [Match(path, None, file) for path, file in new.items() if path not in partners.values()]
    uses = Counter(_short_name(match.name) for match in found)
    return [
        match._replace(name=_short_name(match.name)) if uses[_short_name(match.name)] == 1 else match for match in found
    ]


def _unambiguous(paths: list[str], likeness: Callable[[str], str]) -> dict[str, str]:
    """Return the paths by their likeness, without those that share it: two versions side by side are two files."""
    keys = {path: likeness(path) for path in paths}
    uses = Counter(keys.values())
    return {key: path for path, key in keys.items() if uses[key] == 1}


def _with_any_numbers(path: str) -> str:
    """Return the path with the form of its version, but not its numbers, so that x.so.1 and x.so.1.2 stay apart."""
    if _WHEEL.search(path):
        return _WHEEL.sub(r"\g<project>\g<tags>.whl", path)
    return _VERSION.sub(lambda version: re.sub(r"\d+", "#", version[0]), _HASH.sub("", path))


def _plain_path(path: str) -> str:
    """Return the path without any version, Python tag or hash."""
    path = _WHEEL.sub(r"\g<project>.whl", path)
    return _VERSION.sub("", _HASH.sub("", _PYTHON_TAG.sub("", path)))


def _folder_and_file(path: str) -> str:
    return "/".join(PurePosixPath(path).parts[-2:])


# From the closest to the loosest.
_LIKENESSES: tuple[Callable[[str], str], ...] = (
    _with_any_numbers,
    _plain_path,
    _folder_and_file,
    lambda path: PurePosixPath(path).name,
    lambda path: _folder_and_file(_plain_path(path)),
    lambda path: PurePosixPath(_plain_path(path)).name,
)


def _short_name(path: str) -> str:
    """Return the name that a report gives an artifact, unless another would get it too."""
    folder, slash, name = path.rpartition("/")
    if name.endswith(".whl"):
        return f"{folder}{slash}{name.removesuffix('.whl').partition('-')[0]}.whl"
    return f"{folder}{slash}{name.partition('.')[0]}.so" if ".so" in name else path
