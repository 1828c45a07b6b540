"""Exit codes, and the errors that end a command with one. A message names the cause and the fix."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    OVER_BUDGET = 1
    BAD_INPUT = 2
    VARIANT_FAILED = 3
    UNAVAILABLE = 4
    INCONCLUSIVE = 5
    BUG = 70
    INTERRUPTED = 130


class BuildmatrixError(Exception):
    exit_code = Exit.BUG


class InputError(BuildmatrixError):
    """Bad usage, recipe or input file."""

    exit_code = Exit.BAD_INPUT


class UnavailableError(BuildmatrixError):
    """A required engine, toolchain or GPU is not there."""

    exit_code = Exit.UNAVAILABLE


def suggest(typed: str, known: Iterable[str]) -> str:
    """The closest known word, or else the choices, as a sentence."""
    choices = {word.lower(): word for word in known}
    close = get_close_matches(typed.lower(), choices, n=1)
    if close:
        return f'Perhaps you meant "{choices[close[0]]}".'
    listed = ", ".join(list(choices.values())[:16])
    return f"Choose from: {listed}{', ...' if len(choices) > 16 else ''}." if choices else ""
