"""What one command works with: the cache, a scratch folder, a backend and the out folder."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from buildmatrix.errors import InputError, UnavailableError
from buildmatrix.execute.backends.backend import Backend
from buildmatrix.execute.backends.local import LocalBackend
from buildmatrix.execute.building.builder import Builder
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.experiments.out_folder import claim
from buildmatrix.execute.job import resolved_environment, snapshot_of
from buildmatrix.execute.progress import said_if_slow, say
from buildmatrix.execute.scratch import scratch_folder
from buildmatrix.execute.source import Snapshot
from buildmatrix.matrix.recipe import DEFAULT_IMAGE
from buildmatrix.matrix.recipe_file import RecipeFile


@dataclass(frozen=True)
class Workspace:
    """The places that one command works in."""

    cache: Cache
    scratch: Path
    backend: Backend
    builder: Builder
    out: Path

    def new_folder(self) -> Path:
        """Return an empty folder that lasts until the command ends."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def snapshot(self, file: RecipeFile, like: Snapshot | None = None) -> Snapshot:
        """Copy a recipe's source and local requirements, so that edits during the run cannot reach the builds."""
        with said_if_slow("Copying the source"):
            return snapshot_of(file, self.new_folder(), like)


@contextmanager
def open_workspace(file: RecipeFile, backend: str, out: Path | None) -> Iterator[Workspace]:
    """Open a workspace for a recipe, which has a say in what the backend "auto" means."""
    with open_workspace_for(backend_name_for(file, backend), out) as workspace:
        yield workspace


def backend_name_for(file: RecipeFile, asked: str) -> str:
    """Return the backend that a recipe needs, or else the one that was asked for."""
    if file.recipe.matrix.images:
        if asked == "local":
            raise InputError(f"{file.path}: matrix.images needs Docker. Leave out --backend local, or that axis.")
        return "docker"
    environment = resolved_environment(file)
    names_an_image = file.recipe.environment.image != DEFAULT_IMAGE or environment.template
    if asked == "auto" and environment.tools == "system" and not names_an_image:
        say("The recipe asks for this machine's own tools.")
        return "local"
    return asked


@contextmanager
def open_workspace_for(backend: str, out: Path | None, is_claimed: bool = False) -> Iterator[Workspace]:
    """Open a workspace on a backend. `is_claimed` is for a Slurm job, whose submitter holds the run folder."""
    cache = Cache()
    with scratch_folder(cache) as scratch:
        chosen = choose_backend(backend, cache, scratch)
        with nullcontext(out) if out and is_claimed else claim(out) as path:
            yield Workspace(cache, scratch, chosen, Builder(cache, chosen), path)


def choose_backend(name: str, cache: Cache, scratch: Path) -> Backend:
    """Return the backend of this name, and say which it is. "auto" is Docker if an engine answers."""
    if name == "local":
        say("Backend: local.")
        return LocalBackend(cache)

    from buildmatrix.execute.backends.docker.backend import DockerBackend
    from buildmatrix.execute.backends.docker.engine import find_engine

    if engine := find_engine():
        say("Backend: docker.")
        return DockerBackend(cache, engine, scratch)
    if name == "docker":
        message = "No Docker engine answers. Start one, check DOCKER_HOST, or use --backend local."
        if os.environ.get("DOCKER_HOST", "").startswith("ssh"):
            message += " An ssh:// host needs paramiko: pip install paramiko."
        raise UnavailableError(message)
    say("Backend: local, since no Docker engine answers.")
    return LocalBackend(cache)
