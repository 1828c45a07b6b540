"""Turns what a build's worker wrote into a verified record."""

import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from buildmatrix.binary.facts import Binary
from buildmatrix.binary.files import read_artifact
from buildmatrix.errors import BuildmatrixError, InputError
from buildmatrix.execute.backends.docker.dockerfile import HOME
from buildmatrix.execute.building.advice import Adviser
from buildmatrix.execute.building.diagnosis import diagnose_build, diagnose_load, first_error
from buildmatrix.execute.building.target_checks import (
    DeviceCode,
    no_device_code,
    stopped_for_its_targets,
    target_mismatches,
)
from buildmatrix.execute.building.verification import mismatches, stopped_for_its_compiler
from buildmatrix.execute.identity import machine_identity
from buildmatrix.execute.job import Job
from buildmatrix.results.records import Build, Command, Machine, Outside
from buildmatrix.units import format_seconds
from buildmatrix.worker.build_result import (
    IMPORT_CUT_SHORT,
    Attempt,
    BuildResult,
    Footprint,
    MissingTool,
    Products,
)
from buildmatrix.worker.building.process_tree import most_at_once
from buildmatrix.worker.spec import Home


def read_log(home: Path) -> str:
    """Return a build's log."""
    return (home / "out/build.log").read_text(errors="replace")


def footprint_of(home: Path) -> Footprint | None:
    """Return what a build read and wrote in its source, if that was noted."""
    try:
        # Through `json`, which can read a file name that is not UTF-8.
        return TypeAdapter(Footprint).validate_python(json.loads(Home(home).footprint.read_bytes()))
    except (OSError, ValueError):
        return None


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


def interpret(job: Job, result: BuildResult, log: str, artifacts: Path) -> Build:
    """Return the record of a build, whose files are in the folder `artifacts`."""
    build = Build(variant="", status="failed", machine=Machine(**asdict(result.machine), identity=machine_identity()))
    if isinstance(result.outcome, MissingTool):
        return build.model_copy(update={"reason": result.outcome.reason, "tool_missing": True})
    attempt, log = result.outcome, _with_the_projects_paths(log, artifacts.parents[1])
    build.commands = [Command.model_validate(asdict(call)) for call in attempt.commands]
    _add_times(build, attempt)
    build.jobs = attempt.jobs
    build.ran_a_stub = attempt.ran_a_stub
    build.tools = dict(attempt.tools)
    # The largest compiler, not the whole build: importing torch's build helper alone takes 600 MB.
    peaks = [attempt.ending.compiler_memory, *(command.peak_memory for command in build.commands)]
    build.peak_memory = max(peaks) or attempt.ending.peak_memory
    if attempt.cmake:
        build.build_type, build.packages_by_target = attempt.cmake.build_type, attempt.cmake.packages_by_target
    adviser = Adviser(job, build)
    if last := next((command for command in build.commands if command.stopped_the_build), None):
        build.status = "mismatch"
        is_nvcc = last.role == "nvcc"
        cause = (
            stopped_for_its_targets(job, build, last, adviser)
            if is_nvcc
            else stopped_for_its_compiler(job, build, last)
        )
        build.reason = f"{cause} The build was stopped at {last.sources[0]}."
    elif attempt.ending.timed_out:
        build.status = "timeout"
        build.reason = f"The build passed its limit of {format_seconds(job.spec.timeout or 0)}; raise project.timeout."
    elif attempt.products is None:
        build.status, build.reason = diagnose_build(build, log, adviser)
        build.first_error = first_error(log)
    elif job.spec.is_dry_run:
        build.status = "ok"
    else:
        code = DeviceCode(artifacts, attempt.products.stubbed_targets, attempt.ran_device_compiler)
        _verify(job, build, attempt.products, code, adviser)
        if build.status == "failed" and not build.artifacts and any(call.exit_code for call in build.commands):
            _, cause = diagnose_build(build, log, adviser)
            build.reason = f"The build wrote no artifact, and went on after an error. {cause}"
            build.first_error = first_error(log)
        if IMPORT_CUT_SHORT in log:
            build.notes.append(IMPORT_CUT_SHORT)
    return build


def _with_the_projects_paths(text: str, home: Path) -> str:
    """Return a build's output with each path into its copy of the source made relative, as the project has it."""
    for folder in (home, HOME):
        text = text.replace(f"{folder}/src/", "")
    return text


def _add_times(build: Build, attempt: Attempt) -> None:
    """Fill in what a cold build takes, which leaves out what the wrappers themselves took."""
    calls = [*attempt.commands, *attempt.trials]
    accounted_for = sum(call.wrapper_cpu + (0 if call.reused else call.seconds) for call in calls)
    cpu = max(0, attempt.ending.cpu - accounted_for) + sum(call.seconds for call in attempt.trials)
    build.outside = Outside(
        cpu=cpu,
        idle=attempt.ending.idle,
        memory=attempt.ending.other_memory,
        compiler_memory=attempt.ending.compiler_memory,
        unwrapped=attempt.ending.unwrapped,
    )
    build.cpu = cpu + sum(call.seconds for call in attempt.commands)
    build.seconds = build.cpu + attempt.ending.idle
    build.spent, build.drivers = attempt.ending.wall, attempt.drivers
    build.most_at_once = most_at_once((call.started, call.ended) for call in attempt.commands)


def _verify(job: Job, build: Build, products: Products, code: DeviceCode, adviser: Adviser) -> None:
    load_error = products.loading.error
    if products.loading.torch:
        build.tools["torch"] = products.loading.torch
    try:
        build.artifacts = [read_artifact(code.folder / name, name) for name in products.artifacts]
    except InputError as error:
        build.reason = str(error).replace(f"{code.folder}/", "")
        return
    others = _readable(code.folder, products.others)
    if job.wants_device_code and not code.targets_in(build.artifacts):
        build.artifacts += [file for file in others if code.targets_in([file])]
    build.unmeasured_programs = [file for file in others if file.is_program and file not in build.artifacts]
    if not build.artifacts:
        wanted = f"file that matches {', '.join(job.spec.artifacts)}" if job.spec.artifacts else "library or program"
        build.reason = f"The build wrote no {wanted}; name what it does write in project.artifacts."
        if job.variant.targets and not any(command.role == "nvcc" for command in build.commands):
            build.status = "mismatch"
            build.reason = f"The build wrote no {wanted}. {no_device_code(job, adviser)}"
        return
    if found := [*target_mismatches(job, build, code, adviser), *mismatches(job, build, products.object_compilers)]:
        build.status = "mismatch"
        build.reason = " ".join(found)
    elif load_error and products.loading.has_failed:
        build.status = "unloadable"
        build.reason = diagnose_load(job.spec, load_error, products.artifacts, adviser)
    else:
        build.status = "ok"
        build.missing_libraries = {name: products.loading.missing.get(name, []) for name in products.artifacts}
        build.found_only_here = products.loading.found_only_here
        for name, libraries in products.loading.missing.items():
            build.notes.append(f"{name} does not find {', '.join(libraries)} by itself, as it would with an rpath.")
        if load_error:
            build.notes.append("Loading was not checked: it needs the NVIDIA driver.")


def _readable(folder: Path, names: list[str]) -> list[Binary]:
    """Return the files that can be read. Nobody asked for them, so one that cannot does not fail the build."""
    files = []
    for name in names:
        with suppress(InputError):
            files.append(read_artifact(folder / name, name))
    return files
