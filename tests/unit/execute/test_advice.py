"""Advice names what this project has, and nothing that its recipe has already."""

import tomllib
from dataclasses import replace

import pytest
from compiles import command, job
from runs import build

from buildmatrix.binary.facts import Binary, Kernel, TargetCode
from buildmatrix.execute.building.advice import Adviser
from buildmatrix.execute.building.foresight import foreseen
from buildmatrix.execute.building.target_checks import DeviceCode, target_mismatches
from buildmatrix.matrix.recipe import Recipe
from buildmatrix.report.views.probe import recipe_lines
from buildmatrix.results.probes import ProbedVariant

SWITCH = {"setup.py": 'import os\nif os.getenv("X_KEEP_CUDA_BUILD", "FALSE") == "TRUE": Extension("k.cu")'}
SUBMODULES = {".gitmodules": '[submodule "a"]\n\tpath = deps/cutlass\n[submodule "b"]\n\tpath = deps/rocm\n'}
GENCODE = "-gencode=arch=compute_{0},code=sm_{0}"


def library(*targets):
    code = {target: TargetCode(kernels={"k": Kernel("", "", 1)}) for target in targets}
    return [Binary("lib.so", 1, targets=code)]


def mismatch(asked, made):
    return " ".join(target_mismatches(asked, made, DeviceCode(asked.source.as_folder()), Adviser(asked, made)))


@pytest.mark.parametrize(
    ("files", "env", "advice"),
    [
        (SWITCH, {}, 'add X_KEEP_CUDA_BUILD = "TRUE" to project.env.'),
        (SWITCH, {"X_KEEP_CUDA_BUILD": "TRUE"}, "why the build leaves its CUDA files out."),
        ({"setup.py": "Extension()"}, {}, "why the build leaves its CUDA files out."),
        ({"ops.py": "from torch.utils.cpp_extension import load\nload()", "k.cu": ""}, {}, 'load = "ops".'),
    ],
)
def test_only_a_switch_that_the_project_reads_is_advised(project, files, env, advice):
    found = mismatch(job(project.write(files).path, "8.0", env=env), build("v"))
    assert found.startswith("Asked for sm_80, but there is no device code; ")
    assert found.endswith(advice)


def test_a_projects_own_list_is_named_before_imposing(project):
    project.write({"setup.py": 'Extension(os.getenv("X_CUDA_ARCHS", "75;80").split(";"))'})
    made = build("v", artifacts=library("sm_75"), commands=[command(f"nvcc {GENCODE.format(75)} k.cu")])
    found = mismatch(job(project.path, "8.0", system="setuptools"), made)
    assert found.endswith(
        'add X_CUDA_ARCHS = "{archs_numbers}" to project.env, or set impose_archs = true under [project].'
    )


@pytest.mark.parametrize(("imposes", "is_accepted"), [(True, True), (False, False)])
def test_a_special_target_stands_for_its_plain_twin_only_where_the_list_is_imposed(project, imposes, is_accepted):
    compiles = [command(f"nvcc {GENCODE.format(80)} {GENCODE.format('90a')} k.cu")]
    made = build("v", artifacts=library("sm_80", "sm_90a"), commands=compiles)
    assert (mismatch(job(project.path, "8.0;9.0", impose_archs=imposes), made) == "") is is_accepted
    assert any("special targets: sm_90a" in note for note in made.notes) is is_accepted


def test_device_code_that_no_compiler_made_is_a_mismatch(project):
    made = build("v", artifacts=library("sm_80"), commands=[command("g++ -c a.cpp")])
    assert "no compiler of this build made its device code" in mismatch(job(project.path, "8.0"), made)
    assert mismatch(job(project.path), made) == ""


@pytest.mark.parametrize(
    ("files", "settings", "log", "advice"),
    [
        (SUBMODULES, {}, "k.cu:1: fatal error: cutlass/x.h: No such file", "submodule deps/cutlass is not checked out"),
        (SUBMODULES, {}, "AssertionError: deps/rocm is missing", "--init --recursive deps/rocm`"),
        (SUBMODULES, {}, "k.cu:1: fatal error: typo.h: No such file", "typo.h is missing; check its name"),
        ({}, {}, "k.cu:1: fatal error: cutlass/x.h: No such file", "install what provides it"),
        (
            {"Makefile": "CUDAPATH ?= /opt/cuda\nall:\n\t$(CUDAPATH)/bin/nvcc k.cu"},
            {"system": "make", "environment": {"cuda_libraries": ["cublas"]}},
            "a.cpp:1: fatal error: cublas_v2.h: No such file",
            'add "CUDAPATH=$(CUDA_HOME)" to project.args',
        ),
        ({}, {}, "No module named 'yaml'", 'add "pyyaml" to environment.pip'),
        ({}, {"environment": {"pip": ["PyYAML"]}}, "No module named 'yaml'", "its package is installed"),
        ({}, {}, "#error C++20 or later compatible compiler is required", 'passes -std=c++17, and this torch'),
    ],
)  # fmt: skip
def test_a_failure_is_explained_from_the_project_and_its_recipe(project, files, settings, log, advice):
    failed = build("v", commands=[command("nvcc -std=c++17 k.cu", exit_code=1)])
    assert advice in Adviser(job(project.write(files).path, managed=True, **settings), failed).on_failure(log)


def test_a_probes_lines_keep_what_the_recipe_has():
    recipe = Recipe.model_validate({"schema": 1, "project": {"env": {"A": "1"}}, "environment": {"pip": ["einops"]}})
    remedies = {"project.env": {"B": 'a"b'}, "project.impose_archs": True, "environment.pip": ["pyyaml"]}
    lines = recipe_lines(recipe, [ProbedVariant("v", build("v", remedies=remedies))])
    assert tomllib.loads(lines) == {
        "project": {"env": {"A": "1", "B": 'a"b'}, "impose_archs": True},
        "environment": {"pip": ["einops", "pyyaml"]},
    }


@pytest.mark.parametrize(
    ("setup", "passed", "later", "is_foreseen"),
    [
        ("", GENCODE.format(75), "8.0;9.0", True),
        ("", "", "8.0;9.0", True),
        ("", GENCODE.format(75), "7.5", False),
        ("", "-arch=sm_80", "8.0+PTX", False),
        ("TORCH_CUDA_ARCH_LIST", GENCODE.format(75), "9.0", False),
        ("TORCH_CUDA_ARCH_LIST", f"{GENCODE.format(75)} {GENCODE.format(80)}", "8.0;9.0", True),
    ],
)
def test_a_variant_is_skipped_only_if_it_is_certain_to_meet_the_fault(project, setup, passed, later, is_foreseen):
    source = project.write({"setup.py": setup}).path
    last = command(f"nvcc {passed} -c k.cu").model_copy(update={"stopped_the_build": True})
    stopped = build("v", status="mismatch", build_id="1", commands=[last])
    first, second = job(source, "8.0"), job(source, later)
    assert bool(foreseen(second, first, stopped, "first")) is is_foreseen
    other_source = replace(second, source=replace(second.source, digest="another"))
    assert foreseen(other_source, first, stopped, "first") is None
