"""Spells out the command that repeats a run, for its report."""

import shlex
from collections.abc import Sequence


def command_line(*words: str, **options: Sequence[str] | str | bool) -> str:
    """Return a shell command. A true option is a bare flag, and one with several values is repeated for each."""
    parts = ["buildmatrix", *words]
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            parts.append(flag)
        elif isinstance(value, str):
            parts += [flag, value]
        elif value is not False:
            for item in value:
                parts += [flag, item]
    return shlex.join(parts)
