"""Tells from one variant's mismatch that another of the same source would have it too, so that it need not be built."""

from dataclasses import replace

from buildmatrix.execute.building.advice import Adviser
from buildmatrix.execute.job import Job
from buildmatrix.results.records import Build
from buildmatrix.worker.compiler_command import targets_of
from buildmatrix.worker.spec import BuildSpec

_DEFAULT_TARGETS = {"sm_52", "sm_75"}  # nvcc's, before CUDA 13 and since


def foreseen(job: Job, earlier_job: Job, earlier: Build, earlier_label: str) -> Build | None:
    """Return the record of a job that is certain to meet an earlier job's fault, or None if it may not."""
    if earlier.status != "mismatch" or earlier.build_id is None or job.source.digest != earlier_job.source.digest:
        return None
    if _all_but_targets(job.spec) != _all_but_targets(earlier_job.spec) or job.environment != earlier_job.environment:
        return None
    last = next((command for command in earlier.commands if command.stopped_the_build), None)
    if last is None:
        is_certain = _builds_no_device_code(job, earlier_job, earlier)
    elif last.role == "nvcc":
        is_certain = _passes_a_stray_target(job, earlier_job, earlier, targets_of(last.arguments))
    else:
        is_certain = _host_tools(job) == _host_tools(earlier_job)
    if not is_certain:
        return None
    reason = f"Not built, since it would meet the same fault as {earlier_label}: {earlier.reason}"
    return Build(variant="", status="mismatch", reason=reason, remedies=earlier.remedies)


def _all_but_targets(spec: BuildSpec) -> BuildSpec:
    """Return what a project could choose its targets by, other than the list. A {archs} in the recipe shows here."""
    no_targets = replace(spec, gencode=[], stand_in_targets=[], torch_archs="", cmake_archs="", gpus={})
    return replace(no_targets, compiler="", compiler_version="", stdlib="", cxx_flags=[], link_flags=[])


def _host_tools(job: Job) -> tuple[str, str, list[str]]:
    return job.spec.compiler, job.spec.stdlib, job.spec.cxx_flags


def _passes_a_stray_target(job: Job, earlier_job: Job, earlier: Build, passed: set[str]) -> bool:
    """Return whether the project would again pass a target that is not asked for. `passed` were its last."""
    before, asked = ({str(target) for target in each.variant.targets} for each in (earlier_job, job))
    if before == asked:
        return True
    numbers = {str(target.number) for each in (earlier_job, job) for target in each.variant.targets}
    own = passed or _DEFAULT_TARGETS
    strays = [name for name in own if name.startswith(("sm_", "compute_")) and _number(name) not in numbers]
    if not (asked and strays) or (not passed and len(strays) < len(own)):
        return False
    # A project that reads the list may fall back on a target of its own for one list, and not for another.
    adds_to_any_list = before <= passed and before <= asked
    return adds_to_any_list or not Adviser(job, earlier).reads_the_list


def _number(target: str) -> str:
    return target.partition("_")[2].rstrip("af")


def _builds_no_device_code(job: Job, earlier_job: Job, earlier: Build) -> bool:
    if earlier.binary.targets or any(command.role == "nvcc" for command in earlier.commands):
        return False
    is_same_list = job.variant.targets == earlier_job.variant.targets
    wants_it = job.wants_device_code and earlier_job.wants_device_code
    return wants_it and (is_same_list or not Adviser(job, earlier).reads_the_list)
