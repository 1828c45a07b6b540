"""Builds a job, or reuses its build, and turns the worker's result into a verified record."""

import errno
import os
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from buildmatrix import __version__
from buildmatrix.atomic import write_atomically
from buildmatrix.binary.facts import Binary
from buildmatrix.binary.files import is_binary, read_binary
from buildmatrix.errors import BuildmatrixError, InputError
from buildmatrix.execute.backends.backend import Backend
from buildmatrix.execute.building.diagnosis import diagnose_build, diagnose_load, first_error
from buildmatrix.execute.building.verification import mismatches
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.credentials import redact
from buildmatrix.execute.identity import key_of, machine_identity
from buildmatrix.execute.job import Job
from buildmatrix.execute.progress import step
from buildmatrix.execute.toolchains.errors import ToolchainError
from buildmatrix.results.records import Build, Command, Machine
from buildmatrix.units import format_seconds
from buildmatrix.worker.build_result import Attempt, BuildResult, CompilerCall, MissingTool, Products
from buildmatrix.worker.spec import Home

_RECORD = "record.json"
_TAKEN_UP = "taken-up"


@dataclass(frozen=True)
class Built:
    """A build's record, its log, and its home in the cache."""

    record: Build
    log: str
    home: Path | None  # None if the build was not kept


class Builder:
    """Builds jobs on one backend, through the cache. `compiled` counts the builds that really ran."""

    def __init__(self, cache: Cache, backend: Backend) -> None:
        self._cache = cache
        self._backend = backend
        self._unavailable: dict[str, str] = {}
        self.compiled = 0

    def obtain(self, job: Job, title: str, repeat: bool = False) -> Built:
        """Return the job's build: from the cache if it is there, or else newly made.

        A repeat is always cold, and is thrown away once it has been timed.
        """
        with self._cache.locks.building():
            try:
                key = key_of(self._backend.name, __version__, job.identity, self._prepare(job), repeat)
                home = self._cache.folder("builds") / key
                with self._cache.locks.exclusive(key, f"another run to build {title}"):
                    if (home / _RECORD).exists() and self._backend.holds(home):
                        record = Build.model_validate_json((home / _RECORD).read_bytes())
                        return Built(record.model_copy(update={"reused": True}), _read_log(home), home)
                    return self._build(job, home, title, keep=not repeat)
            except ToolchainError as error:
                return Built(
                    Build(variant="", status="failed", reason=str(error), tool_missing=True), f"{error}\n", None
                )

    def take_up(self, job: Job, title: str) -> Path:
        """Set another machine's build up to run here, and return its home."""
        with self._cache.locks.building():
            key = key_of(self._backend.name, __version__, job.identity, self._prepare(job))
            home = self._cache.folder("builds") / key
            with self._cache.locks.exclusive(key, f"another run to set up {title}"):
                if not ((home / _TAKEN_UP).exists() and self._backend.holds(home)):
                    self._discard(home)
                    with step(f"Setting up {title}"):
                        self._backend.build(job, home)
                    (home / _TAKEN_UP).touch()
        return home

    def _prepare(self, job: Job) -> str:
        """Install the job's tools, and return their identity. A failed install is not tried again for each variant."""
        tools = job.tools_key
        if tools in self._unavailable:
            raise ToolchainError(self._unavailable[tools])
        try:
            return self._backend.prepare(job)
        except ToolchainError as error:
            self._unavailable[tools] = str(error)
            raise

    def _build(self, job: Job, home: Path, title: str, keep: bool) -> Built:
        self._discard(home)
        with step(f"Building {title}"):
            self._backend.build(job, home)
        self.compiled += 1
        log = _read_log(home)
        result = read_result(Home(home).result)
        has_failed = isinstance(result.outcome, Attempt) and result.outcome.ending.exit_code != 0
        if has_failed and os.strerror(errno.ENOSPC) in log:
            self._discard(home)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._cache.root))
        record = _interpret(job, result, log, home / "out/artifacts")
        # Other failures may pass with the machine's state, so the next run tries them again.
        if keep and record.status in ("ok", "mismatch"):
            record.image = self._backend.image_of(home)
            write_atomically(home / _RECORD, record.model_dump_json())
            return Built(record, log, home)
        self._discard(home)
        return Built(record, log, None)

    def _discard(self, home: Path) -> None:
        self._backend.discard(home)
        shutil.rmtree(home, ignore_errors=True)


