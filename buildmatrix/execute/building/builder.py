"""Builds a job, or reuses its build, and turns the worker's result into a verified record."""

import errno
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from buildmatrix import __version__
from buildmatrix.atomic import write_atomically
from buildmatrix.binary.facts import Binary
from buildmatrix.binary.files import is_binary, read_binary
from buildmatrix.errors import InputError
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

_RECORD = "record.json"
_TAKEN_UP = "taken-up"


@dataclass(frozen=True)
class Built:
    record: Build
    log: str
    entry: Path | None


class Builder:
    def __init__(self, cache: Cache, backend: Backend) -> None:
        self._cache, self._backend = cache, backend
        self._unavailable: dict[str, str] = {}
        self.compiled = 0

    def obtain(self, job: Job, title: str, repeat: bool = False) -> Built:
        """A repeat is always cold, and is thrown away once it has been timed."""
        with self._cache.locks.building():
            try:
                key = key_of(self._backend.name, __version__, job.identity, self._prepare(job), repeat)
                entry = self._cache.folder("builds") / key
                with self._cache.locks.exclusive(key, f"another run to build {title}"):
                    if (entry / _RECORD).exists() and self._backend.holds(entry):
                        record = Build.model_validate_json((entry / _RECORD).read_bytes())
                        return Built(record.model_copy(update={"reused": True}), _read_log(entry), entry)
                    return self._build(job, entry, title, keep=not repeat)
            except ToolchainError as error:
                return Built(
                    Build(variant="", status="failed", reason=str(error), tool_missing=True), f"{error}\n", None
                )

    def take_up(self, job: Job, title: str) -> Path:
        """Sets another machine's build up to run here."""
        with self._cache.locks.building():
            key = key_of(self._backend.name, __version__, job.identity, self._prepare(job))
            entry = self._cache.folder("builds") / key
            with self._cache.locks.exclusive(key, f"another run to set up {title}"):
                if not ((entry / _TAKEN_UP).exists() and self._backend.holds(entry)):
                    self._discard(entry)
                    with step(f"Setting up {title}"):
                        self._backend.build(job, entry)
                    (entry / _TAKEN_UP).touch()
        return entry

    def _prepare(self, job: Job) -> str:
        """An install that failed is not tried again for each variant that needs it."""
        tools = job.tools_key
        if tools in self._unavailable:
            raise ToolchainError(self._unavailable[tools])
        try:
            return self._backend.prepare(job)
        except ToolchainError as error:
            self._unavailable[tools] = str(error)
            raise

    def _build(self, job: Job, entry: Path, title: str, keep: bool) -> Built:
        self._discard(entry)
        with step(f"Building {title}"):
            self._backend.build(job, entry)
        self.compiled += 1
        log = _read_log(entry)
        result = json.loads((entry / "out/result.json").read_text())
        if result.get("exit_code") and os.strerror(errno.ENOSPC) in log:
            self._discard(entry)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._cache.root))
        record = _interpret(job, result, log, entry / "out/artifacts")
        # Other failures may pass with the machine's state, so the next run tries them again.
        if keep and record.status in ("ok", "mismatch"):
            record.image = self._backend.image_of(entry)
            write_atomically(entry / _RECORD, record.model_dump_json())
            return Built(record, log, entry)
        self._discard(entry)
        return Built(record, log, None)

    def _discard(self, entry: Path) -> None:
        self._backend.discard(entry)
        shutil.rmtree(entry, ignore_errors=True)


def _read_log(entry: Path) -> str:
    return redact((entry / "out/build.log").read_text(errors="replace"))


def _interpret(job: Job, result: dict[str, Any], log: str, artifacts: Path) -> Build:
    build = Build(variant="", status="failed", machine=Machine(**result["machine"], identity=machine_identity()))
    if "missing_tool" in result:
        return build.model_copy(update={"reason": result["missing_tool"], "tool_missing": True})
    build.commands = [Command.model_validate_json(redact(json.dumps(command))) for command in result["commands"]]
    build.wall, build.cpu, build.jobs, build.tools = result["wall"], result["cpu"], result["jobs"], result["tools"]
    # The largest compiler, not the whole build: importing torch's build helper alone takes 600 MB.
    build.peak_memory = max((command.peak_memory for command in build.commands), default=result["peak_memory"])
    if result["timed_out"]:
        limit = format_seconds(job.spec.timeout or 0)
        build.status, build.reason = "timeout", f"The build passed its limit of {limit}; raise project.timeout."
    elif result["exit_code"]:
        build.status, build.reason = diagnose_build(build, log)
        build.first_error = first_error(log)
    else:
        _verify(job, build, result, artifacts)
    return build


def _verify(job: Job, build: Build, result: dict[str, Any], folder: Path) -> None:
    load = result["load"]
    build.tools |= {"torch": load["torch"]} if "torch" in load else {}
    if not result["artifacts"]:
        wanted = f"file that matches {', '.join(job.spec.artifacts)}" if job.spec.artifacts else "library or program"
        build.reason = f"The build wrote no {wanted}; name what it does write in project.artifacts."
        if job.variant.targets and not any(command.role == "nvcc" for command in build.commands):
            build.status = "mismatch"
            build.reason += (
                ' It built no device code either: if it needs to see a GPU, try FORCE_CUDA = "1" in project.env.'
            )
        return
    try:
        build.artifacts = [_read_artifact(folder / name, name) for name in result["artifacts"]]
    except InputError as error:
        build.reason = str(error).replace(f"{folder}/", "")
        return
    if found := list(mismatches(job, build, result["object_compilers"])):
        build.status, build.reason = "mismatch", " ".join(found)
    elif "error" in load and "libcuda.so.1: cannot open" not in load["error"]:
        build.status, build.reason = "unloadable", diagnose_load(job.spec, load["error"])
    else:
        build.status = "ok"
        build.notes += ["Loading was not checked: it needs the NVIDIA driver."] if "error" in load else []


def _read_artifact(path: Path, name: str) -> Binary:
    size = path.stat().st_size
    return read_binary(path, name=name) if is_binary(path) else Binary(name, size, {"other files": size})
