"""The commands of each build system."""

import shutil
import sys
from pathlib import Path

from ..spec import BuildSpec, Home
from .cmake_inquiry import CMAKE_FOLDER, ask_cmake
from .environment import job_count

OPTIONAL_PROGRAMS = ("ninja",)  # those whose presence on PATH changes the commands


def build_commands(home: Home, spec: BuildSpec, path: str) -> list[list[str]]:
    """Return the commands that build the project, in order. `path` is the build's PATH."""
    if spec.system == "command":
        return [["/bin/sh", "-c", spec.command or ""]]
    if spec.system == "import":
        # The hooks have already imported the worker's package.
        worker = __name__.rsplit(".", maxsplit=2)[0]
        names = (spec.load or "").replace(",", " ").split()
        return [[sys.executable, "-c", f"from {worker}.hooks.importing import main; main()", *names]]
    if spec.system == "make":
        return [["make", f"-j{job_count(spec)}", *spec.args]]
    if spec.system == "wheel":
        offline = ["--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"]
        return [[sys.executable, "-m", "pip", "wheel", "-v", *offline, "--wheel-dir", "dist", *spec.args, "."]]
    if spec.system == "cmake":
        generator = ["-G", "Ninja"] if shutil.which("ninja", path=path) else []
        settings = [
            *ask_cmake(home),
            *([] if "build type" in spec.withheld else ["-DCMAKE_BUILD_TYPE=Release"]),
            *(f"-D{name}_EXECUTABLE={sys.executable}" for name in ("Python", "Python3")),
        ]
        if spec.uses_cuda:
            settings.append(f"-DCMAKE_CUDA_COMPILER={home.tools / 'cuda/bin/nvcc'}")
        if spec.torch_archs:
            settings += [f"-DCMAKE_CUDA_ARCHITECTURES={spec.cmake_archs}", f"-DTORCH_CUDA_ARCH_LIST={spec.torch_archs}"]
        return [
            ["cmake", "-S", ".", "-B", CMAKE_FOLDER, "--no-warn-unused-cli", *generator, *settings, *spec.args],
            ["cmake", "--build", CMAKE_FOLDER],
        ]
    return [[*setuptools_command(home.source), "build_ext", "--inplace", "--force", *spec.args]]


def setuptools_command(source: Path) -> list[str]:
    """Return what runs setuptools on a project, with or without a setup.py."""
    script = ["setup.py"] if (source / "setup.py").exists() else ["-c", "import setuptools; setuptools.setup()"]
    return [sys.executable, *script]


def drivers_among(paths: list[str]) -> list[str]:
    """Return the build tools that show in the paths which a build looked at."""
    marks = {"setuptools": "/setuptools/dist.py", "cmake": "/CMakeCache.txt", "ninja": "/build.ninja", "make": "/make"}
    return [driver for driver, mark in marks.items() if any(path.endswith(mark) for path in paths)]
