"""Recognises a failure that another process of the same block may have caused, by holding what both need."""

import re

from buildmatrix.results.records import Cell

# What an error says when something else holds the thing. A wrong guess costs one block, so the signs are broad.
_SIGNS = {
    "a port": r"already in use|(address|port)\b.{0,40}\bin use|EADDRINUSE|(could not|couldn't|failed to|cannot) bind",
    "a device or a file": r"(resource|device|file) (is )?busy|EBUSY|FileExistsError|already running",
    "a GPU": r"busy or unavailable|Devices?_?Unavailable|out of memory|OutOfMemory",
    "a lock": (
        r"BlockingIOError|resource temporarily unavailable|(is|already) locked|Lock(Error|Exception|Timeout|Failed)"
        r"|AlreadyLocked|\block(file)?\b.{0,200}\b(held|acquired|exists)"
        r"|\b(acquire|obtain|get|set|unable to)\b.{0,40}\block"
    ),
}
_ANY_SIGN = re.compile("|".join(_SIGNS.values()), re.IGNORECASE)


def says_something_is_held(text: str) -> bool:
    """Return whether a failure's reason or log says that something else holds what the process needs."""
    return _ANY_SIGN.search(text) is not None


def may_be_anothers_doing(cell: Cell, log: str, has_gpu: bool) -> bool:
    """Return whether a test that has this cell, and whose process left this log, deserves a try alone.

    A GPU that is full or busy shows in many ways, down to a wrong answer after a call that nobody checked.
    """
    if cell.status == "oom" or (has_gpu and cell.status in ("error", "crashed", "incorrect")):
        return True
    return cell.status != "ok" and says_something_is_held(f"{cell.reason}\n{log}")
