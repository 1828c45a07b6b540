"""The builds that the cache keeps, each under a seal that says what it depends on and what its home holds."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from buildmatrix.atomic import write_atomically
from buildmatrix.execute import compile_store
from buildmatrix.execute.backends.backend import Backend
from buildmatrix.execute.building.inputs import BYTECODE_FOLDER, Inputs, inputs_of, signature
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.removal import remove_tree
from buildmatrix.results.records import Build
from buildmatrix.worker.building.watching import Watch
from buildmatrix.worker.spec import Home

_RECORD = "record.json"
_SEAL = "seal.json"


class Seal(BaseModel):
    """What must still hold for the outcome of a build to stand."""

    build_id: str | None  # None for a build that was made on another machine
    made_by: str  # the id of the command
    inputs: Inputs
    files: dict[str, str]  # all in the home, each with its signature


@dataclass(frozen=True)
class Unusable:
    """The cache cannot serve a build."""

    reason: str | None  # None if it never had it


class BuildStore:
    """The cache's builds, as one command sees them. The caller holds the lock of each key that it passes."""

    def __init__(self, cache: Cache, backend: Backend, command_id: str) -> None:
        self._cache = cache
        self._backend = backend
        self._command_id = command_id

    def home(self, key: str) -> Path:
        """Return the folder of a build, whether or not it exists."""
        return self._cache.folder("builds") / key

    def check(self, key: str) -> Seal | Unusable:
        """Return the seal of a build that is whole and whose inputs are unchanged, or else what is wrong."""
        home = self.home(key)
        if not home.exists():
            return Unusable(None)
        seal = _read_seal(home / _SEAL)
        if seal is None:
            return Unusable("its copy in the cache is incomplete")
        files = _files_in(home)
        # What a suite adds to a home is kept from later commands, but does not make a bisection build twice.
        names = seal.files if seal.made_by == self._command_id else seal.files | files
        if damaged := next((name for name in names if files.get(name) != seal.files.get(name)), None):
            return Unusable(f"{damaged} has changed in its copy in the cache")
        if not self._backend.holds(home):
            return Unusable("its copy in the cache is incomplete")
        return self._outdated(seal) or seal

    def record(self, key: str) -> Build:
        """Return the record of a build that has passed `check`."""
        return Build.model_validate_json((self.home(key) / _RECORD).read_bytes())

    def what_outdates(self, key: str, build_id: str | None) -> str | None:
        """Return why this very build, kept or failed, may not be what building the key would give; or else None."""
        failure = _read_seal(self._failure(key))
        found = (self._outdated(failure) or failure) if failure and failure.build_id == build_id else self.check(key)
        if isinstance(found, Unusable):
            return found.reason or "the cache has no build of it with these tools, variables and number of jobs"
        return None if found.build_id == build_id else "another run has built it again"

    def keep(self, key: str, record: Build) -> Inputs:
        """Seal a build that has just ended, and return its inputs."""
        inputs = self._take_inputs(key)
        write_atomically(self.home(key) / _RECORD, record.model_dump_json())
        self._seal(self.home(key) / _SEAL, record.build_id, inputs, _files_in(self.home(key)))
        return inputs

    def keep_taken_up(self, key: str) -> None:
        """Seal a build from another machine, which has read nothing here."""
        self._seal(self.home(key) / _SEAL, None, Inputs(), _files_in(self.home(key)))

    def note_failure(self, key: str, record: Build) -> None:
        """Store what a failed build read, so that a resumed run can tell whether to try it again."""
        self._seal(self._failure(key), record.build_id, self._take_inputs(key), {})

    def discard(self, key: str) -> None:
        """Remove a build's home, and what it holds outside."""
        self._backend.discard(self.home(key))
        remove_tree(self.home(key))

    def _failure(self, key: str) -> Path:
        return self._cache.folder("builds/failed") / f"{key}.json"

    def _outdated(self, seal: Seal) -> Unusable | None:
        if seal.inputs.unknown and seal.made_by != self._command_id:
            return Unusable(f"not all that it read is known: {seal.inputs.unknown}")
        if path := seal.inputs.first_change(self._cache.folder("tools")):
            return Unusable(f"{path} has changed")
        return None

    def _take_inputs(self, key: str) -> Inputs:
        if self._backend.is_hermetic:
            return Inputs()
        home = self.home(key)
        watch = Watch(Home(home))
        # The spec is written before the worker starts, and has the time by the file system's own clock.
        started_ns = (home / "spec.json").stat().st_mtime_ns
        # The store of compiles only stands for what it was filled from, and the wrappers have checked that.
        compiles = f"{self._cache.root / compile_store.FOLDER}/"
        reads = watch.read_set()
        reads.history = {path: seen for path, seen in reads.history.items() if not f"{path}/".startswith(compiles)}
        inputs = inputs_of(reads, home, self._cache.folder("tools"), started_ns)
        remove_tree(watch.folder)
        return inputs

    def _seal(self, path: Path, build_id: str | None, inputs: Inputs, files: dict[str, str]) -> None:
        seal = Seal(build_id=build_id, made_by=self._command_id, inputs=inputs, files=files)
        # Through `json`, which can write a file name that is not UTF-8.
        write_atomically(path, json.dumps(seal.model_dump()))


def _read_seal(path: Path) -> Seal | None:
    try:
        return Seal.model_validate(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return None


def _files_in(home: Path) -> dict[str, str]:
    """Return the signature of all in a home, less its seal and Python's bytecode. A link's is where it points."""
    files, prefixes = {}, [""]
    while prefixes:
        prefix = prefixes.pop()
        with suppress(OSError), os.scandir(home / prefix) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    if entry.name == BYTECODE_FOLDER:
                        continue
                    prefixes.append(f"{prefix}{entry.name}/")
                files[prefix + entry.name] = os.readlink(entry.path) if entry.is_symlink() else signature(entry.path)
    files.pop(_SEAL, None)
    return files
