"""Exit codes, and the errors that end a command with one. A message names the cause and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum

_MOST_CHOICES = 16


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
