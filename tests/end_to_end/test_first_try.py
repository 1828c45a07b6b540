"""The habits of real projects, each on a few lines, from `init` through `probe` to a build."""

import json

import pytest
from projects import CUDA_COMMAND, KERNEL, SUITE, WORK, buildmatrix

ONE_LIST = '[matrix.archs]\nampere = "8.0"\n'
TWO_LISTS = ONE_LIST + 'wide = "8.0;9.0"\n'
LINK = "$CUDACXX -cudart=shared -shared kernel.o -o libwork.so"


def probe(project, backend="local"):
    return buildmatrix("probe", "--backend", backend, "--format", "json", cwd=project.path)


def outcomes(result):
    return [(variant["status"], variant["targets"]) for variant in result.json["variants"]]


def init(project):
    assert buildmatrix("init", project.path).code == 0
    return project


def test_a_probe_checks_one_file_compiles_none_and_collects_the_suite(project, backend):
    command = f"$CUDACXX $CUDAFLAGS -Xcompiler=-fPIC -c kernel.cu && $CXX -fPIC -c work.cpp && {LINK} work.o"
    project.write({"kernel.cu": KERNEL}).host(TWO_LISTS, command, suite=SUITE)
    project.write({"work.cpp": "this is never compiled"})
    result = probe(project, backend)
    assert (result.code, outcomes(result)) == (0, [("ok", ["sm_80"]), ("ok", ["sm_80", "sm_90"])])
    assert result.variants["wide"]["suite"] == "collects 1 test"
    assert result.variants["wide"]["notes"][0].startswith("The syntax of kernel.cu was checked")


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"kernel.cu": "__global__ void f() { nothing(); }"}, "kernel.cu does not compile, at line 1"),
        ({"kernel.cu": "#include <x/y.h>", ".gitmodules": "path = deps/x"}, "submodule deps/x is not checked out"),
        ({"suite/test_work.py": "import yaml"}, 'add "pyyaml" to environment.pip'),
        ({"suite/test_work.py": "def test_a(data): pass"}, "there is no fixture data"),
    ],
)
def test_a_probe_names_what_is_missing(project, files, reason):
    result = probe(project.write({"kernel.cu": KERNEL}).host(ONE_LIST, CUDA_COMMAND, suite=SUITE).write(files))
    assert result.code == 3
    assert reason in result.variants["ampere"]["reason"]


def test_a_probe_lets_a_build_run_a_generator_of_its_own(project):
    generator = f"#include <cstdio>\nint main() {{ puts({json.dumps(KERNEL)}); }}"
    command = f"$CXX gen.cpp -o gen && ./gen > kernel.cu && test -s kernel.cu && {CUDA_COMMAND}"
    assert outcomes(probe(project.write({"gen.cpp": generator}).recipe(command, ONE_LIST))) == [("ok", ["sm_80"])]


def test_fixed_targets_stop_the_build_at_once_until_the_list_is_imposed(project, tmp_path):
    own = "-gencode arch=compute_75,code=sm_75 -gencode arch=compute_90a,code=sm_90a"
    steps = tmp_path / "steps"
    command = f"echo start >> {steps}; nvcc {own} -Xcompiler=-fPIC -c kernel.cu; echo end >> {steps}; {LINK}"
    stopped = project.write({"kernel.cu": KERNEL}).recipe(command, TWO_LISTS)("run")
    assert (stopped.code, [variant["status"] for variant in stopped.variants.values()]) == (3, ["mismatch"] * 2)
    assert steps.read_text() == "start\n"
    assert probe(project).json["recipe_lines"] == "[project]\nimpose_archs = true"
    imposed = project.recipe(command, "impose_archs = true\n" + TWO_LISTS)("run", "--only", "wide")
    assert imposed.code == 0
    assert "in place of the project's sm_75, sm_90a" in imposed.findings
    assert "keep their special targets: sm_90a" in imposed.findings


