"""Exit codes, and the errors that end a command with one. A message names the cause and the fix."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum

_MOST_CHOICES = 16

OUT_OF_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Exit(IntEnum):
    """The exit codes of every command."""

    OK = 0
    OVER_BUDGET = 1
    BAD_INPUT = 2
    VARIANT_FAILED = 3
    UNAVAILABLE = 4
    INCONCLUSIVE = 5
    BUG = 70
    INTERRUPTED = 130


class BuildmatrixError(Exception):
    """An error that ends a command with its message and its exit code, and no traceback."""

    exit_code = Exit.BUG


class InputError(BuildmatrixError):
    """Bad usage, recipe or input file."""

    exit_code = Exit.BAD_INPUT


class UnavailableError(BuildmatrixError):
    """A required engine, toolchain or GPU is not there."""

    exit_code = Exit.UNAVAILABLE


class OutOfSpaceError(UnavailableError):
    """The disk that holds `place` is full. `place` is None where that is not known."""

    def __init__(self, place: object, advice: str = "Free some (see `buildmatrix clean`)") -> None:
        where = f"{place}: " if place else ""
        super().__init__(
            f"{where}the disk is out of space. {advice}; the same command with the same --out then resumes."
        )


def perhaps(typed: str, known: Iterable[str]) -> str | None:
    """Return a sentence that offers the closest known word, or None if none is close."""
    choices = _by_lower_case(known)
    close = get_close_matches(typed.lower(), choices, n=1)
    return f'Perhaps you meant "{choices[close[0]]}".' if close else None


def suggest(typed: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest known word, or else lists the choices. Empty if there are none."""
    choices = list(_by_lower_case(known).values())
    if not choices:
        return ""
    shown = choices[:_MOST_CHOICES]
    if len(choices) > _MOST_CHOICES:
        shown.append("...")
    return perhaps(typed, choices) or f"Choose from: {', '.join(shown)}."


def _by_lower_case(words: Iterable[str]) -> dict[str, str]:
    return {word.lower(): word for word in words}
