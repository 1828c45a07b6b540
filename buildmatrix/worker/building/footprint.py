"""Notes what a build read and wrote in its source, so that the host can tell which changes cannot matter to it."""

import json
import os
from dataclasses import asdict, replace
from pathlib import Path

from ..spec import Home
from .compile_store.passing_names import passing_names
from .compile_store.states import States
from .watching import ReadSet

_METADATA_FOLDERS = (".dist-info", ".egg-info")
# They hold a copy of the README, or the digest of one.
_DESCRIPTIONS = ("METADATA", "PKG-INFO", "RECORD", "SOURCES.txt")


def note_footprint(home: Home, seen: ReadSet, written: list[str]) -> None:
    """Write the footprint of a build that was seen to do this, and wrote these files."""
    source = f"{home.source}/"
    footprint = seen.footprint(lambda path: [os.path.relpath(path, source)] if f"{path}/".startswith(source) else [])
    home.footprint.write_text(json.dumps(asdict(replace(footprint, written=_digests(home, written)))))


def _digests(home: Home, written: list[str]) -> dict[str, str]:
    """Return a digest of each file, which is the same in any home. A wheel counts by what is in it."""
    paths = [home.source / name for name in written]
    if home.unpacked_wheels.is_dir():
        paths = [path for path in paths if path.suffix != ".whl"] + list(home.unpacked_wheels.rglob("*"))
    states = States(passing_names(str(home.root), []), str(home.tools / "digests"))
    return {str(path.relative_to(home.root)): states.of(str(path)) for path in paths if _may_be_run(path)}


def _may_be_run(path: Path) -> bool:
    is_description = path.name in _DESCRIPTIONS and path.parent.suffix in _METADATA_FOLDERS
    return path.is_file() and not is_description and path.suffix != ".pyc"
