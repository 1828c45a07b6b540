"""Real toolchains, a real Docker engine and a real Slurm."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import cuda_stand_in
import pytest

from buildmatrix.execute.backends.docker.engine import find_engine
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.maintenance import cleaning
from buildmatrix.execute.toolchains.conda import CondaPackages, CondaTool


def pytest_runtest_setup(item):
    if item.get_closest_marker("docker") and not find_engine():
        pytest.skip("no Docker engine answers")
    if item.get_closest_marker("slurm") and "BUILDMATRIX_TEST_SLURM" not in os.environ:
        pytest.skip("jobs go only to a Slurm of the tests' own: see .ci/slurm")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory, toolchains):
    """A new cache for each pytest process, so that none waits for another's timing. They share the toolchains."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BUILDMATRIX_CACHE", str(tmp_path_factory.mktemp("cache")))
        Cache().root.mkdir()
        for name in ("tools", "downloads"):
            (toolchains / name).mkdir(parents=True, exist_ok=True)
            (Cache().root / name).symlink_to(toolchains / name)
        yield Cache()
        for name in ("tools", "downloads"):
            (Cache().root / name).unlink()
        cleaning.clean(remove=True)


@pytest.fixture(params=["local", pytest.param("docker", marks=pytest.mark.docker)])
def backend(request):
    return request.param


@pytest.fixture(scope="session")
def install(cache):
    """The bin folder of some conda-forge packages."""
    return lambda *specs: CondaPackages(cache).prefix(CondaTool(specs[0], specs)) / "bin"


@dataclass
class Nvcc:
    bin: Path
    host: Path

    def __call__(self, folder, sources, *options, output="lib.so"):
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in sources.items():
            (folder / name).write_text(text)
        kind = ["-shared", "-cudart=shared"] if output.endswith(".so") else ["-c"]
        files = [str(folder / name) for name in sources]
        command = [self.bin / "nvcc", "-ccbin", self.host, "-Xcompiler=-fPIC", *kind, *options, *files, "-o", output]
        subprocess.run(command, cwd=folder, check=True)
        return folder / output


@pytest.fixture(scope="session")
def toolkit(install):
    def make(version="13.0", host="gcc"):
        parts = ("cuda-nvcc-impl", "cuda-cudart-dev", "cuda-cudart-static", "cuda-cccl", "cuda-driver-dev")
        gcc = ("gxx_impl_linux-64=12", "sysroot_linux-64=2.28")
        compiler = (
            install(*gcc) / "x86_64-conda-linux-gnu-g++" if host == "gcc" else install("clangxx=20", *gcc) / "clang++"
        )
        return Nvcc(install(f"cuda-version={version}", *parts), compiler)

    return make


@pytest.fixture(scope="session")
def nvcc(toolkit):
    return toolkit()


@pytest.fixture(scope="session")
def built_stand_in(nvcc, tmp_path_factory):
    cupti = tmp_path_factory.mktemp("cupti")
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", cupti, "nvidia-cuda-cupti==13.0.*"]
    subprocess.run(pip, check=True)
    includes = [nvcc.bin.parent / "targets/x86_64-linux/include", cupti / "nvidia/cu13/include"]
    return cuda_stand_in.build(tmp_path_factory.mktemp("stand-in"), *includes)


@pytest.fixture
def gpu_machine(built_stand_in, tmp_path):
    """Make a machine with the stand-in for CUDA, given the settings in which it is unusual."""
    return lambda **settings: cuda_stand_in.Machine(built_stand_in, tmp_path / "machine", **settings)


@pytest.fixture(scope="session")
def llvm(install):
    """The bin folder of a clang that can build for AMD GPUs and for Arm, with LLVM's own readers."""
    return install("clang-20", "clang-tools=20", "lld=20", "llvm-tools=20")
