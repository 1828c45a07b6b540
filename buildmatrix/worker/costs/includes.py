"""Reads a preprocessed file: how much code came from where."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

_MARKER = re.compile(rb'^# \d+ "(.*)"((?: \d)*)$', re.MULTILINE)
_WORD = re.compile(rb"[A-Za-z_]\w*")
_ENTERS, _RETURNS = b"1", b"2"


@dataclass
class Includes:
    """The fields are those of protocol.Trace, and `words` are those in the project's own code."""

    headers: Counter[str] = field(default_factory=Counter)
    included_by: dict[str, str] = field(default_factory=dict)
    header_count: int = 0
    words: set[str] = field(default_factory=set)


def read_includes(text: bytes, folder: str, source: Path) -> Includes:
    """Return what a preprocessor's line markers say. It ran in `folder`, and the project is in `source`."""
    found = Includes()
    files = set()
    stack: list[str] = []  # for each file that is being read: whom its code counts for
    markers = list(_MARKER.finditer(text))
    for marker, following in zip(markers, [*markers[1:], None], strict=False):
        path, flags = os.path.normpath(os.path.join(folder, os.fsdecode(marker[1]))), marker[2].split()
        is_own = path.startswith(f"{source}/") and not marker[1].startswith(b"<")
        if not stack:
            stack.append(os.path.relpath(path, source) if is_own else os.path.basename(path))
        elif _ENTERS in flags:
            files.add(path)
            if is_own:
                found.included_by.setdefault(name := os.path.relpath(path, source), stack[-1].partition(">")[0])
                stack.append(name)
            else:
                stack.append(stack[-1] if ">" in stack[-1] else f"{stack[-1]}>{_as_included(path)}")
        elif _RETURNS in flags and len(stack) > 1:
            stack.pop()
        code = text[marker.end() : following.start() if following else None]
        found.headers[stack[-1]] += len(b"".join(code.split()))
        if ">" not in stack[-1]:
            found.words.update(map(os.fsdecode, set(_WORD.findall(code))))
    found.header_count = len(files)
    return found


def _as_included(path: str) -> str:
    """Return a library's header as an #include most likely spells it."""
    name = path.rpartition("/include/")[2] if "/include/" in path else os.path.basename(path)
    return re.sub(r"^([\w-]+-linux-gnu/)?(c\+\+/[\w.]+/|c\+\+/|cccl/|python[\d.]+/)?", "", name)