def test_a_makefile_with_its_own_toolkit_path_and_a_fatbin_for_a_product(project):
    makefile = (
        "CUDAPATH ?= /opt/cuda\napp: main.cpp kernel.fatbin\n\tg++ -I$(CUDAPATH)/include $< -lcuda -o $@\n"
        "%.fatbin: %.cu\n\t$(CUDAPATH)/bin/nvcc -arch=compute_75 -fatbin $< -o $@\n"
    )
    init(project.write({"Makefile": makefile, "kernel.cu": KERNEL, "main.cpp": "#include <cuda.h>\nint main() {}"}))
    (variant,) = project("run").variants.values()
    assert (variant["status"], list(variant["artifacts"])) == ("ok", ["app", "kernel.fatbin"])


def test_cmake_is_shown_a_gpu_for_native_and_a_probe_follows_its_archives(project):
    cmake = (
        "cmake_minimum_required(VERSION 3.24)\nset(CMAKE_CUDA_ARCHITECTURES native)\nproject(x CXX CUDA)\n"
        "add_library(k STATIC kernel.cu)\nadd_library(x SHARED work.cpp)\ntarget_link_libraries(x k)\n"
    )
    project.write({"CMakeLists.txt": cmake, "kernel.cu": KERNEL, "work.cpp": WORK})
    result = probe(project.recipe(None, 'build = "cmake"\n' + ONE_LIST))
    assert outcomes(result) == [("ok", ["sm_80"])], result.out
    assert result.variants["ampere"]["artifacts"] == ["build/libx.so"]


@pytest.mark.parametrize(
    ("first", "what"), [("true", "its device code"), (CUDA_COMMAND, "libwork.so, which is a copy")]
)
def test_a_ready_library_in_place_of_a_build_is_a_mismatch(project, nvcc, first, what):
    nvcc(project.path, {"kernel.cu": KERNEL}, "-gencode=arch=compute_80,code=sm_80", output="ready.so")
    result = project.recipe(f"{first}; cp ready.so libwork.so", ONE_LIST)("run")
    assert result.code == 3
    assert f"no compiler of this build made {what}" in result.variants["ampere"]["reason"]


def test_a_version_from_git_is_the_same_on_both_sides(project, backend):
    command = 'v=$(git describe --dirty) && git rev-parse HEAD && $CXX -shared -fPIC work.cpp -o "lib-$v.so"'
    base = project.host(command=command).commit()
    project.git("tag", "v1.2")
    project.write({"README": "More."}).commit()
    result = project("gate", "--base", base, backend=backend)
    assert result.code == 0, result.err
    assert [list(side["artifacts"]) for side in result.json["base_variants"] + result.json["variants"]] == [
        ["lib-v1.2.so"]
    ] * 2


COMPILED_AT_IMPORT = """
import os, torch
from torch.utils.cpp_extension import load

names = ["work.cpp", *(["kernel.cu"] if torch.cuda.is_available() else [])]
if torch.cuda.is_available():
    assert torch.cuda.get_device_capability() == (8, 0)
path = load("work", [os.path.join(os.path.dirname(__file__), name) for name in names], is_python_module=False)
"""
USES_THE_BUILD = """
import ctypes, os, six, torch, op

def test_another_pip_list_has_no_copy_of_torch():
    assert os.stat(torch._C.__file__).st_nlink > 1

def test_it_is_the_builds_own_and_no_gpu_is_made_up():
    assert not torch.cuda.is_available()
    assert b"scale" in open(op.path, "rb").read()
    assert ctypes.CDLL(op.path).spin() == 42
"""


@pytest.mark.example
def test_an_extension_that_is_compiled_at_import_if_there_is_a_gpu(project):
    files = {"op/__init__.py": COMPILED_AT_IMPORT, "op/work.cpp": WORK, "op/kernel.cu": KERNEL}
    recipe = init(project.write(files | {"suite/test_op.py": USES_THE_BUILD})).path / "buildmatrix.toml"
    recipe.write_text(recipe.read_text().replace("pip = []", 'pip = ["six"]') + '[bench]\nsuite = "suite"\n')
    (variant,) = project("run", "--only", "ampere").variants.values()
    assert (variant["status"], variant["reason"]) == ("ok", None)
    assert list(variant["artifacts"]) == ["torch_extensions/work/work.so"]
    assert [test["status"] for test in variant["tests"].values()] == ["ok", "ok"]
