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
from pathlib import Path
from typing import IO, Any

from .. import environment, machine
from ..processes import OWNER_VARIABLE, describe_exit, kill_owned
from ..spec import BuildSpec, Home
from . import artifacts, moving
from .systems import build_commands
from .toolchain import MissingToolError, find_toolchain, lay_out

LOAD_SECONDS = 300


def build(home: Home, compiler_prefix: Path | None, cuda_prefix: Path | None) -> None:
    home.out.mkdir()
    if home.prebuilt.exists():
        moving.take_up(home, home.spec(), compiler_prefix, cuda_prefix)
        return
    with (home.out / "build.log").open("w", buffering=1) as log:
        try:
            result = _build(home, home.spec(), compiler_prefix, cuda_prefix, log)
        except MissingToolError as error:
            log.write(f"{error}\n")
            result = {"missing_tool": str(error)}
        finally:
            kill_owned(str(home.root))
    (home.out / "result.json").write_text(json.dumps({**result, "machine": machine.describe()}))


def _build(
    home: Home, spec: BuildSpec, compiler_prefix: Path | None, cuda_prefix: Path | None, log: IO[str]
) -> dict[str, Any]:
    toolchain = find_toolchain(spec, compiler_prefix, cuda_prefix)
    if spec.torch and not environment.torch_folder():
        raise MissingToolError(f'{sys.executable} has no torch. Install it, or set tools = "managed".')
    lay_out(home, spec, toolchain, compiler_prefix)
    (home.tools / "shim.json").write_text(json.dumps(environment.shim_settings(home, spec)))
    (home.out / "artifacts.json").write_text("[]")
    owner = {OWNER_VARIABLE: str(home.root)}
    env = environment.build_environment(home, spec) | owner
    commands = build_commands(home, spec, env["PATH"])
    if not shutil.which(commands[0][0], path=env["PATH"]):
        raise MissingToolError(f'There is no {commands[0][0]} on PATH. Install it, or set tools = "managed".')
    # Ties with the copied files are impossible to tell apart, so wait out the file system's clock tick.
    copied_at = (home.out / "artifacts.json").stat().st_ctime_ns
    time.sleep(0.02)

    loader = _start_loader(home, spec, owner, log)
    result = _run_timed(commands, home, env, spec.timeout, log)
    result |= {"tools": toolchain.versions, "jobs": environment.job_count(spec), "commands": _recorded_commands(home)}
    if result["exit_code"] == 0:
        found = artifacts.find_artifacts(home.source, spec.artifacts, copied_at)
        (home.out / "artifacts.json").write_text(json.dumps(found))
        moving.note_written(home, copied_at, found)
        result |= {"artifacts": found, "object_compilers": artifacts.object_compilers(home.source, copied_at)}
        try:
            artifacts.publish(home, found)
            result["load"] = _finish_loader(loader, home, spec, found)
        except zipfile.BadZipFile as error:
            result["load"] = {"error": f"the wheel cannot be unpacked: {error}"}
        if "error" in result["load"]:
            log.write(f"Loading failed: {result['load']['error']}\n")
    return result


def _run_timed(
    commands: list[list[str]], home: Home, env: dict[str, str], limit: float | None, log: IO[str]
) -> dict[str, Any]:
    expired = threading.Event()
    started, cpu, peak, code = time.perf_counter(), 0.0, 0, 0

    def stop(session: int) -> None:
        expired.set()
        kill_owned(str(home.root), session)

    for command in commands:
        log.write(f"$ {shlex.join(command)}\n")
        process = subprocess.Popen(
            command, cwd=home.source, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        timer = threading.Timer((limit or 0) - (time.perf_counter() - started), stop, [process.pid])
        if limit:
            timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        timer.cancel()
        process.returncode = code = os.waitstatus_to_exitcode(status)
        cpu, peak = cpu + usage.ru_utime + usage.ru_stime, max(peak, usage.ru_maxrss * 1024)
        if code:
            log.write(f"The build ended with {describe_exit(code)}.\n")
            break
    wall = time.perf_counter() - started
    return {"exit_code": code, "timed_out": expired.is_set(), "wall": wall, "cpu": cpu, "peak_memory": peak}


def _recorded_commands(home: Home) -> list[dict[str, Any]]:
    """With this variant's own paths taken out, so that the commands of two variants can be compared."""
    log = home.tools / "commands.jsonl"
    places = {f"{home.source}/": "", str(home.source): ".", str(home.tools): "$TOOLS", str(home.root): "$VARIANT"}
    if sys.prefix != "/usr":
        places |= {f"{sys.prefix}/": "$PYTHON/", f"{sys.base_prefix}/": "$PYTHON/"}
    commands = []
    for line in log.read_text().splitlines() if log.exists() else []:
        for path, name in places.items():
            line = line.replace(json.dumps(path)[1:-1], name)
        try:
            command = json.loads(line)
        except ValueError:
            continue  # cut short by a time limit or a full disk
        is_probe = any("CMakeFiles/CMake" in s or "CompilerId" in s or "CompilerABI" in s for s in command["sources"])
        if not is_probe and not any("cmTC_" in word for word in command["arguments"]):
            commands.append(command)
    return commands


def _start_loader(home: Home, spec: BuildSpec, owner: dict[str, str], log: IO[str]) -> "subprocess.Popen[str]":
    env = environment.run_environment(home, spec) | owner
    # The source may hold an unbuilt copy of the package; the paths to use come with the request.
    env["PYTHONPATH"] = "" if spec.managed else os.environ.get("PYTHONPATH", "")
    command = [sys.executable, str(Path(__file__).with_name("load.py")), *(["--torch"] if spec.torch else [])]
    return subprocess.Popen(
        command, cwd=home.source, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
    )


def _finish_loader(loader: "subprocess.Popen[str]", home: Home, spec: BuildSpec, found: list[str]) -> dict[str, str]:
    paths = [home.source / name for name in found]
    libraries = [*paths, *home.unpacked_wheels.rglob("*.so")]
    request = {
        "path": [str(root) for root in environment.import_roots(home, paths)],
        "module": spec.load,
        "libraries": [str(path) for path in libraries if ".so" in path.suffixes],
    }
    try:
        reply, _ = loader.communicate(json.dumps(request) + "\n", timeout=LOAD_SECONDS)
    except subprocess.TimeoutExpired:
        return {"error": f"loading took more than {LOAD_SECONDS} s"}
    answer: dict[str, str] = json.loads(reply) if reply else {}
    return answer if reply else {"error": f"the process ended while loading it ({describe_exit(loader.returncode)})"}
