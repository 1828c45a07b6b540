"""What one command works with: the cache, a scratch folder, a backend and the out folder."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from buildmatrix.errors import InputError, UnavailableError
from buildmatrix.execute.backend import Backend
from buildmatrix.execute.builder import Builder
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.job import artifact_patterns, resolved_environment
from buildmatrix.execute.local import LocalBackend
from buildmatrix.execute.progress import say
from buildmatrix.execute.source import OUT_MARKER, Snapshot, take_snapshot
from buildmatrix.matrix.recipe import DEFAULT_IMAGE
from buildmatrix.matrix.recipe_file import RecipeFile
from buildmatrix.results.folder import RunFolder


@dataclass(frozen=True)
class Workspace:
    cache: Cache
    scratch: Path
    backend: Backend
    builder: Builder
    out: Path

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def snapshot(self, file: RecipeFile) -> Snapshot:
        patterns = artifact_patterns(file.recipe.project)
        return take_snapshot(file.source, self.new_folder() / "src", file.path, file.suite, patterns)


@contextmanager
def open_workspace(file: RecipeFile, backend: str, out: Path | None) -> Iterator[Workspace]:
    cache = Cache()
    with cache.scratch() as scratch:
        chosen = _choose_backend(backend, file, cache, scratch)
        with _claim(out or _new_out_folder()) as path:
            yield Workspace(cache, scratch, chosen, Builder(cache, chosen), path)


def _choose_backend(name: str, file: RecipeFile, cache: Cache, scratch: Path) -> Backend:
    environment = resolved_environment(file)
    if name == "local":
        say("Backend: local.")
        return LocalBackend(cache)
    names_an_image = file.recipe.environment.image != DEFAULT_IMAGE or environment.template
    if name == "auto" and environment.tools == "system" and not names_an_image:
        say("Backend: local, since the recipe asks for this machine's own tools.")
        return LocalBackend(cache)

    from buildmatrix.execute.docker_backend import DockerBackend
    from buildmatrix.execute.docker_engine import find_engine

    if engine := find_engine():
        say("Backend: docker.")
        return DockerBackend(cache, engine, scratch)
    if name == "docker":
        raise UnavailableError("No Docker engine answers. Start one, check DOCKER_HOST, or use --backend local.")
    say("Backend: local, since no Docker engine answers.")
    return LocalBackend(cache)


def _new_out_folder() -> Path:
    path = Path("buildmatrix-runs", time.strftime("%Y%m%d-%H%M%S"))
    return path.with_name(f"{path.name}-{os.getpid()}") if path.exists() else path


@contextmanager
def _claim(out: Path) -> Iterator[Path]:
    if out.exists() and (not out.is_dir() or (not _is_ours(out) and any(out.iterdir()))):
        raise InputError(f"{out}: exists, and is not a run folder. Give --out a new or empty folder.")
    out.mkdir(parents=True, exist_ok=True)
    (out / OUT_MARKER).touch()
    (out / ".gitignore").write_text("*\n")
    try:
        lock = FileLock(out / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"{out}: another run is writing to it. Wait for that one, or give another --out.") from None
    with lock:
        say(f"Run folder: {out}")
        yield out


def _is_ours(out: Path) -> bool:
    # Artifact stores drop hidden files, so the manifest counts too.
    return (out / OUT_MARKER).exists() or RunFolder(out).exists
