"""Gives a package that was built in place the metadata that installing it would have."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import IO

from .systems import setuptools_command
from .watching import in_sight

_LIMIT_SECONDS = 120
_READS_METADATA = re.compile(rb"importlib[._]metadata|from importlib import .*metadata|pkg_resources")


def write_metadata(source: Path, env: dict[str, str], log: IO[str]) -> None:
    """Run `egg_info` if the project may ask for its own version or entry points. It is no part of the build's time.

    A failure is only logged: a project that does need the metadata then fails to load.
    """
    modules = (path for path in source.rglob("*.py") if path.name != "setup.py" and path.is_file())
    if any(_READS_METADATA.search(path.read_bytes()) for path in modules):
        log.write("Writing the package's metadata.\n")
        command = in_sight([*setuptools_command(source), "egg_info"])
        with suppress(subprocess.TimeoutExpired):
            subprocess.run(
                command, cwd=source, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, timeout=_LIMIT_SECONDS
            )
