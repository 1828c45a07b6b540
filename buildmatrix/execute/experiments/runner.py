"""The stages of every run, gate and bisection step: build, study the build times, benchmark."""

import os
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from buildmatrix.errors import InputError, UnavailableError
from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.building.builder import Built
from buildmatrix.execute.building.foresight import foreseen
from buildmatrix.execute.experiments.cost_study import CostStudies
from buildmatrix.execute.experiments.experiment import Experiment
from buildmatrix.execute.experiments.left_out import kernels_left_out
from buildmatrix.execute.experiments.sameness import SourceChange, is_unread
from buildmatrix.execute.experiments.weighing import weigh_for_advice
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.progress import say
from buildmatrix.execute.timing.required_gpu import require_gpu
from buildmatrix.execute.timing.scheduler import Scheduler
from buildmatrix.execute.timing.watched_run import WatchedRun, kept_watched_run, watched_run
from buildmatrix.execute.toolchains.pip import INDEX_VARIABLES
from buildmatrix.execute.toolchains.torch_releases import TorchReleases
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.hazards.lost_kernels import lost_kernels
from buildmatrix.judge.timings.identical import keys_without_timing
from buildmatrix.results.folder import Run, RunFolder
from buildmatrix.results.records import Build, Manifest
from buildmatrix.units import format_bytes, format_seconds

_LONG_BUILDS_SECONDS = 300


def resume_or_start(folder: RunFolder, manifest: Manifest) -> Run:
    """Return the run that a folder holds, or a new one. A folder with another experiment's results is refused."""
    run = folder.read() if folder.exists else Run(manifest)
    has_results = any(build.is_final for build in run.builds.values())
    if has_results and run.manifest.fingerprint != manifest.fingerprint:
        raise InputError(
            f"{folder.path}: holds a run whose source, recipe, suite or backend has changed since. "
            "Give another --out, or delete it. Builds that are still the same are reused either way."
        )
    if has_results:
        say(f"Resuming {folder.path}.")
    # Budgets and accepted regressions judge the records, and may change without spoiling them.
    run.manifest = manifest.model_copy(update={"started": run.manifest.started})
    folder.write_manifest(run.manifest)
    return run


