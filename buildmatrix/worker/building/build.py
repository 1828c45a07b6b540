"""Runs one timed build and writes out/result.json. A failed build is a result, not an error."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import IO

from .. import machine
from ..build_result import Attempt, BuildResult, Ending, Loading, MissingTool, Products
from ..processes import OWNER_VARIABLE, describe_exit, kill_owned
from ..secrets import masked, masked_in
from ..spec import BuildSpec, Home
from . import git_version, moving
from .cmake_inquiry import answers_of_cmake
from .environment import build_environment, job_count, torch_folder
from .footprint import note_footprint
from .metadata import write_metadata
from .process_tree import Surroundings, observing
from .products import artifacts
from .products.load_check import LoadCheck
from .progress import reporting_progress
from .recorded_commands import recorded_commands
from .systems import OPTIONAL_PROGRAMS, build_commands, drivers_among
from .watching import PathEvent, Watch, in_sight
from .wrappers import stubs
from .wrappers.server import serving
from .wrappers.settings import SETTINGS_FILE
from .wrappers.shim import COMMANDS_FILE
from .wrappers.toolchain import CLIENT, WRAPPED_PROGRAMS, MissingToolError, find_toolchain, lay_out
from .wrappers.variant_flags import shim_settings

_CLOCK_TICK_SECONDS = 0.02
_BYTES_PER_KIB = 1024


def build(home: Home, compiler_prefix: Path | None, cuda_prefix: Path | None) -> None:
    """Build the variant in this home and write its result, or set up one that was built elsewhere."""
    home.out.mkdir()
    if home.prebuilt.exists():
        moving.take_up(home, home.spec(), compiler_prefix, cuda_prefix)
        return
    outcome: Attempt | MissingTool
    with (home.out / "build.log").open("w", buffering=1) as log:
        try:
            outcome = _attempt(home, home.spec(), compiler_prefix, cuda_prefix, log)
        except MissingToolError as error:
            log.write(f"{error}\n")
            outcome = MissingTool(str(error))
        finally:
            kill_owned(str(home.root))
    secrets, log_file = home.spec().secrets, home.out / "build.log"
    result = BuildResult(machine.describe(), outcome)
    home.result.write_text(json.dumps(masked_in(asdict(result), secrets)))
    log_file.write_text(masked(log_file.read_text(errors="replace"), secrets))
    (home.tools / COMMANDS_FILE).unlink(missing_ok=True)


def _attempt(
    home: Home, spec: BuildSpec, compiler_prefix: Path | None, cuda_prefix: Path | None, log: IO[str]
) -> Attempt:
    toolchain = find_toolchain(spec, compiler_prefix, cuda_prefix)
    if spec.torch and not torch_folder():
        raise MissingToolError(f'{sys.executable} has no torch. Install it, or set tools = "managed".')
    lay_out(home, spec, toolchain, compiler_prefix)
    (home.out / "artifacts.json").write_text("[]")
    owner = {OWNER_VARIABLE: str(home.root)}
    env = build_environment(home, spec) | owner
    commands = build_commands(home, spec, env["PATH"])
    if not shutil.which(commands[0][0], path=env["PATH"]):
        raise MissingToolError(f'There is no {commands[0][0]} on PATH. Install it, or set tools = "managed".')
    if spec.stubbed:
        stubs.prepare(home.tools)
    watching = Watch(home).start(env, [*WRAPPED_PROGRAMS, *OPTIONAL_PROGRAMS])
    env |= watching
    # The store goes by what the watcher sees.
    store = json.loads(home.store_request.read_text()) if watching and home.store_request.exists() else None
    (home.tools / SETTINGS_FILE).write_text(json.dumps(shim_settings(home, spec, store)))
    with serving(home, env, home.tools / "bin/cc"), git_version.repository(home, spec.git_tag, env["PATH"], log):
        # Ties with the copied files are impossible to tell apart, so wait out the file system's clock tick.
        (home.out / "artifacts.json").touch()
        copied_at = (home.out / "artifacts.json").stat().st_ctime_ns
        time.sleep(_CLOCK_TICK_SECONDS)

        load_check = None if spec.stubbed else LoadCheck(home, spec, owner, log)
        with reporting_progress(home):
            ending = _run_timed(commands, home, env, spec.timeout, log)
        calls, trials = recorded_commands(home, spec)
        has_succeeded = ending.exit_code == 0 and not any(call.stopped_the_build for call in calls)
        if has_succeeded and spec.system == "setuptools" and spec.writes_metadata:
            write_metadata(home.source, env, log)
    products = _collect_products(home, spec, copied_at, load_check, env["PATH"]) if has_succeeded else None
    seen = Watch(home).read_set()
    if products:
        note_footprint(home, seen, moving.note_written(home, copied_at, products.artifacts))
    if products and products.loading.error:
        log.write(f"Loading failed: {products.loading.error}\n")
    return Attempt(
        ending,
        toolchain.versions,
        job_count(spec),
        calls,
        products,
        ran_device_compiler=any(path.endswith("/cicc") for path in seen.paths()),
        ran_a_stub=(home.tools / stubs.RAN_MARKER).exists(),
        trials=trials,
        cmake=answers_of_cmake(home) if spec.system == "cmake" else None,
        drivers=drivers_among(
            [*seen.paths(PathEvent.FOUND), *seen.paths(PathEvent.OPENED), *seen.paths(PathEvent.CREATED)]
        ),
    )


def _collect_products(home: Home, spec: BuildSpec, copied_at: int, load_check: LoadCheck | None, path: str) -> Products:
    """Return what the build wrote. A probe's files are empty, so it has no load check."""
    if spec.is_dry_run:
        return Products([], {}, Loading())
    found = artifacts.find_artifacts(home.source, spec.artifacts, copied_at)
    (home.out / "artifacts.json").write_text(json.dumps(found))
    compilers = artifacts.object_compilers(home.source, copied_at)
    others = [] if spec.artifacts else artifacts.other_products(home.source, found, copied_at)
    try:
        artifacts.publish(home, found + others)
        artifacts.fill_thin_archives(home, found + others, path)
    except zipfile.BadZipFile as error:
        return Products(found, compilers, Loading(error=f"the wheel cannot be unpacked: {error}"))
    if load_check:
        return Products(found, compilers, load_check.finish(found, copied_at), others)
    return Products(found, compilers, Loading(), others, _stubbed_targets(home, found + others))


