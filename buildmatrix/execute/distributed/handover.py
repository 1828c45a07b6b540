"""The part of a run folder that lets another machine build or time its variants, with no checkout or recipe."""

import base64
import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from buildmatrix.atomic import replacing
from buildmatrix.decoding import read_text
from buildmatrix.errors import InputError
from buildmatrix.execute import archives
from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.identity import file_digest, key_of
from buildmatrix.execute.job import Job, Prebuilt, with_overrides
from buildmatrix.execute.progress import say
from buildmatrix.execute.requirements import is_direct
from buildmatrix.execute.source import Snapshot
from buildmatrix.execute.timing.suites.suite import Layout, Suite
from buildmatrix.execute.toolchains.conda import CondaPackages
from buildmatrix.execute.toolchains.errors import ToolchainError
from buildmatrix.execute.toolchains.job_locks import locks_of
from buildmatrix.execute.toolchains.pip import INDEX_VARIABLES, PipPackages
from buildmatrix.matrix.recipe import Bench, Environment, FlagSet
from buildmatrix.matrix.variant import Variant
from buildmatrix.results.folder import HANDOVER, RunFolder, read_record
from buildmatrix.results.records import Build, Record, StoredLock
from buildmatrix.worker.secrets import masked, tokens_in
from buildmatrix.worker.spec import BuildSpec


class StoredSuite(Record):
    """A suite, as handover/suite.json holds it."""

    settings: Bench
    files: dict[str, str]  # in base64
    layout: Layout = Layout()


class StoredJob(Record):
    """A job, as a file under handover/jobs/ holds it."""

    variant: Variant
    spec: BuildSpec
    environment: Environment  # without credentials, and without paths
    template: str | None
    source_digest: str
    locks: dict[str, str]  # image stage, or "pip", to a file under locks/
    wheels: list[str]  # of requirements named by path or URL, under wheels/