def _read_log(home: Path) -> str:
    return redact((home / "out/build.log").read_text(errors="replace"))


def read_result(path: Path) -> BuildResult:
    """Return the result that a build's worker wrote, checked against its type."""
    try:
        return TypeAdapter(BuildResult).validate_json(path.read_bytes(), strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        field = ".".join(map(str, fault["loc"])) or "the whole file"
        raise BuildmatrixError(
            f"{path}: the build's result cannot be read ({field}: {fault['msg']}). "
            "Run the same command again; if it happens again, report it as a bug in buildmatrix."
        ) from None


def _interpret(job: Job, result: BuildResult, log: str, artifacts: Path) -> Build:
    build = Build(variant="", status="failed", machine=Machine(**asdict(result.machine), identity=machine_identity()))
    if isinstance(result.outcome, MissingTool):
        return build.model_copy(update={"reason": result.outcome.reason, "tool_missing": True})
    attempt = result.outcome
    build.commands = [_redacted(call) for call in attempt.commands]
    build.wall = attempt.ending.wall
    build.cpu = attempt.ending.cpu
    build.jobs = attempt.jobs
    build.tools = dict(attempt.tools)
    # The largest compiler, not the whole build: importing torch's build helper alone takes 600 MB.
    build.peak_memory = max((command.peak_memory for command in build.commands), default=attempt.ending.peak_memory)
    if attempt.ending.timed_out:
        build.status = "timeout"
        build.reason = f"The build passed its limit of {format_seconds(job.spec.timeout or 0)}; raise project.timeout."
    elif attempt.products is None:
        build.status, build.reason = diagnose_build(build, log)
        build.first_error = first_error(log)
    else:
        _verify(job, build, attempt.products, artifacts)
    return build


def _redacted(call: CompilerCall) -> Command:
    return Command.model_validate(asdict(call) | {"arguments": [redact(word) for word in call.arguments]})


def _verify(job: Job, build: Build, products: Products, folder: Path) -> None:
    load_error = products.loading.error
    if products.loading.torch:
        build.tools["torch"] = products.loading.torch
    if not products.artifacts:
        wanted = f"file that matches {', '.join(job.spec.artifacts)}" if job.spec.artifacts else "library or program"
        build.reason = f"The build wrote no {wanted}; name what it does write in project.artifacts."
        if job.variant.targets and not any(command.role == "nvcc" for command in build.commands):
            build.status = "mismatch"
            build.reason += (
                ' It built no device code either: if it needs to see a GPU, try FORCE_CUDA = "1" in project.env.'
            )
        return
    try:
        build.artifacts = [_read_artifact(folder / name, name) for name in products.artifacts]
    except InputError as error:
        build.reason = str(error).replace(f"{folder}/", "")
        return
    if found := list(mismatches(job, build, products.object_compilers)):
        build.status = "mismatch"
        build.reason = " ".join(found)
    elif load_error and "libcuda.so.1: cannot open" not in load_error:
        build.status = "unloadable"
        build.reason = diagnose_load(job.spec, load_error)
    else:
        build.status = "ok"
        if load_error:
            build.notes.append("Loading was not checked: it needs the NVIDIA driver.")


def _read_artifact(path: Path, name: str) -> Binary:
    size = path.stat().st_size
    return read_binary(path, name=name) if is_binary(path) else Binary(name, size, {"other files": size})
