"""Carries a request out: whole, on this machine or on Slurm, or one shard of it.

Each function yields the records and their folder while that folder is still claimed, so that the caller can
write the report there before another run takes it.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from buildmatrix.execute.distributed.sharding import build_shard, in_shards
from buildmatrix.execute.distributed.slurm import require_slurm
from buildmatrix.execute.distributed.slurm_run import run_on_slurm
from buildmatrix.execute.experiments.out_folder import claim
from buildmatrix.execute.experiments.request import Request, open_request
from buildmatrix.execute.experiments.runner import Runner
from buildmatrix.results import merging
from buildmatrix.results.folder import Run


@contextmanager
def completed(request: Request, executor: str) -> Iterator[tuple[Run, Path]]:
    """Build and time all that the request asks for, with the executor "local" or "slurm"."""
    if executor == "slurm":
        require_slurm()
        if request.backend == "auto":
            # An engine on the login node says nothing of the other nodes.
            request = replace(request, backend="local")
    with open_request(request) as opened:
        workspace = opened.workspace
        if executor == "slurm":
            yield run_on_slurm(workspace, opened.experiment, opened.plan.file.recipe.slurm), workspace.out
        else:
            yield Runner(workspace, opened.experiment, workspace.out).complete(), workspace.out


@contextmanager
def built_shard(request: Request, number: int, count: int) -> Iterator[tuple[Run, Path]]:
    """Build shard `number` of `count`, counted from 1, and time nothing."""
    with open_request(request) as opened:
        yield build_shard(opened.workspace, in_shards(opened.experiment, count), number), opened.workspace.out


@contextmanager
def merged(folders: Sequence[Path], out: Path | None) -> Iterator[tuple[Run, Path]]:
    """Join the run folders of shards. Those that disagree are refused before `out` is created."""
    merging.check_agreement(folders)
    with claim(out) as path:
        yield merging.merge(folders, path), path
