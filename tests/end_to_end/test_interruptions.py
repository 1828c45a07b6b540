"""However a run is stopped, the same command finishes it, and nothing is left running."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import docker
import pytest
from projects import HOST_COMMAND, ROOT, SUITE, eventually

# The durations mark these tests' processes. They hold the process id, as the Docker tests run beside the local ones.
PAUSE = f"2.0{os.getpid():07}"
HELPER_SLEEP = f"600.{os.getpid():07}"
FLAGS = f'[matrix.flags]\none = {{}}\ntwo = {{ cxx = ["-DROUNDS=6"], env = {{ PAUSE = "{PAUSE}" }} }}'


def start(project, backend):
    command = [sys.executable, "-m", "buildmatrix", "run", "--backend", backend, "--out", project.out]
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=project.path, start_new_session=True, **streams)


def sleeping(*durations):
    commands = tuple(f"sleep {duration}".encode() for duration in durations)
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            line = (process / "cmdline").read_bytes().replace(b"\0", b" ")
        except OSError:
            continue
        if line.startswith(commands):
            found.append(line)
    return found


def is_compiling(_):
    return sleeping(PAUSE)


def is_measuring(project):
    return len(list(project.out.glob("bench/*.json"))) >= 2 and sleeping(HELPER_SLEEP)


@pytest.fixture
def slow_project(project):
    helper = f'import subprocess\nsubprocess.Popen(["sleep", "{HELPER_SLEEP}"])\n'
    return project.host(FLAGS, command=f"sleep ${{PAUSE:-0}}; {HOST_COMMAND}", suite=helper + SUITE)


def hurry(project):
    with (project.path / "buildmatrix.toml").open("a") as recipe:
        recipe.write("time_budget = 2\n")


def assert_resumes(project, backend):
    kept = {path: path.read_bytes() for path in project.out.glob("b*/*.json")}
    built = [json.loads(content)["variant"] for path, content in kept.items() if path.parent.name == "builds"]
    assert "one" in built
    hurry(project)
    result = project("run", backend=backend, out=project.out)
    assert result.code == 0, result.err
    assert [name for name in ("one", "two") if f"Building {name}" not in result.err] == sorted(built)
    assert {path: path.read_bytes() for path in kept} == kept
    assert result.delta("runtime")["ratio"] > 2
    assert not sleeping(PAUSE, HELPER_SLEEP)
    if backend == "docker":
        assert docker.from_env().containers.list(all=True, filters={"label": "buildmatrix.cache"}) == []


@pytest.mark.parametrize(
    ("stage", "number"),
    [
        (is_compiling, signal.SIGKILL),
        (is_measuring, signal.SIGKILL),
        (is_compiling, signal.SIGINT),
        (is_measuring, signal.SIGTERM),
    ],
)
def test_a_killed_run_resumes(slow_project, backend, stage, number):
    with start(slow_project, backend) as run:
        eventually(lambda: stage(slow_project) or run.poll() is not None)
        os.killpg(run.pid, number)
        assert run.wait() == (-9 if number == signal.SIGKILL else 130)
        assert "Traceback" not in run.stderr.read()
    eventually(lambda: not sleeping(HELPER_SLEEP), 30)
    assert_resumes(slow_project, backend)


@pytest.mark.docker
@pytest.mark.skipif("BUILDMATRIX_TEST_ENGINE" not in os.environ, reason="only an engine of the tests' own is restarted")
@pytest.mark.parametrize("stage", [is_compiling, is_measuring])
def test_a_run_resumes_after_the_engine_restarts(slow_project, stage):
    engine = Path(os.environ["BUILDMATRIX_TEST_ENGINE"])
    with start(slow_project, "docker") as run:
        eventually(lambda: stage(slow_project) or run.poll() is not None)
        containers = docker.from_env().containers.list(filters={"label": "buildmatrix.owner"}, ignore_removed=True)
        os.kill(int((engine / "docker.pid").read_text()), signal.SIGTERM)
        # As the engine does once its ten seconds of grace are over, by when this short run would have ended.
        for pid in filter(None, (container.attrs["State"]["Pid"] for container in containers)):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        eventually(lambda: not (engine / "docker.pid").exists())
        code, errors = run.wait(), run.stderr.read()
    subprocess.run([ROOT / ".ci/docker-engine", engine], check=True)
    assert code == 4, errors
    assert "resume" in errors
    assert {json.loads(path.read_text())["status"] for path in slow_project.out.glob("builds/*")} == {"ok"}, errors
    assert_resumes(slow_project, "docker")


def test_a_full_disk_is_not_recorded_as_the_variants_failure(project, tmp_path):
    (tmp_path / "disk").symlink_to("/dev/full")
    project.host(
        FLAGS, command=f'{HOST_COMMAND} && cp libwork.so "$([ "$PAUSE" ] && echo {tmp_path}/disk || echo copy)"'
    )
    result = project("run")
    assert (result.code, "out of space" in result.err) == (4, True)
    (tmp_path / "disk").unlink()
    resumed = project("run", out=project.out)
    assert (resumed.code, "Building one" in resumed.err) == (0, False)


def test_a_changed_source_or_a_foreign_folder_is_refused(project):
    project.host()("run")
    result = project.write({"work.cpp": "int changed;"})("run", out=project.out)
    assert (result.code, "has changed" in result.err) == (2, True)
    assert project("run", out=project.path).code == 2


def test_two_runs_share_a_cache_and_build_each_variant_once(slow_project):
    hurry(slow_project)
    runs = []
    for name in "ab":
        slow_project.out = slow_project.path.with_name(name)
        runs.append(start(slow_project, "local"))
    errors = "".join(run.communicate()[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0]
    assert (errors.count("Building one"), errors.count("Building two")) == (1, 1)
