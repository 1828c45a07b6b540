"""The variables that a suite runs with, and those it shares with a build. The caller's own pass only if listed here."""

import json
import os
import sys
from pathlib import Path

from .hooks.settings import Hooks, with_hooks
from .spec import BuildSpec, Home

_ALWAYS = ("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TMPDIR", "PATH", "LD_LIBRARY_PATH", "SSL_CERT_FILE",
           "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES", "OMP_NUM_THREADS")  # fmt: skip
SYSTEM_SEARCH_PATHS = ("PYTHONPATH", "PYTHONUSERBASE", "VIRTUAL_ENV", "CONDA_PREFIX", "CPATH", "LIBRARY_PATH",
                      "CPLUS_INCLUDE_PATH", "CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH")  # fmt: skip
# They tune how a GPU is used and shared, so a suite gets them. A build does not, or each would force a new one.
_GPU_SETTINGS = ("CUDA_MPS_", "NCCL_", "TORCH_NCCL_", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF",
                 "CUDA_MODULE_LOADING", "CUBLAS_WORKSPACE_CONFIG")  # fmt: skip
JIT_COMPILERS = "jit"  # the folder of a home's tools with plain compilers, for code that a suite compiles as it runs


def gpu_settings() -> dict[str, str]:
    """Return the caller's variables that tune the use of a GPU."""
    return {name: value for name, value in os.environ.items() if name.startswith(_GPU_SETTINGS)}


def _inherited(spec: BuildSpec) -> dict[str, str]:
    names = _ALWAYS if spec.managed else _ALWAYS + SYSTEM_SEARCH_PATHS
    return {name: os.environ[name] for name in names if name in os.environ}


def prepend(env: dict[str, str], name: str, *folders: Path | str) -> None:
    """Put folders at the front of the search path in the variable `name`."""
    earlier = [env[name]] if env.get(name) else []
    env[name] = os.pathsep.join([*map(str, folders), *earlier])


def common_environment(home: Home, spec: BuildSpec) -> dict[str, str]:
    """Return the caller's variables that may pass, with the variant's Python and runtime libraries first."""
    env = _inherited(spec)
    if spec.managed:
        prepend(env, "PATH", Path(sys.prefix, "bin"), Path(sys.base_prefix, "bin"))
    # torch brings its own CUDA runtime, which may be newer than the toolkit's.
    if not spec.torch and (home.tools / "cuda").is_dir():
        prepend(env, "LD_LIBRARY_PATH", home.tools / "cuda" / "lib64")
    prepend(env, "LD_LIBRARY_PATH", home.tools / "lib")
    return env


def suite_environment(home: Home, spec: BuildSpec) -> dict[str, str]:
    """Return the variables that a suite gets whatever was built, which decide what CUDA does for it."""
    env = common_environment(home, spec) | gpu_settings() | spec.variables
    if spec.managed:
        env["PATH"] += f"{os.pathsep}{home.tools / JIT_COMPILERS}"
    return env


def run_environment(home: Home, spec: BuildSpec, roots: list[Path] | None = None) -> dict[str, str]:
    """Return the variables with which a finished build can be run, and imported from its home or from `roots`."""
    env = suite_environment(home, spec)
    artifacts = [home.source / name for name in json.loads((home.out / "artifacts.json").read_text())]
    prepend(env, "PYTHONPATH", *(roots or import_roots(home, artifacts)))
    if home.prebuilt.exists():
        # One library may look for another where the build left it, on the machine that built it.
        folders = dict.fromkeys(str(library.parent) for library in sorted(home.source.rglob("*.so*")))
        env["LD_LIBRARY_PATH"] = os.pathsep.join([env["LD_LIBRARY_PATH"], *folders])
    hooks = Hooks(stubs_under=str(home.root.resolve())) if spec.stubbed else Hooks()
    if spec.system == "import" or home.compiled_at_import.is_dir():
        hooks["built_extensions"] = {library.stem: str(library.parent) for library in home.source.rglob("*.so")}
    return with_hooks(env, hooks) | {"BUILDMATRIX_ARTIFACTS": str(home.source)}


def import_roots(home: Home, artifacts: list[Path]) -> list[Path]:
    """Return the folders from which the build's Python packages are imported."""
    if home.unpacked_wheels.is_dir():
        return [home.unpacked_wheels]
    roots = []
    for artifact in artifacts:
        folder = artifact.parent
        while (folder / "__init__.py").exists() and folder != home.source:
            folder = folder.parent
        roots.append(folder)
    return [root for root in dict.fromkeys([home.source, home.source / "src", *roots]) if root.is_dir()]
