"""Why a build failed or does not load, and the check of the worker's result."""

import json
from dataclasses import asdict

import pytest
from compiles import command, job
from runs import build

from buildmatrix.errors import BuildmatrixError
from buildmatrix.execute.building import diagnosis
from buildmatrix.execute.building.advice import Adviser
from buildmatrix.execute.building.diagnosis import first_error
from buildmatrix.execute.building.interpretation import read_result
from buildmatrix.worker.build_result import Attempt, BuildResult, Ending, Loading, MachineFacts, MissingTool, Products


def diagnose_build(failed, log):
    return diagnosis.diagnose_build(failed, log, Adviser(job(managed=True), failed))


def diagnose_load(error, artifacts, **fields):
    asked = job(managed=True, **fields)
    return diagnosis.diagnose_load(asked.spec, error, artifacts, Adviser(asked, build("v")))


@pytest.mark.parametrize(
    ("log", "advice"),
    [
        (
            "nvcc fatal   : Unsupported gpu architecture 'compute_52'",
            "asks for compute_52, which this nvcc cannot build",
        ),
        ("a.cpp:1:10: fatal error: cufft.h: No such file or directory", 'add "cufft" to environment.cuda_libraries'),
        ("a.cpp:1:10: fatal error: cutlass/x.h: No such file or directory", "The header cutlass/x.h is missing"),
        ("ModuleNotFoundError: No module named 'torch'", "add a torch version"),
        ("g++: error: unrecognized command-line option '-G'", "does not know the flag -G"),
        ("nvcc fatal   : Unknown option '--buildmatrix-flag-0-'", "use $CXX and $CUDACXX"),
        ("undefined reference to `__cudaRegisterLinkedBinary_3f_k_cu'", "the device link is missing"),
        ("k.cu(12): error: expected a ;", "k.cu does not compile, at line 12"),
        ("$ echo cannot find -lfoo", "The build command failed"),
    ],
)
def test_a_failure_names_the_next_step(log, advice):
    status, reason = diagnose_build(build("v"), log)
    assert status == "failed"
    assert advice in reason


@pytest.mark.parametrize(("jobs", "advice"), [(8, "set project.jobs = 4"), (1, "with 1 job, ")])
def test_a_killed_compiler_is_out_of_memory(jobs, advice):
    status, reason = diagnose_build(build("v", jobs=jobs, commands=[command("g++ a.cpp", exit_code=-9)]), "")
    assert status == "oom"
    assert advice in reason


def test_the_first_error_is_the_compilers_own():
    log = "$ make\na.cpp:1: warning: error: old\na.cpp:2:1: error: no x\n    2 | x;\nmake: *** [a.o] Error 1"
    assert first_error(log) == "a.cpp:2:1: error: no x\n    2 | x;"


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("undefined symbol: _Z4gonei", "nothing defines gone(int)"),
        ("undefined symbol: __cudaRegisterLinkedBinary_3f_k_cu", "the device link is missing"),
        ("version `GLIBCXX_3.4.32' not found", "needs GLIBCXX_3.4.32"),
        ("No module named 'pkg'", "check project.load"),
        ("No module named 'numpy'", "environment.pip"),
        ("No module named 'pkg.ops'", "the project's own"),
        ("libhost.so.1: cannot open shared object file", 'LD_LIBRARY_PATH = "lib"'),
        ("libother.so: cannot open shared object file", "install it"),
    ],
)
def test_a_failure_to_load_names_the_next_step(error, advice):
    assert advice in diagnose_load(error, ["lib/libhost.so"], load="pkg.ext")


def test_a_sanitized_build_that_ends_the_loader_is_told_to_preload_its_runtime():
    error = "the process ended while loading it (exit code 1)"
    assert "LD_PRELOAD" in diagnose_load(error, [], link_flags=["-fsanitize=address"])
    assert "LD_PRELOAD" not in diagnose_load(error, [])


MACHINE = MachineFacts("cpu", 2, 1 << 30, "Linux")
ATTEMPT = Attempt(Ending(0, False, 1.5, 1.0, 9), {"compiler": "gcc 12"}, 2, [], Products(["a.so"], {}, Loading()))


@pytest.mark.parametrize("outcome", [ATTEMPT, MissingTool("There is no nvcc.")])
def test_the_host_reads_the_result_that_the_worker_writes(tmp_path, outcome):
    (tmp_path / "result.json").write_text(json.dumps(asdict(BuildResult(MACHINE, outcome))))
    assert read_result(tmp_path / "result.json") == BuildResult(MACHINE, outcome)


@pytest.mark.parametrize(("old", "new", "named"), [("1.5", '"long"', "ending.wall"), ("{", "", "the whole file")])
def test_a_result_that_does_not_fit_is_refused_by_field(tmp_path, old, new, named):
    (tmp_path / "result.json").write_text(json.dumps(asdict(BuildResult(MACHINE, ATTEMPT))).replace(old, new))
    with pytest.raises(BuildmatrixError, match=rf"result\.json: .*{named}"):
        read_result(tmp_path / "result.json")


@pytest.mark.parametrize("complaint", ["not found", "/bin/sh^M: bad interpreter", "cannot execute: required file"])
@pytest.mark.parametrize(("line", "cause"), [(b"#!/bin/sh\r\n", "Windows line endings"), (b"#!/bin/zsh\n", "#! line")])
def test_a_script_that_is_there_is_not_called_missing(tmp_path, complaint, line, cause):
    (tmp_path / "build.sh").write_bytes(line)
    (tmp_path / "build.sh").chmod(0o755)
    adviser = Adviser(job(tmp_path), build("v"))
    assert cause in diagnosis.diagnose_build(build("v"), f"sh: 1: ./build.sh: {complaint}", adviser)[1]