class Runner:
    """Carries an experiment out. Each stage does only what the run folder lacks, so running it again resumes."""

    def __init__(self, workspace: Workspace, experiment: Experiment, out: Path, run: Run | None = None) -> None:
        """Open the run folder `out`. Pass `run` if the experiment was itself read from that folder."""
        self._workspace = workspace
        self._experiment = experiment
        self._jobs = dict(experiment.jobs)
        self._suite = experiment.suite
        self._folder = RunFolder(out)
        self._entries = {entry.key: entry for entry in experiment.manifest.entries}
        self._homes: dict[str, Path] = {}
        self.run = run or resume_or_start(self._folder, experiment.manifest)

    def complete(self) -> Run:
        """Go through every stage, and return the records."""
        self.build()
        self.study_build_times()
        self.bench()
        return self.run

    def build(self, shard: Collection[str] | None = None) -> None:
        """Build every variant, or those whose keys are in `shard`. A shard is timed elsewhere, so it needs no GPU."""
        if shard is None:
            self.require_gpu()
        # The sides of a pair are built one after the other, under conditions as alike as may be.
        paired = [key for pair in self.run.manifest.pairs for key in pair]
        wanted = self._jobs if shard is None else shard
        keys = [key for key in dict.fromkeys([*paired, *self._jobs]) if key in wanted]
        for key in keys:
            if key in self.run.builds:
                self._share_the_bases_build(key)
            self._forget_what_is_outdated(key)
        for number, key in enumerate(keys, start=1):
            if key not in self.run.builds:
                self._share_the_bases_build(key)
                title = f"{self._title(key)} ({number} of {len(keys)})"
                built = self._foreseen(key) or self._obtain(key, title)
                built.record.runs_as = self._builds_that_run_alike(key, built)
                built.record.kernels_left_out = self._kernels_left_out(key, built)
                self._try_on_each_torch(key, built.record)
                weigh_for_advice(built, self.run.manifest, self._entries[key])
                self._record(key, title, built)
        if shard is None or len(keys) == len(self._jobs):
            self._forget_unread_shared_code(keys)
            self._note_reads_of_the_checkout()

    def require_gpu(self) -> None:
        """Raise if the suite requires a GPU, and the variants cannot use one here."""
        if self._suite and self._suite.settings.require_gpu:
            with self._workspace.cache.locks.building():
                require_gpu(self._workspace.backend, self._jobs.values())

    def study_build_times(self, shard: Collection[str] | None = None) -> None:
        """Time each pair's own compiles side by side, and trace what grew, and what a matrix's baseline spends."""
        manifest = self.run.manifest
        here = {key for key in (self._jobs if shard is None else shard) if self.run.good_build(key)}
        studies = CostStudies(self.run, self._folder, self._workspace.cache, self.connect)
        for base, head in (pair for pair in manifest.pairs if here.issuperset(pair)):
            must_decide = manifest.kind == "gate" and not self._fails_anyway_and_is_long(base, head)
            studies.of_a_pair(base, head, self._title(head), must_decide)
        if manifest.kind == "run" and manifest.baseline and manifest.baseline in here:
            studies.of_the_baseline(manifest.baseline, self._title(manifest.baseline))

    def bench(self, only: set[str] | None = None, profile: bool = True) -> None:
        """Run the suite, or the tests in `only`, on every variant that built. `profile` looks into slowdowns."""
        untimed = keys_without_timing(self.run)
        keys = [key for key in self._jobs if self.run.good_build(key) and key not in untimed]
        if not (self._suite and keys):
            return
        connections: dict[str, Callable[[], Channel]] = {
            key: partial(self._workspace.backend.connect, self._jobs[key], self._home(key)) for key in keys
        }
        scheduler = Scheduler(self._folder, self.run, self._suite, connections, self._workspace.cache)
        may_share = len(keys) > 1 and not self._suite.settings.command
        meeting_place = self._workspace.backend.meeting_place(self._jobs[keys[0]], self._home(keys[0]))
        with meeting_place if may_share else nullcontext() as place:
            scheduler.measure(only, profile, place)

    def connect(self, key: str) -> Channel:
        """Open a channel to the worker beside a variant's build."""
        return self._workspace.backend.connect(self._jobs[key], self._home(key))

    def _obtain(self, key: str, title: str) -> Built:
        """Return a variant's build. It bears its base's version, since the cache may have that under an older tag."""
        job = self._jobs[key]
        tags = [build.git_tag for base in self._bases_of(key) if (build := self.run.good_build(base)) and build.git_tag]
        if has_a_base := bool(tags and job.spec.git_tag):
            job = self._jobs[key] = replace(job, spec=replace(job.spec, git_tag=tags[0]))
        return self._workspace.builder.obtain(
            job, title, not self._experiment.reuses_compiles, needs_its_tag=has_a_base
        )

    def _bases_of(self, key: str) -> list[str]:
        return [base for base, head in self.run.manifest.pairs if head == key and base in self._jobs]

    def _share_the_bases_build(self, key: str) -> None:
        """Give a variant its base's job, if they differ only in documents that neither build nor suite looks at."""
        for base in self._bases_of(key) if self._experiment.reuses_compiles else []:
            change = SourceChange(self._jobs[base], self._jobs[key])
            if change.is_only_in_documents and self.run.good_build(base):
                home = self._homes.get(base) or self._workspace.builder.kept_home(change.base, self._title(base))
                if home and change.is_unread_by_the_build(home) and self._is_unread_by_the_suite(change, base):
                    self._jobs[key] = change.base

    def _builds_that_run_alike(self, key: str, built: Built) -> list[str]:
        """Return the ids of the builds of a variant's bases that the suite cannot tell from its own."""
        may_skip = self._experiment.may_skip_timing and not self.run.manifest.edited_shared_code
        if not (may_skip and self._suite and built.home and built.record.status == "ok"):
            return []
        alike, tools_of = [], self._workspace.builder.tools_identity
        for base in self._bases_of(key):
            old, change = self.run.good_build(base), SourceChange(self._jobs[base], self._jobs[key])
            if not (old and old.build_id and tools_of(change.base) == tools_of(change.head)):
                continue
            if change.builds_the_same_files(self._home(base), built.home) and self._is_unread_by_the_suite(
                change, base
            ):
                alike.append(old.build_id)
        return alike

    def _is_unread_by_the_suite(self, change: SourceChange, base: str) -> bool:
        return not (self._suite and change.files) or change.is_unread_by(self._watched_run(base))

    def _watched_run(self, key: str) -> WatchedRun:
        assert self._suite
        build_id = self.run.builds[key].build_id or key
        return watched_run(self._suite, build_id, partial(self.connect, key), self._workspace.cache)

    def _forget_unread_shared_code(self, keys: list[str]) -> None:
        """Keep in the manifest only the changed, shared files that the suite may read on one of these variants."""
        manifest, checkout = self.run.manifest, self._suite and self._suite.checkout
        bases = [base for base, _head in manifest.pairs if base in keys and self.run.good_build(base)]
        if not (manifest.edited_shared_code and checkout and bases):
            return
        runs = [self._watched_run(base) for base in bases]
        from_the_source = {
            name: os.path.relpath(checkout.top / name, checkout.source) for name in manifest.edited_shared_code
        }
        read = [
            name for name, path in from_the_source.items() if not all(is_unread(run, [path], set()) for run in runs)
        ]
        manifest.edited_shared_code = read
        self._folder.write_manifest(manifest)

    def _note_reads_of_the_checkout(self) -> None:
        """Add to the shared files each changed one that a watched suite has opened in the checkout."""
        manifest, suite = self.run.manifest, self._suite
        for base, head in manifest.pairs:
            build = self.run.good_build(base)
            if not (suite and suite.checkout and build and self._jobs.keys() >= {base, head}):
                continue
            seen = kept_watched_run(suite, build.build_id or base, self._workspace.cache)
            changed = SourceChange(self._jobs[base], self._jobs[head]).files
            if read := set(changed).intersection(seen.opened_in_the_checkout if seen else []):
                names = {os.path.relpath(suite.checkout.source / name, suite.checkout.top) for name in read}
                manifest.edited_shared_code = sorted(names.union(manifest.edited_shared_code))
                self._folder.write_manifest(manifest)

    def _kernels_left_out(self, key: str, built: Built) -> dict[str, str]:
        """Return the kernels that a gate's head has lost, though nothing that they are made from has changed."""
        if self.run.manifest.kind != "gate" or not (built.home and built.record.status == "ok"):
            return {}
        for base in self._bases_of(key):
            old, jobs = self.run.good_build(base), (self._jobs[base], self._jobs[key])
            has_same_headers = old and all(old.tools.get(t) == built.record.tools.get(t) for t in ("cuda", "torch"))
            if old and has_same_headers and (lost := lost_kernels(old.binary, built.record.binary)):
                return kernels_left_out(lost, jobs, (self._home(base), built.home))
        return {}

    def _try_on_each_torch(self, key: str, build: Build) -> None:
        """Note on which of the matrix's versions of torch a build loads, if it has several."""
        versions = list(dict.fromkeys(job.variant.torch for job in self._experiment.jobs.values() if job.variant.torch))
        if len(versions) > 1 and build.status == "ok":
            environment = self._jobs[key].environment
            indexes = {name: url for field, name in INDEX_VARIABLES.items() if (url := getattr(environment, field))}
            try:
                TorchReleases(self._workspace.cache, indexes).try_on(build.artifacts, versions)
            except (InputError, UnavailableError) as error:
                build.notes.append(f"Where it loads is not measured for every torch: {error}")

    def _foreseen(self, key: str) -> Built | None:
        """Return a variant's mismatch without building it, if another's shows that it is certain."""
        for other, build in self.run.builds.items():
            if build.status == "mismatch" and other in self._jobs:
                record = foreseen(self._jobs[key], self._jobs[other], build, self._title(other))
                if record:
                    return Built(record, f"{record.reason}\n", None)
        return None

    def _forget_what_is_outdated(self, key: str) -> None:
        """Remove a variant's records unless they are known to stand."""
        build = self.run.builds.get(key)
        if build is None:
            return
        change = build.is_final and self._workspace.builder.what_outdates(self._jobs[key], self._title(key), build)
        if change is None:
            return
        if change:
            say(f"{self._title(key)}: its results are set aside, since {change}.")
        # The build goes last, so that a run which is stopped here comes to the same conclusion.
        if any(process.variant == key for process in self.run.processes):
            # The other variants took turns with this one, so their times are of no use without it.
            self._folder.remove_timings()
            self.run.processes.clear()
            self.run.profiles.clear()
            self.run.surveys.clear()
        (self._folder.path / self._folder.built_archive(key)).unlink(missing_ok=True)
        self._folder.remove_build(key)
        del self.run.builds[key]

    def _fails_anyway_and_is_long(self, base: str, head: str) -> bool:
        """Return whether a pair takes long to build, in a gate that has failed for certain."""
        seconds = sum(self.run.builds[key].seconds or 0 for key in (base, head))
        return seconds > _LONG_BUILDS_SECONDS and compare(self.run).is_over_a_limit

    def _home(self, key: str) -> Path:
        """Find a build in the cache, as a resumed run must. It has to be the one that the run has recorded."""
        if key in self._homes:
            return self._homes[key]
        builder, job = self._workspace.builder, self._jobs[key]
        if job.prebuilt:
            self._homes[key] = builder.take_up(job, self._title(key))
        else:
            built = builder.obtain(job, self._title(key), cold=False)
            if built.home is None or built.record.build_id != self.run.builds[key].build_id:
                raise UnavailableError(f"The build of {key} changed during the run. Run the same command again.")
            self._homes[key] = built.home
        return self._homes[key]

    def _title(self, key: str) -> str:
        entry = self._entries[key]
        return entry.label if self.run.manifest.kind == "run" else f"{entry.side} {entry.label}"

    def _record(self, key: str, title: str, built: Built) -> None:
        folder = self._folder.variant_folder(key)
        log = self._folder.write_text(f"{folder}/build.log", built.log)
        was_foreseen = built.record.status == "mismatch" and built.record.build_id is None
        if not (built.record.tool_missing or was_foreseen):
            for name, text in self._workspace.backend.provenance(self._jobs[key]).items():
                self._folder.write_text(f"{folder}/{name}", text)
        if built.home:
            self._homes[key] = built.home
        record = built.record.model_copy(update={"variant": key, "log": log})
        self._folder.add_build(record)
        self.run.builds[key] = record
        if record.status != "ok":
            say(f"{title}: {record.status}. {record.reason}")
        else:
            how = "unchanged, reused" if record.reused else f"built in {format_seconds(record.spent or 0)}"
            if not record.reused and (reused := record.compiles["reused"]):
                how += f" with {reused} of {reused + record.compiles['ran']} compiles reused"
            say(f"{title}: {how}, {format_bytes(record.binary.size)}.")
