"""The bundled example, with real torch."""

import os
import shutil
import subprocess
import sys

import pytest
from projects import ROOT, buildmatrix

pytestmark = pytest.mark.example


def test_two_variants_are_built_and_benchmarked(backend, tmp_path):
    # The shipped recipe, but for one block of processes: verdicts are tested on quicker projects.
    shutil.copytree(ROOT / "recipes/example", tmp_path / "recipes/example")
    shutil.copytree(ROOT / "bench", tmp_path / "bench")
    recipe = tmp_path / "recipes/example.toml"
    recipe.write_text((ROOT / "recipes/example.toml").read_text().replace('"150 s"', '"1 s"'))
    only = ["--only", "*gcc*ampere", "--only", "*libc++-wide"]
    options = ["--backend", backend, "--out", tmp_path / "out", "--format", "json"]
    result = buildmatrix("run", recipe, *only, *options, CUDA_VISIBLE_DEVICES="")
    assert result.code == 0, result.err
    assert [variant["tools"]["compiler"].split(".")[0] for variant in result.variants.values()] == [
        "gcc 12",
        "clang 20",
    ]
    assert result.delta("size")["ratio"] > 2
    assert result.delta("runtime", "test_line_lengths[fusedops]")["ratio"] > 2
    assert result.delta("runtime", "test_rms_norm[fusedops]")["note"] == "not measured: no GPU"
    assert result.delta("device_code", "sm_80")["verdict"] == "same"
    assert len(result.json["references"]) == 8
    assert "libc++.so.1" in result.json["changes"][0]["needs"]


ATEN = """
#include <ATen/core/Tensor.h>
std::string name_of(const at::Tensor& tensor) { return tensor.toString(); }
"""
SETUP = """
import os
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
sources = ["host.cpp"] * ("ATEN" in os.environ) + ["kernel.cu"] * ("NO_GPU" not in os.environ) + ["plain.cpp"]
flags = {"cxx": ["-O0", "-g0"], "nvcc": os.environ.get("OWN", "").split()}
extension = CUDAExtension("x", sources, extra_compile_args=flags)
setup(name="x", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""


@pytest.fixture
def extension(project):
    return project.write({"setup.py": SETUP, "host.cpp": ATEN, "plain.cpp": "", "kernel.cu": "__global__ void k() {}"})


def test_torchs_build_helper_cannot_drop_targets_unseen(extension):
    rest = """
    [matrix]
    torch = "2.14.1"
    archs = { family = "10.0f;compute_120" }
    [matrix.flags]
    march = { env = { OWN = "-Xcompiler=-march=x86-64-v2" } }
    plain = {}
    own = { env = { OWN = "-gencode=arch=compute_80,code=sm_80" } }
    blind = { env = { NO_GPU = "1" } }
    """
    variants = {name.rpartition("-")[2]: v for name, v in extension.recipe(None, rest)("run").variants.items()}
    assert [variant["status"] for variant in variants.values()] == ["ok", "ok", "mismatch", "mismatch"]
    assert "-gencode=arch=compute_80,code=sm_80" in variants["own"]["reason"]
    assert "no device code" in variants["blind"]["reason"]
    assert "FORCE_CUDA" not in variants["blind"]["reason"]


def test_an_aten_extension_with_the_wrong_standard_library_is_unloadable(extension):
    rest = """
    env = { ATEN = "1" }
    [matrix]
    torch = "2.14.1"
    compiler = "clang@20"
    stdlib = ["libstdc++", "libc++"]
    archs = "8.0"
    flags = { plain = {}, old = { cxx = ["-D_GLIBCXX_USE_CXX11_ABI=0"] } }
    strategy = "one-at-a-time"
    """
    plain, libcxx, old_abi = extension.recipe(None, rest)("run").variants.values()
    assert [variant["status"] for variant in (plain, libcxx, old_abi)] == ["ok", "unloadable", "unloadable"]
    assert "::" in libcxx["reason"]
    assert "libc++" in libcxx["reason"]
    assert "_GLIBCXX_USE_CXX11_ABI" in old_abi["reason"]


def test_cmake_with_torch(project):
    cmake = """
    cmake_minimum_required(VERSION 3.24)
    project(x CXX CUDA)
    find_package(Torch REQUIRED)
    add_library(x SHARED kernel.cu)
    target_link_libraries(x ${TORCH_LIBRARIES})
    """
    project.write({"CMakeLists.txt": cmake, "kernel.cu": "__global__ void k() {}"})
    assert buildmatrix("init", project.path).code == 0
    result = project("run", "--only", "wide")
    assert result.code == 0, result.err


def test_the_wheel_carries_the_example_and_the_template(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", tmp_path / "site", ROOT]
    subprocess.run(pip, check=True)
    bundled = tmp_path / "site/buildmatrix/bundled"
    result = buildmatrix("render", "example", cwd=tmp_path, PYTHONPATH=os.fspath(tmp_path / "site"))
    assert "FROM debian" in result.out
    for name in ("Dockerfile.template", "recipes/example/csrc/kernels.cu", "bench/test_gpu.py"):
        assert (bundled / name).read_bytes() == (ROOT / name).read_bytes()
