"""The stages of every run, gate and bisection step: build, repeat what looks costly, benchmark."""

import hashlib
import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from buildmatrix import __version__
from buildmatrix.errors import InputError, UnavailableError
from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.building.builder import Built
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job, make_job
from buildmatrix.execute.progress import say
from buildmatrix.execute.timing.scheduler import NO_GPU, Bencher
from buildmatrix.execute.timing.suite import Suite, suite_of
from buildmatrix.judge.budgets import budgets_of
from buildmatrix.judge.build_cost import needs_repeat
from buildmatrix.matrix.plan import Plan
from buildmatrix.matrix.recipe_file import RecipeFile
from buildmatrix.matrix.variant import Variant
from buildmatrix.results.folder import Run, RunFolder
from buildmatrix.results.records import Entry, Manifest
from buildmatrix.units import format_bytes, format_seconds


@dataclass(frozen=True)
class Experiment:
    manifest: Manifest
    jobs: dict[str, Job]  # by entry key; unsupported variants have none
    suite: Suite | None


def entries_of(variants: list[Variant]) -> list[Entry]:
    varied = [axis for axis in variants[0].axes if len({variant.axes[axis] for variant in variants}) > 1]
    return [
        Entry(
            key=variant.id,
            id=variant.id,
            label="-".join(variant.axes[axis] for axis in varied) or variant.id,
            axes=variant.axes,
            targets=[str(target) for target in variant.targets],
            unsupported=variant.unsupported,
        )
        for variant in variants
    ]


def _portable(requirements: list[str]) -> list[str]:
    """Without the folders, which differ between the machines that build shards."""
    return [item.rpartition("/")[2] for item in requirements]


def digest_of(file: RecipeFile) -> str:
    here_only = {
        "project": {"source"},
        "bench": {"suite"},
        "environment": {"index_url", "extra_index_url", "ca_bundle"},
    }
    return key_of(file.recipe.model_dump(exclude=here_only))


def make_experiment(workspace: Workspace, jobs: dict[str, Job], suite: Suite | None, **manifest: Any) -> Experiment:
    files = {name: hashlib.sha256(content).hexdigest() for name, content in suite.files.items()} if suite else None
    tools = {
        key: (job.identity, _portable(job.environment.pip), job.environment.python, job.environment.cuda_libraries)
        for key, job in jobs.items()
    }
    fingerprint = key_of(manifest["kind"], workspace.backend.name, tools, files, suite and suite.settings.clear_l2)
    started = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())
    facts: dict[str, Any] = {"tool_version": __version__, "started": started, "backend": workspace.backend.name}
    return Experiment(Manifest(fingerprint=fingerprint, has_suite=bool(suite), **facts, **manifest), jobs, suite)


def matrix_experiment(workspace: Workspace, plan: Plan, command: str) -> Experiment:
    baseline, file = plan.require_buildable(), plan.file
    source = workspace.snapshot(file)
    return make_experiment(
        workspace,
        {variant.id: make_job(file, variant, source) for variant in plan.buildable},
        suite_of(file),
        kind="run",
        project=file.name,
        recipe_digest=digest_of(file),
        command=command,
        entries=entries_of(sorted(plan.variants, key=lambda variant: variant is not baseline)),
        pairs=[(baseline.id, variant.id) for variant in plan.buildable if variant is not baseline],
        baseline=baseline.id,
        budgets=budgets_of(file.recipe.gate),
        gpus=file.recipe.gate.gpus,
        notes=plan.notes,
    )


