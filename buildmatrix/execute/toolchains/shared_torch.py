"""Lets environments with different packages have one copy of torch and its libraries, which take over 5 GB."""

import os
import shutil
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_HEAVY = ("torch", "triton", "nvidia")  # how their names start


def names_among(resolved: list[dict[str, Any]]) -> set[str]:
    """Return the names of torch and the heavy packages that it brings, from the metadata in pip's report."""
    by_name = {canonicalize_name(metadata["name"]): metadata for metadata in resolved}
    reached = set()
    waiting = [canonicalize_name("torch")]
    while waiting:
        name = waiting.pop()
        if name in by_name and name not in reached:
            reached.add(name)
            waiting += [canonicalize_name(Requirement(text).name) for text in by_name[name].get("requires_dist", [])]
    return {by_name[name]["name"] for name in reached if name.startswith(_HEAVY)}


def link_into(environment: Path, prefix: Path, installed_by: Path) -> None:
    """Give a virtual environment the packages of a prefix, as hard links. Their scripts get its own Python."""
    shutil.copytree(prefix / "lib", environment / "lib", copy_function=os.link, dirs_exist_ok=True)
    for script in prefix.glob("bin/*"):
        own = script.read_bytes().replace(os.fsencode(installed_by), os.fsencode(environment / "bin/python"))
        (environment / "bin" / script.name).write_bytes(own)
        shutil.copymode(script, environment / "bin" / script.name)
