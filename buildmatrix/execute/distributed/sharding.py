"""A run in two halves that may be on different machines: building a shard, and timing a merged folder."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from buildmatrix.execute.distributed.handover import Handover
from buildmatrix.execute.experiments.experiment import Experiment
from buildmatrix.execute.experiments.runner import Runner
from buildmatrix.execute.experiments.workspace import Workspace, open_workspace_for
from buildmatrix.matrix.shards import BuiltTogether, split
from buildmatrix.results.folder import Run, RunFolder
from buildmatrix.results.records import Manifest


def units_of(experiment: Experiment) -> list[BuiltTogether]:
    """Group an experiment's jobs into those that must be built on one machine."""
    together: dict[str, tuple[str, ...]] = {key: (key,) for key in experiment.jobs}
    # A gate judges build time, so the two sides of each pair are built on one machine.
    is_gate = experiment.manifest.kind == "gate"
    for base, head in experiment.manifest.pairs:
        if is_gate and base in together and head in together:
            keys = tuple(dict.fromkeys(together[base] + together[head]))
            together |= dict.fromkeys(keys, keys)
    return [BuiltTogether(keys, experiment.jobs[keys[-1]].variant) for keys in dict.fromkeys(together.values())]


def in_shards(experiment: Experiment, count: int) -> Experiment:
    """Return the experiment with each entry assigned to one of `count` shards."""
    shards = split(units_of(experiment), count)
    numbers = {key: number for number, units in enumerate(shards, start=1) for unit in units for key in unit.keys}
    entries = [entry.model_copy(update={"shard": numbers.get(entry.key)}) for entry in experiment.manifest.entries]
    return replace(experiment, manifest=experiment.manifest.model_copy(update={"entries": entries, "shards": count}))


def keys_of(manifest: Manifest, shard: int) -> list[str]:
    """Return the keys of the variants that a shard builds."""
    return [entry.key for entry in manifest.entries if entry.shard == shard]


def handover_of(workspace: Workspace) -> Handover:
    """Return the handover of a workspace's run folder."""
    return Handover(RunFolder(workspace.out), workspace.cache, workspace.scratch)


def build_shard(workspace: Workspace, experiment: Experiment, shard: int) -> Run:
    """Build one shard, and return the run with that shard's variants alone."""
    runner, keys = Runner(workspace, experiment, workspace.out), keys_of(experiment.manifest, shard)
    if experiment.suite:
        handover_of(workspace).write({key: experiment.jobs[key] for key in keys}, experiment.suite)
    build_and_pack(workspace, runner, keys)
    manifest = runner.run.manifest
    own = {
        "entries": [entry for entry in manifest.entries if entry.key in keys or (shard == 1 and entry.unsupported)],
        "pairs": [(base, head) for base, head in manifest.pairs if base in keys and head in keys],
    }
    # The title says that this is a part: a shard can be within its budgets while the whole is not.
    title = manifest.project if manifest.shards == 1 else f"shard {shard}/{manifest.shards} of {manifest.project}"
    return replace(runner.run, manifest=manifest.model_copy(update={**own, "project": title}))


def build_and_pack(workspace: Workspace, runner: Runner, keys: Collection[str]) -> None:
    """Build some variants, and store what each wrote for the machine that will time it."""
    runner.build(keys)
    handover = handover_of(workspace)
    for key in keys:
        if runner.run.manifest.has_suite and runner.run.good_build(key) and not handover.has_built(key):
            handover.write_built(key, runner.connect(key))
    runner.study_build_times(keys)


def bench_folder(folder: Path, backend: str, is_claimed: bool = False) -> Run:
    """Time the builds that a run folder holds, and return the run."""
    manifest = RunFolder(folder).read_manifest()
    if not manifest.has_suite:
        return RunFolder(folder).read()
    wanted = "local" if (backend, manifest.backend) == ("auto", "local") else backend
    with open_workspace_for(wanted, folder, is_claimed) as workspace:
        run, handover = RunFolder(folder).read(), handover_of(workspace)
        builds = [build for entry in manifest.entries if (build := run.good_build(entry.key))]
        if not builds:
            return run
        runner = Runner(workspace, Experiment(manifest, handover.jobs_to_time(builds), handover.suite()), folder, run)
        runner.require_gpu()
        runner.bench()
    return run