class Runner:
    def __init__(self, workspace: Workspace, experiment: Experiment, out: Path, run: Run | None = None) -> None:
        """With `run`, the folder's own experiment goes on, and nothing needs checking."""
        self._workspace, self._jobs, self._suite = workspace, experiment.jobs, experiment.suite
        self._folder = RunFolder(out)
        self._entries = {entry.key: entry for entry in experiment.manifest.entries}
        self._homes: dict[str, Path] = {}
        self.run = run or self._resume_or_start(experiment.manifest)

    def _resume_or_start(self, manifest: Manifest) -> Run:
        run = self._folder.read() if self._folder.exists else Run(manifest)
        has_results = any(build.is_final for builds in run.builds.values() for build in builds)
        if has_results and run.manifest.fingerprint != manifest.fingerprint:
            raise InputError(
                f"{self._folder.path}: holds a run whose source, recipe, suite or backend has changed since. "
                "Give another --out, or delete it. Builds that are still the same are reused either way."
            )
        if has_results:
            say(f"Resuming {self._folder.path}.")
        # Budgets and accepted regressions judge the records, and may change without spoiling them.
        run.manifest = manifest.model_copy(update={"started": run.manifest.started})
        self._folder.write_manifest(run.manifest)
        return run

    def complete(self) -> Run:
        self.build()
        if self.run.manifest.kind == "gate":
            self.confirm_build_costs()
        self.bench()
        return self.run

    def build(self, shard: Collection[str] | None = None) -> None:
        """A shard is timed elsewhere, so it needs no GPU."""
        needs_gpu = shard is None and self._suite and self._suite.settings.require_gpu
        if needs_gpu and not self._workspace.backend.may_have_gpu():
            raise UnavailableError(NO_GPU)
        order = dict.fromkeys([*(key for pair in self.run.manifest.pairs for key in pair), *self._jobs])
        keys = [key for key in order if key in (self._jobs if shard is None else shard)]
        for number, key in enumerate(keys, start=1):
            known = self.run.build_of(key)
            if known is None or not known.is_final:
                title = f"{self._title(key)} ({number} of {len(keys)})"
                self.run.builds[key] = []
                self._record(key, title, self._workspace.builder.obtain(self._jobs[key], title))

    def confirm_build_costs(self, shard: Collection[str] | None = None) -> None:
        for pair in (pair for pair in self.run.manifest.pairs if shard is None or pair[1] in shard):
            base, head = (self.run.builds.get(key, []) for key in pair)
            while needs_repeat(base, head, self.run.manifest.budgets, self._entries[pair[1]].id):
                # The sides swap order each time, so that a drifting machine favours neither.
                sides = pair if min(len(base), len(head)) % 2 else pair[::-1]
                key = min(sides, key=lambda side: len(self.run.builds[side]))
                title = f"{self._title(key)} again, since its build looks over budget"
                self._record(key, title, self._workspace.builder.obtain(self._jobs[key], title, repeat=True))

    def bench(self, only: set[str] | None = None, profile: bool = True) -> None:
        keys = [key for key in self._jobs if self.run.good_build(key)]
        if self._suite and keys:
            connect = self._workspace.backend.connect
            connections = {key: partial(connect, self._jobs[key], self._home(key)) for key in keys}
            Bencher(self._folder, self.run, self._suite, dict(connections), self._workspace.cache).measure(
                only, profile
            )

    def connect(self, key: str) -> Channel:
        return self._workspace.backend.connect(self._jobs[key], self._home(key))

    def _home(self, key: str) -> Path:
        """A resumed run finds its builds in the cache, or makes them again if the cache was cleaned."""
        if key not in self._homes and self._jobs[key].prebuilt:
            self._homes[key] = self._workspace.builder.take_up(self._jobs[key], self._title(key))
        if key not in self._homes:
            built = self._workspace.builder.obtain(self._jobs[key], self._title(key))
            if built.entry is None:
                raise UnavailableError(f"{key} built before, but does not now: {built.record.reason}")
            self._homes[key] = built.entry
        return self._homes[key]

    def _title(self, key: str) -> str:
        entry = self._entries[key]
        return entry.label if self.run.manifest.kind == "run" else f"{entry.side} {entry.label}"

    def _record(self, key: str, title: str, built: Built) -> None:
        repeat, folder = len(self.run.builds[key]), self._folder.variant_folder(key)
        log = self._folder.write_text(f"{folder}/build{f'-{repeat}' if repeat else ''}.log", built.log)
        if not repeat and not built.record.tool_missing:
            for name, text in self._workspace.backend.provenance(self._jobs[key]).items():
                self._folder.write_text(f"{folder}/{name}", text)
        if built.entry:
            self._homes[key] = built.entry
        record = built.record.model_copy(update={"variant": key, "repeat": repeat, "log": log})
        self._folder.add_build(record)
        self.run.builds[key].append(record)
        if record.status != "ok":
            say(f"{title}: {record.status}. {record.reason}")
        else:
            how = "unchanged, reused" if record.reused else f"built in {format_seconds(record.wall or 0)}"
            say(f"{title}: {how}, {format_bytes(record.binary.size)}.")
