"""The parts of a path that differ from build to build and mean nothing: the home's name, and temporary ones."""

import os
import re

_TEMPORARY = r"cmTC_[0-9a-f]{5}|TryCompile-\w{6}|(?<=/)(?:tmp\.\w{10}|tmp\w{8}|pip-[a-z-]+\w{8})(?=/)"
_HOME_NAME = r"[0-9a-f]{16}"  # in an image, every home has the same name
_SHORTEST_PIECE = 8  # an optimiser copies a string in pieces of at least a register's size


def passing_names(home: str, texts: list[str]) -> list[str]:
    """Return the home's name, and the temporary names that these texts hold."""
    own = [name] if re.fullmatch(_HOME_NAME, name := os.path.basename(home)) else []
    return list(dict.fromkeys([*own, *re.findall(_TEMPORARY, "\n".join(texts), re.ASCII)]))


def masks_for(names: list[str]) -> list[str]:
    """Return a text of the same length to stand for each name."""
    return [f"\x01{number}".ljust(len(name), "\x01") for number, name in enumerate(names)]


def renamed(text: str, old: list[str], new: list[str]) -> str:
    """Return the text with each old name replaced by the new one in its position."""
    for before, after in zip(old, new, strict=True):
        text = text.replace(before, after)
    return text


def renamed_in_file(content: bytes, old: list[str], new: list[str]) -> bytes:
    """Return a file's content with each old name replaced. The new ones are as long, so nothing in it moves."""
    for before, after in zip(old, new, strict=True):
        content = content.replace(before.encode(), after.encode())
    return content


def holds_a_piece_of_the_home(content: bytes, names: list[str]) -> bool:
    """Return whether code has the home's name in pieces, in which it cannot be replaced."""
    if not (names and re.fullmatch(_HOME_NAME, names[0])):
        return False
    name = names[0].encode()
    rest = content.replace(name, b"")
    return any(name[start : start + _SHORTEST_PIECE] in rest for start in range(len(name) - _SHORTEST_PIECE + 1))
