"""On the two-node cluster that .ci/slurm starts."""

import json
import re
import signal
import subprocess
import sys

import pytest
from projects import HOST_COMMAND, SUITE, Result, eventually

pytestmark = pytest.mark.slurm
SETTINGS = '[slurm]\npartition = "cpu"\ngpu_partition = "gpu"\nmemory = "2G"\ntime = "0:20:00"\n'


def queue(*options, fields="%i"):
    return subprocess.check_output(["squeue", "-h", "-r", f"--format={fields}", *options], text=True).split()


@pytest.fixture
def held(project, tmp_path):
    """The variant `big` waits while the file `hold` exists, and notes each start in `starts`."""
    (tmp_path / "hold").touch()
    wait = f'if [ "$WAIT" ]; then echo >> {tmp_path}/starts; while [ -e {tmp_path}/hold ]; do sleep 0.1; done; fi; '
    flags = '[matrix.flags]\nplain = {}\nslow = { cxx = "-DROUNDS=6" }\n'
    flags += 'big = { cxx = "-DROUNDS=0 -falign-functions=4096", env = { WAIT = "1" } }\n'
    return project.host(flags + SETTINGS, command=wait + HOST_COMMAND, suite=SUITE)


def start(project):
    command = [
        sys.executable,
        "-m",
        "buildmatrix",
        "run",
        "--executor",
        "slurm",
        "--out",
        project.out,
        "--format",
        "json",
    ]
    return subprocess.Popen(command, cwd=project.path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(run):
    out, err = run.communicate(timeout=600)
    return Result(run.returncode, out, err)


def held_job(run, starts, count):
    """Its id, once it has started that many times and the others have ended."""
    eventually(
        lambda: run.poll() is not None or (starts.exists() and starts.stat().st_size == count and len(queue()) == 1)
    )
    assert run.poll() is None, run.stderr.read()
    return queue()[0]


def test_a_killed_job_is_retried_and_the_result_is_that_of_one_machine(held, tmp_path):
    run = start(held)
    job = held_job(run, tmp_path / "starts", 1)
    assert queue(fields="%P %m %l") == ["cpu", "2G", "20:00"]
    subprocess.run(["scancel", "--signal=KILL", "--full", job], check=True)
    held_job(run, tmp_path / "starts", 2)
    (tmp_path / "hold").unlink()
    result = finish(run)
    assert result.code == 0, result.err
    assert result.delta("runtime", variant="slow")["verdict"] == "worse"
    jobs = ",".join(re.findall(r"Submitted Slurm job (\d+)", result.err))
    assert set(queue("--states=all", f"--jobs={jobs}", fields="%P:%N")) == {"cpu:one", "cpu:two", "gpu:two"}

    alone = held.write({"unique.txt": "so that nothing is reused"})("build")
    assert "reused" not in alone.err
    sizes = [{name: variant["size"] for name, variant in side.variants.items()} for side in (result, alone)]
    assert sizes[0] == sizes[1]
    assert sizes[0]["big"] > sizes[0]["plain"]


def test_a_job_lost_twice_is_reported_and_ctrl_c_cancels_the_next_try(held, tmp_path):
    recipe = held.path / "buildmatrix.toml"
    recipe.write_text(recipe.read_text().partition("[bench]")[0])
    run = start(held)
    for count in (1, 2):
        subprocess.run(["scancel", held_job(run, tmp_path / "starts", count)], check=True)
    result = finish(run)
    assert (result.code, [v["status"] for v in result.variants.values()]) == (3, ["ok", "ok", "failed"])
    assert "killed or lost twice" in result.variants["big"]["reason"]

    run = start(held)
    held_job(run, tmp_path / "starts", 3)
    run.send_signal(signal.SIGINT)
    assert finish(run).code == 130
    eventually(lambda: not queue(), 30)
    assert json.loads((held.out / "builds/plain.0.json").read_text())["reused"] is False


def test_a_partition_that_does_not_exist_is_named(project):
    result = project.host('[slurm]\npartition = "none"')("run", "--executor", "slurm")
    assert (result.code, "partition" in result.err) == (4, True)


def test_tools_are_installed_before_any_job_is_submitted(project):
    project.host('[matrix]\ncompiler = "gcc@12"\n[slurm]\npartition = "none"')
    cache = project.path.with_name("cache")
    project("run", "--executor", "slurm", BUILDMATRIX_CACHE=str(cache))
    assert list(cache.glob("*/tools/*/bin/*-g++"))
