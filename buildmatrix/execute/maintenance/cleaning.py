"""Finds and removes what buildmatrix keeps between runs. Run folders are the user's, and stay."""

import os
from pathlib import Path
from typing import NamedTuple

from buildmatrix.errors import UnavailableError
from buildmatrix.execute import compile_store
from buildmatrix.execute.backends.docker.backend import CACHE_LABEL, remove_interrupted_builds
from buildmatrix.execute.backends.docker.engine import Engine, engine_errors, find_engine
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.removal import remove_tree
from buildmatrix.execute.scratch import clear_abandoned

_FOLDERS = {
    "builds": "builds",
    compile_store.FOLDER: "stored compiles",
    "tools": "toolchains and torch",
    "downloads": "downloaded packages",
    "torch-exports": "the names that torch exports",
    "locks": "package locks",
    "scratch": "files of interrupted runs",
}


class Holding(NamedTuple):
    """Something that takes room, and that `clean` can free."""

    what: str
    where: str
    bytes: int


def clean(remove: bool) -> list[Holding]:
    """Return what the cache and its images take. With `remove`, free it too, unless a run is using it."""
    cache = Cache()
    if not cache.root.is_dir():
        return []
    with cache.locks.exclusive("scratch", "another run to start"), engine_errors():
        counted: set[int] = set()
        holdings = [
            Holding(what, str(cache.root / name), _size(cache.root / name, counted)) for name, what in _FOLDERS.items()
        ]
        notes = sorted(cache.root.glob("images/*"))
        engine = find_engine() if notes else None
        images = {note: note.read_text() for note in notes if engine and engine.image_id(note.read_text())}
        if engine and images:
            holdings.append(
                Holding(f"{len(images)} images", "the Docker engine", _image_bytes(engine, list(images.values())))
            )
        if remove:
            if clear_abandoned(cache):
                raise UnavailableError(
                    f"A run is using {cache.root.parent}, so nothing was removed. Try again after it."
                )
            for name in _FOLDERS:
                remove_tree(cache.root / name)
            if engine:
                _remove_images(engine, cache, notes)
    return [holding for holding in holdings if holding.bytes]


def _size(folder: Path, counted: set[int]) -> int:
    """Add up a folder's files. Toolchains are hard links into the downloads, so each file counts once."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            status = os.lstat(os.path.join(parent, name))
            if status.st_ino not in counted:
                counted.add(status.st_ino)
                total += status.st_size
    return total


def _image_bytes(engine: Engine, tags: list[str]) -> int:
    """Add up our layers, each once, without the base image's."""
    layers: dict[str, int] = {}
    for tag in tags:
        history = engine.api.history(tag)
        ours = max((index for index, layer in enumerate(history) if CACHE_LABEL in layer["CreatedBy"]), default=-1)
        layers |= {layer["Id"]: layer["Size"] for layer in history[: ours + 1]}
    return int(sum(layers.values()))


def _remove_images(engine: Engine, cache: Cache, notes: list[Path]) -> None:
    engine.remove_orphans()
    remove_interrupted_builds(engine, cache)
    for note in notes:
        if engine.remove_image(note.read_text()) or not engine.image_id(note.read_text()):
            note.unlink()
    engine.api.prune_images(filters={"dangling": True, "label": f"{CACHE_LABEL}={key_of(cache.root)}"})
