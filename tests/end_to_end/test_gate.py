import pytest
from projects import CUDA_COMMAND, HOST_COMMAND, KERNEL, SUITE, WORK, Project, buildmatrix

SLOW_WORK = "#define ROUNDS 6\n" + WORK


def test_the_same_commit_passes_and_the_checkout_is_untouched(project):
    project.host(suite=SUITE).commit()
    project.write({"notes.txt": "untracked"})
    before = project.git("status", "--porcelain", "--ignored"), (project.path / ".git/index").read_bytes()
    result = project("gate", "--base", "main")
    assert (result.code, result.delta("runtime")["verdict"]) == (0, "same")
    assert (project.path / ".git/index").read_bytes() == before[1]
    assert project.git("status", "--porcelain", "--ignored") == before[0]
    assert buildmatrix("compare", project.out, project.out).code == 0


def test_loosening_the_budget_or_deleting_the_benchmark_does_not_help(project):
    base = project.host(suite=SUITE).commit()
    project.host('[gate]\nruntime = "900%"', suite="def test_nothing(): pass").write({"work.cpp": SLOW_WORK})
    result = project("gate", "--base", base)
    assert (result.code, result.delta("runtime")["verdict"]) == (1, "worse")
    assert "base's budgets apply" in result.findings

    accepted = project("gate", "--base", base, "--accept", "test_spin", out=project.out)
    assert (accepted.code, "Measuring" in accepted.err) == (0, False)
    assert "Accepted with --accept: test_spin" in accepted.findings
    own_suite = project("gate", "--base", base, "--head-suite")
    assert own_suite.code == 0
    assert "Head's suite ran" in own_suite.findings


def test_a_crash_or_a_skip_on_head_only_fails_and_the_others_report(project):
    extra = """
def test_crash(benchmark): benchmark(ctypes.string_at, 0 if hasattr(library, "head") else b"x")
@pytest.mark.skipif(hasattr(library, "head"), reason="gone")
def test_skip(benchmark): benchmark(int)
"""
    base = project.host(suite=SUITE + extra).commit()
    with (project.path / "buildmatrix.toml").open("a") as recipe:
        recipe.write("time_budget = 1\n")
    base = project.commit()
    result = project.write({"work.cpp": WORK + 'extern "C" void head() {}'})("gate", "--base", base)
    assert result.code == 1
    assert [result.delta("runtime", name)["verdict"] for name in ("crash", "skip")] == ["missing", "missing"]
    assert 0.5 < result.delta("runtime", "spin")["ratio"] < 2
    assert "SIGSEGV" in result.findings


def test_a_lost_define_is_shown_beside_its_slowdown(project):
    source = "#ifndef FAST_READ\n#define ROUNDS 6\n#endif\n" + WORK
    base = project.host(command=HOST_COMMAND + " -DFAST_READ", suite=SUITE).write({"work.cpp": source}).commit()
    cmake = "cmake_minimum_required(VERSION 3.24)\nproject(x CXX)\nadd_library(work SHARED work.cpp)\n"
    project.write({"CMakeLists.txt": cmake + "set_target_properties(work PROPERTIES LIBRARY_OUTPUT_DIRECTORY ..)"})
    result = project.recipe(None, 'build = "cmake"\n[bench]\nsuite = "suite"')(
        "gate", "--base", base, "--accept", "build_time"
    )
    (finding,) = [line for line in result.json["findings"] if "test_spin is slower" in line]
    assert "lost -DFAST_READ" in finding


def test_losing_a_gpu_fails_though_the_build_shrinks(project):
    base = project.write({"kernel.cu": KERNEL}).recipe(CUDA_COMMAND, '[matrix.archs]\nall = "7.5;8.0;8.6;9.0"').commit()
    result = project.recipe(CUDA_COMMAND, '[matrix.archs]\nall = "7.5;8.0;8.6"')("gate", "--base", base)
    assert result.code == 1
    assert (result.delta("coverage", "H100")["head"], result.delta("coverage", "L4")["head"]) == ("none", "native")
    assert "H100 (9.0) can no longer run" in result.findings
    assert "Device code is the same" in result.findings


def test_one_more_target_passes_max_size(project):
    gate = '[gate]\nsize = "500%"\nbuild_time = "900%"\nmax_size = "{}"\n[matrix.archs]\nall = "{}"'
    project.write({"kernel.cu": KERNEL}).recipe(CUDA_COMMAND, gate.format("1 GB", "8.0"))
    size = project("run").variants["all"]["size"]
    base = project.recipe(CUDA_COMMAND, gate.format(size, "8.0")).commit()
    result = project.recipe(CUDA_COMMAND, gate.format(size, "8.0;10.0"))("gate", "--base", base)
    assert result.code == 1
    assert all(word in result.findings for word in ("max_size", "Shares: sm_80", "sm_100"))


def test_a_build_that_waits_is_slower(project):
    base = project.host().commit()
    result = project.host(command=f"sleep 3; {HOST_COMMAND}")("gate", "--base", base)
    assert (result.code, result.delta("build_time")["verdict"], result.err.count("Building")) == (1, "worse", 2)
    assert "Outside the compilers, +" in result.findings


def test_a_change_of_compiler_is_compared(project):
    base = project.host('[matrix]\ncompiler = "gcc@12"').commit()
    result = project.host('[matrix]\ncompiler = "clang@20"')("gate", "--base", base)
    assert (result.delta("size")["base_variant"], result.delta("size")["variant"]) == ("gcc@12", "clang@20")


@pytest.mark.parametrize("ref", ["HEAD~1", "origin/old", "hash"])
def test_a_shallow_clone_whose_base_has_no_recipe(project, tmp_path, ref):
    first = project.write({"work.cpp": WORK}).commit()
    project.git("branch", "old")
    project.host().commit()
    project.git("clone", "--quiet", "--depth=1", f"file://{project.path}", str(tmp_path / "clone"))
    result = Project(tmp_path / "clone")("gate", "--base", first if ref == "hash" else ref)
    assert (result.code, result.json["base_commit"]) == (0, first)
    assert "no recipe yet" in result.findings


def test_a_base_that_does_not_build_is_inconclusive(project):
    base = project.commit()
    project.host()
    assert [project("gate", "--base", base, *strict).code for strict in ([], ["--strict"])] == [0, 5]
    assert project("gate", "--base", "no-such-ref").code == 2
