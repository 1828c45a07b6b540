"""The variables that a build runs with."""

import importlib.util
import os
import re
from pathlib import Path

from ..environment import common_environment, prepend
from ..hooks.settings import Hooks, with_hooks
from ..spec import BuildSpec, Home
from .wrappers.shown_gpu import CAPABILITY_MARKER
from .wrappers.toolchain import driver_names
from .wrappers.variant_flags import flag_variables, passes_its_own_flags

_COMPILER_VARIABLES = ("CC", "CXX", "CUDAHOSTCXX")


def job_count(spec: BuildSpec) -> int:
    """Return how many compiles may run at once: the recipe's number, or one for each core."""
    return spec.jobs or len(os.sched_getaffinity(0))


def build_environment(home: Home, spec: BuildSpec) -> dict[str, str]:
    """Return the variables that point a build at the variant's wrappers, toolkit and targets."""
    env = common_environment(home, spec)
    cc, cxx = driver_names(spec)
    cuda_home = home.tools / "cuda"
    jobs = str(job_count(spec))
    prepend(env, "PATH", home.tools / "bin", *([cuda_home / "bin"] if spec.managed else []))
    # By name, not by path: torch holds any compiler whose name doesn't start with "clang" to gcc's limits.
    env |= {"CC": cc, "CXX": cxx, "MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs}
    env |= {"CCACHE_DISABLE": "1", "SCCACHE_RECACHE": "1", "TORCH_NO_COMPILER_WRAPPER": "1"}
    # A CMake 4 refuses projects that allow CMake 3.4 or older.
    env |= {"CMAKE_POLICY_VERSION_MINIMUM": "3.5", "GIT_CEILING_DIRECTORIES": str(home.root)}
    if spec.managed:
        # conda's Python would link through its own ld, and put its prefix in the artifact's RPATH.
        env |= {"LDSHARED": f"{cc} -shared", "LDCXXSHARED": f"{cxx} -shared"}
    if cuda_home.is_dir():
        env |= {"CUDA_HOME": str(cuda_home), "CUDA_PATH": str(cuda_home), "CUDAHOSTCXX": str(home.tools / "bin" / cxx)}
        env["CUDACXX"] = "nvcc" if spec.system == "command" else str(cuda_home / "bin" / "nvcc")
        env["CUDA_NVCC_EXECUTABLE"] = str(cuda_home / "bin" / "nvcc")  # or CMake's FindCUDA goes round the wrapper
        # A machine with a GPU has the driver's library to link against. Here its stub takes that place.
        env["LIBRARY_PATH"] = os.pathsep.join(filter(None, [env.get("LIBRARY_PATH"), str(cuda_home / "lib64/stubs")]))
    if spec.torch_archs:
        env |= {"TORCH_CUDA_ARCH_LIST": spec.torch_archs, "CUDAARCHS": spec.cmake_archs}
    if any(flag.endswith("-allow-unsupported-compiler") for flag in spec.nvcc_flags):
        env["TORCH_DONT_CHECK_COMPILER_ABI"] = "1"
    if spec.torch and (torch := torch_folder()):
        prepend(env, "CMAKE_PREFIX_PATH", torch / "share" / "cmake")
        # ATen includes cusparse.h and others, which torch's wheels bring. Searched after the toolkit's own.
        if headers := sorted(torch.parent.glob("nvidia/*/include")):
            prepend(env, "CPLUS_INCLUDE_PATH", *([cuda_home / "include"] if cuda_home.is_dir() else []), *headers)
    if " " in str(home.root):
        # make does not quote its own path in $(MAKE), and CMake misreads the toolkit's library folder from nvcc.
        env["MAKE"] = "make"
        if cuda_home.is_dir():
            prepend(env, "LIBRARY_PATH", cuda_home / "lib64")
    if spec.torch or spec.system == "import":
        env["TORCH_EXTENSIONS_DIR"] = str(home.compiled_at_import)
    if "compiler" in spec.withheld:
        for name in set(_COMPILER_VARIABLES).difference(re.findall(r"\$\{?(\w+)", spec.command or "")):
            env.pop(name, None)
        if cuda_home.is_dir():
            prepend(env, "LIBRARY_PATH", cuda_home / "lib64")  # in place of the -L in a command's LDFLAGS
    if "gpus" in spec.withheld:
        env["CUDA_VISIBLE_DEVICES"] = ""
    env |= spec.variables
    if passes_its_own_flags(spec):
        env |= flag_variables(home, spec)
    return with_hooks(env, _hooks(home, spec))


def _hooks(home: Home, spec: BuildSpec) -> Hooks:
    hooks = Hooks()
    if spec.gpus:
        hooks |= Hooks(gpus=spec.gpus, capability_marker=str(home.tools / CAPABILITY_MARKER))
    if spec.torch or spec.system == "import":
        hooks["extensions_folder"] = str(home.compiled_at_import)
    if spec.stubbed:
        hooks["stubs_under"] = str(home.root.resolve())
    return hooks


def torch_folder() -> Path | None:
    """Return the folder of the installed torch, without importing it, or None if there is none."""
    found = importlib.util.find_spec("torch")
    return Path(found.origin).parent if found and found.origin else None
