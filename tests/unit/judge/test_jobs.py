"""`jobs`, on made-up builds."""

import pytest
from projects import RELEASE, in_process
from runs import build, command, made_run

from buildmatrix.judge.costs.jobs import plan_for
from buildmatrix.results.folder import RunFolder
from buildmatrix.results.records import Outside

GB = 10**9
FOUR = {"80": 10, "86": 10, "89": 10, "90": 10}


def files(count, memory=GB):
    return [*(command(f"{number}.cpp", 10, memory=memory) for number in range(count)), command("", 1, memory=1)]


@pytest.mark.parametrize(
    ("memory", "cores", "jobs", "wall"), [(100, 4, 4, 23), (100, 64, 8, 13), (3.5, 64, 3, 33), (1.05, 8, 1, 83)]
)
def test_memory_cores_and_files_each_limit_the_jobs(memory, cores, jobs, wall):
    best = plan_for("v", build("v", seconds=2, commands=files(8)), memory * GB, cores).best
    assert (best.jobs, best.wall_time, best.peak_memory) == (jobs, wall, jobs * GB)


def test_one_large_file_does_not_hold_the_small_ones_back():
    made = build("v", commands=[command("large.cpp", 10, memory=8 * GB), *files(7, GB // 10)])
    assert plan_for("v", made, 10 * GB, 8).best.jobs == 8


def test_the_build_tool_takes_memory_too():
    assert plan_for("v", build("v", commands=files(8), outside=Outside(memory=2 * GB)), 5 * GB, 8).best.jobs == 2


def threaded(threads, memory):
    fields = {"role": "nvcc", "arguments": ["--threads", str(threads)], "largest_process": GB, "arch_seconds": FOUR}
    return command("a.cu", 41, memory=memory, **fields)


def test_threads_that_do_not_fit_are_lowered():
    plan = plan_for("v", build("v", commands=[threaded(4, 4 * GB)], drivers=["setuptools"]), 2.5 * GB, 8)
    assert plan.lines == ['export NVCC_APPEND_FLAGS="--threads=2"', "export MAX_JOBS=1"]


def test_threads_are_raised_only_where_cores_would_be_idle():
    assert plan_for("v", build("v", seconds=0, commands=[threaded(1, GB)]), 100 * GB, 8).threads == 4
    assert plan_for(
        "v", build("v", seconds=0, commands=[threaded(1, GB)] * 8, drivers=["make"]), 100 * GB, 8
    ).lines == ["make -j8"]


def test_a_build_that_ignores_its_jobs_gets_one():
    assert plan_for("v", build("v", commands=files(4), jobs=2, most_at_once=1), 100 * GB, 8).best.jobs == 1


def test_a_compile_that_cannot_fit_is_named(tmp_path):
    folder = RunFolder(tmp_path)
    folder.write_manifest(made_run().manifest)
    folder.add_build(build("v", commands=files(2, 3 * GB), drivers=["make"]))
    result = in_process("jobs", tmp_path, "--memory", "2GB", "--cores", "4")
    assert result.code == 1 and "0.cpp needs 3" in " ".join(result.out.split())
    (variant,) = in_process("jobs", tmp_path, "--memory", "8GB", "--cores", "4", "--format", "json").json["variants"]
    assert (variant["id"], variant["jobs"], variant["peak_memory"], variant["lines"]) == ("v", 2, 6 * GB, ["make -j2"])


def test_a_run_that_measured_single_processes_is_refused():
    result = in_process("jobs", RELEASE / "run", "--memory", "8GB", "--cores", "4")
    assert result.code == 2 and "Run it again" in result.err


def test_a_script_that_compiles_in_turn_gets_one_job_and_no_line():
    plan = plan_for("v", build("v", commands=files(4), most_at_once=1), 100 * GB, 8)
    assert (plan.best.jobs, plan.lines) == (1, [])
