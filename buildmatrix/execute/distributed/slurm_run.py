"""A run on Slurm: an array of builds, then one job that times them all. They share only the run folder."""

import json
import os
import signal
from functools import partial
from pathlib import Path

from buildmatrix.atomic import write_atomically
from buildmatrix.errors import BuildmatrixError, InputError, UnavailableError
from buildmatrix.execute.backends.channel import CutOffError
from buildmatrix.execute.distributed import sharding
from buildmatrix.execute.distributed.handover import variables_with_credentials
from buildmatrix.execute.distributed.slurm import FOLDER, Cluster
from buildmatrix.execute.experiments.experiment import Experiment
from buildmatrix.execute.experiments.runner import Runner, resume_or_start
from buildmatrix.execute.experiments.workspace import Workspace, open_workspace_for
from buildmatrix.execute.progress import say
from buildmatrix.execute.toolchains.errors import ToolchainError
from buildmatrix.execute.toolchains.pip import INDEX_VARIABLES
from buildmatrix.matrix.recipe import Slurm
from buildmatrix.results.folder import Run, RunFolder
from buildmatrix.results.records import Build

_MOST_TASKS = 1000  # Slurm's default MaxArraySize is 1001
_BENCH = 0  # the builds' tasks are numbered as their shards are


def run_on_slurm(workspace: Workspace, experiment: Experiment, settings: Slurm) -> Run:
    """Carry an experiment out on a cluster, and return its records. Any error cancels the jobs."""
    out, count = workspace.out.resolve(), min(len(sharding.units_of(experiment)), _MOST_TASKS)
    experiment, folder, cluster = sharding.in_shards(experiment, count), RunFolder(out), Cluster(out, settings)
    resume_or_start(folder, experiment.manifest)
    sharding.handover_of(workspace).write(experiment.jobs, experiment.suite)
    # Jobs inherit these, so no credential is written down.
    environment = next(iter(experiment.jobs.values())).environment
    for key, variable in (INDEX_VARIABLES | {"ca_bundle": "BUILDMATRIX_CA_BUNDLE"}).items():
        if value := getattr(environment, key):
            os.environ[variable] = value
    for job in experiment.jobs.values():
        os.environ.update(variables_with_credentials(job))
    _install_for_the_nodes(workspace, experiment)
    try:
        cluster.await_earlier_jobs()
        for receipt in (out / FOLDER).glob("ended-*.json"):
            receipt.unlink()
        # A resumed run submits finished shards too: only a node can tell whether their builds still stand.
        lost = cluster.complete(_task, list(range(1, count + 1)), partial(_has_ended, out), on_gpu=False)
        run = folder.read()
        for shard, reason in lost.items():
            _record_loss(workspace, run, shard, reason)
        if experiment.suite and any(map(run.good_build, experiment.jobs)):
            lost = cluster.complete(_task, [_BENCH], partial(_has_ended, out), on_gpu=True)
            if _BENCH in lost:
                raise UnavailableError(f"The timing did not finish. {lost[_BENCH]} The same command resumes.")
    except BaseException:
        cluster.cancel()
        raise
    return folder.read()


def _install_for_the_nodes(workspace: Workspace, experiment: Experiment) -> None:
    """Put the managed tools into the cache from here, since compute nodes often have no network."""
    if workspace.backend.name != "local":
        return
    for job in {job.tools_key: job for job in experiment.jobs.values() if job.spec.managed}.values():
        try:
            with workspace.cache.locks.building():
                workspace.backend.prepare(job)
        except ToolchainError as error:
            say(f"The tools of {job.variant.id} cannot be installed from here, so its node needs a network: {error}")


def _record_loss(workspace: Workspace, run: Run, shard: int, reason: str) -> None:
    handover = sharding.handover_of(workspace)
    advice = "Raise slurm.time or slurm.memory if it ran out; the same command tries again."
    for key in sharding.keys_of(run.manifest, shard):
        is_unpacked = run.manifest.has_suite and run.good_build(key) and not handover.has_built(key)
        if run.builds.get(key) is None or is_unpacked:
            record = Build(variant=key, status="failed", reason=f"{reason} {advice}", job_lost=True)
            # These words are Slurm's own, from the job's log.
            if "TIME LIMIT" in reason:
                record.status = "timeout"
            elif "oom" in reason:
                record.status = "oom"
            RunFolder(workspace.out).add_build(record)
            run.builds[key] = record


def _receipt(out: Path, number: int) -> Path:
    return out / FOLDER / f"ended-{number}.json"


def _has_ended(out: Path, number: int) -> bool:
    """Tell whether a task ran to its end, and was not killed. An error that it met is raised here."""
    # Listing a folder makes NFS look again.
    if _receipt(out, number).name not in os.listdir(out / FOLDER):
        return False
    if error := json.loads(_receipt(out, number).read_text()):
        kind = InputError if error["exit"] == InputError.exit_code else UnavailableError
        raise kind(f"On a Slurm node: {error['message']}")
    return True


def _task(out: Path, number: int) -> None:
    """Do one task's work on a node, and leave a receipt that says how it ended."""
    # submitit ignores the one and requeues on the other. Here a job cleans up, and is retried from outside.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    backend = RunFolder(out).read_manifest().backend
    outcome = None
    try:
        if number == _BENCH:
            sharding.bench_folder(out, backend, is_claimed=True)
        else:
            _build(out, backend, number)
    except CutOffError:
        raise  # with no receipt, the job is tried again
    except BuildmatrixError as error:
        outcome = {"exit": error.exit_code, "message": str(error)}
    write_atomically(_receipt(out, number), json.dumps(outcome))


def _build(out: Path, backend: str, shard: int) -> None:
    with open_workspace_for(backend, out, is_claimed=True) as workspace:
        run = RunFolder(out).read()
        keys = sharding.keys_of(run.manifest, shard)
        experiment = Experiment(run.manifest, sharding.handover_of(workspace).jobs_to_build(keys), None)
        sharding.build_and_pack(workspace, Runner(workspace, experiment, out, run), keys)