def _stubbed_targets(home: Home, names: list[str]) -> dict[str, list[str]]:
    """Return the targets that each file would have held, had it been compiled."""
    targets = {}
    for name in names:
        files = list(home.unpacked_wheels.rglob("*")) if name.endswith(".whl") else [home.source / name]
        found = {target for file in files if file.is_file() for target in stubs.targets_noted_in(file)}
        targets[name] = sorted(found)
    return targets


def _run_timed(commands: list[list[str]], home: Home, env: dict[str, str], limit: float | None, log: IO[str]) -> Ending:
    expired = threading.Event()
    started = time.perf_counter()
    cpu = 0.0
    peak = 0
    code = 0
    surroundings = Surroundings()

    def stop(session: int) -> None:
        expired.set()
        kill_owned(str(home.root), session)

    for command in commands:
        log.write(f"$ {shlex.join(command)}\n")
        process = subprocess.Popen(
            in_sight(command),
            cwd=home.source,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        timer = threading.Timer((limit or 0) - (time.perf_counter() - started), stop, [process.pid])
        if limit:
            timer.start()
        with observing(process.pid, CLIENT, surroundings):
            _, status, usage = os.wait4(process.pid, 0)
        timer.cancel()
        process.returncode = code = os.waitstatus_to_exitcode(status)
        cpu += usage.ru_utime + usage.ru_stime
        peak = max(peak, usage.ru_maxrss * _BYTES_PER_KIB)
        if code:
            log.write(f"The build ended with {describe_exit(code)}.\n")
            break
    wall = time.perf_counter() - started
    return Ending(
        code,
        expired.is_set(),
        wall,
        cpu,
        peak,
        idle=surroundings.idle,
        other_memory=surroundings.memory,
        compiler_memory=surroundings.compiler_memory,
        unwrapped=surroundings.unwrapped,
    )