class Handover:
    """Writes and reads the handover/ folder of a run."""

    def __init__(self, folder: RunFolder, cache: Cache, scratch: Path) -> None:
        self._folder, self._root, self._cache, self._scratch = folder, folder.path / HANDOVER, cache, scratch
        self._sources: dict[str, Snapshot] = {}
        self._locks: dict[str, list[dict[str, Any]]] = {}

    def write(self, jobs: dict[str, Job], suite: Suite | None) -> None:
        """Store jobs, with their sources and locks, and the suite."""
        if suite:
            files = {name: base64.b64encode(content).decode() for name, content in suite.files.items()}
            settings = suite.settings.model_copy(update={"suite": suite.name})
            stored = StoredSuite(settings=settings, files=files, layout=suite.layout)
            self._folder.write_text(f"{HANDOVER}/suite.json", stored.model_dump_json())
        locked: dict[str, tuple[dict[str, str], list[str]]] = {}
        for key, job in jobs.items():
            if not (archive := self._root / f"sources/{job.source.digest}.tar.gz").exists():
                archives.pack(job.source.as_folder(), archive)
            if job.tools_key not in locked:
                locked[job.tools_key] = self._write_locks(job)
            self._folder.write_text(self._folder.job_file(key), _stored(job, *locked[job.tools_key]).model_dump_json())

    def _write_locks(self, job: Job) -> tuple[dict[str, str], list[str]]:
        if not (locks := locks_of(job, self._cache)):
            return {}, []
        wheels = Path(tempfile.mkdtemp(dir=self._scratch))
        try:
            PipPackages(self._cache, CondaPackages(self._cache), job).fetch_direct(wheels)
        except ToolchainError:
            return {}, []  # the build meets the same error, and records it
        names = {name: f"{key_of(packages)}.json" for name, packages in locks.items()}
        for name, packages in locks.items():
            self._folder.write_text(f"{HANDOVER}/locks/{names[name]}", StoredLock(packages=packages).model_dump_json())
        stored = {f"{file_digest(wheel)[:16]}/{wheel.name}": wheel for wheel in sorted(wheels.iterdir())}
        for name, wheel in stored.items():
            with replacing(self._root / "wheels" / name) as partial:
                shutil.copyfile(wheel, partial)
        return names, list(stored)

    def has_built(self, key: str) -> bool:
        """Tell whether what a variant's build wrote is stored."""
        return (self._folder.path / self._folder.built_archive(key)).exists()

    def write_built(self, key: str, channel: Channel) -> None:
        """Store what a variant's build wrote, fetching it from the worker. This closes the channel."""
        archive = self._folder.path / self._folder.built_archive(key)
        with closing(channel), replacing(archive) as partial, partial.open("wb") as file:
            file.writelines(channel.packed_build())

    def suite(self) -> Suite:
        """Read the stored suite."""
        stored = read_record(self._require(self._root / "suite.json"), StoredSuite)
        files = {name: base64.b64decode(content) for name, content in stored.files.items()}
        return Suite(stored.settings.suite or ".", files, stored.settings, stored.layout)

    def jobs_to_build(self, keys: Iterable[str]) -> dict[str, Job]:
        """Read stored jobs, to build them here."""
        return {key: self._job(key) for key in keys}

    def jobs_to_time(self, builds: Iterable[Build]) -> dict[str, Job]:
        """Read the jobs of finished builds, each with what its build wrote, so that nothing is compiled here."""
        jobs = {}
        for build in builds:
            archive = self._require(self._folder.path / self._folder.built_archive(build.variant))
            prebuilt = Prebuilt(archive, file_digest(archive), [artifact.name for artifact in build.artifacts])
            jobs[build.variant] = replace(self._job(build.variant), prebuilt=prebuilt)
        return jobs

    def _job(self, key: str) -> Job:
        stored = read_record(self._require(self._folder.path / self._folder.job_file(key)), StoredJob)
        wheels = [str(self._require(self._root / "wheels" / name).resolve()) for name in stored.wheels]
        changes: dict[str, Any] = {"pip": [*stored.environment.pip, *wheels]}
        if stored.template is not None:
            changes["template"] = str(self._scratch / f"{key_of(stored.template)}.template")
            Path(changes["template"]).write_text(stored.template, encoding="utf-8")
        if (digest := stored.source_digest) not in self._sources:
            tree = Path(tempfile.mkdtemp(dir=self._scratch))
            archives.unpack(self._require(self._root / f"sources/{digest}.tar.gz"), tree)
            self._sources[digest] = Snapshot.of_copy(tree, digest)
        for name in set(stored.locks.values()) - set(self._locks):
            self._locks[name] = read_record(self._require(self._root / "locks" / name), StoredLock).packages
        locks = {stage: self._locks[name] for stage, name in stored.locks.items()}
        environment = with_overrides(stored.environment.model_copy(update=changes))
        for name in sorted(set(stored.spec.pass_env) - set(os.environ)):
            say(f"{name} is not set here, and a run folder does not carry its value. Set it if {key} needs it.")
        if stored.variant.image:
            environment = environment.model_copy(update={"image": stored.variant.image})
        return Job(stored.variant, stored.spec, environment, self._sources[digest], locks)

    @staticmethod
    def _require(path: Path) -> Path:
        if not path.is_file():
            raise InputError(f"{path}: is missing. Only a whole folder from `build` or `merge` can be timed elsewhere.")
        return path


def variables_with_credentials(job: Job) -> dict[str, str]:
    """Return the variables of the recipe that are stored masked. Another machine takes them from its environment."""
    return {name: value for name, value in job.spec.env.items() if masked(value) != value}


def _stored(job: Job, locks: dict[str, str], wheels: list[str]) -> StoredJob:
    given = job.environment
    secret = {
        key: None for key in INDEX_VARIABLES if (url := getattr(given, key)) and masked(url, tokens_in([url])) != url
    }
    # With no lock there is no wheel either, and a path that leads nowhere makes the build fail as it should.
    direct = [] if locks else [f"./{PurePosixPath(masked(item)).name}" for item in given.pip if is_direct(item)]
    portable = {"pip": [*(item for item in given.pip if not is_direct(item)), *direct]}
    hidden = {name: masked(value) for name, value in variables_with_credentials(job).items()}
    return StoredJob(
        variant=replace(job.variant, flags=FlagSet()),  # the spec has them
        spec=replace(job.spec, env=job.spec.env | hidden, pass_env=[*job.spec.pass_env, *hidden]),
        environment=given.model_copy(update={**secret, **portable, "ca_bundle": None, "template": None}),
        template=read_text(Path(given.template)) if given.template else None,
        source_digest=job.source.digest,
        locks=locks,
        wheels=wheels,
    )
