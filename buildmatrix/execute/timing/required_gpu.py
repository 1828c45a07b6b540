"""Stops a run whose recipe requires a GPU that cannot be used, as early as that can be known."""

from collections.abc import Collection
from contextlib import suppress

from buildmatrix.errors import UnavailableError
from buildmatrix.execute.backends.backend import Backend
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.toolchains.errors import ToolchainError
from buildmatrix.matrix.gpus import capability_of, chosen_target
from buildmatrix.worker.protocol import CudaAnswer

_REQUIRED = "The recipe requires a GPU (bench.require_gpu)"


def unusable_gpu(problem: str | None) -> UnavailableError:
    """Return the error for a GPU that has this problem, or for a machine with none."""
    if problem:
        return UnavailableError(
            f"{_REQUIRED}, and the one here cannot be used: {problem.rstrip('.')}. "
            "Mend that, or run it on another machine."
        )
    return UnavailableError(f"{_REQUIRED}, and there is none here. Run it on a machine with one.")


def require_gpu(backend: Backend, jobs: Collection[Job]) -> None:
    """Ask CUDA in each environment of these jobs, and raise unless it starts in all and one's targets can run."""
    answers: dict[str, CudaAnswer] = {}
    can_run = []
    for job in jobs:
        environment = key_of(job.tools_key, job.spec.env)
        with suppress(ToolchainError):  # that variant's build will say so
            answer = answers[environment] = answers.get(environment) or backend.ask_cuda(job)
            if not (gpu := answer.usable):
                raise unusable_gpu(answer.problem)
            is_known = job.variant.targets and gpu.capability.replace(".", "").isdigit()
            can_run.append(not is_known or chosen_target(job.variant.targets, capability_of(gpu.capability)))
    if can_run and not any(can_run):
        gpu = next(iter(answers.values())).gpus[0]
        raise UnavailableError(
            f"{_REQUIRED}, and no variant has code for the {gpu.name} here. Add {gpu.capability} to matrix.archs."
        )
