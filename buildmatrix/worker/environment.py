"""The variables that a build and a suite run with. The caller's own pass only if listed here."""

import importlib.util
import json
import os
import shlex
import sys
from pathlib import Path

from .building.toolchain import driver_names
from .spec import BuildSpec, Home

_ALWAYS = ("HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "TMPDIR", "PATH", "LD_LIBRARY_PATH", "SSL_CERT_FILE",
           "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "NVIDIA_VISIBLE_DEVICES", "OMP_NUM_THREADS")  # fmt: skip
SYSTEM_SEARCH_PATHS = ("PYTHONPATH", "PYTHONUSERBASE", "VIRTUAL_ENV", "CONDA_PREFIX", "CPATH", "LIBRARY_PATH",
                      "CPLUS_INCLUDE_PATH", "CMAKE_PREFIX_PATH", "PKG_CONFIG_PATH")  # fmt: skip


def _inherited(spec: BuildSpec) -> dict[str, str]:
    names = _ALWAYS if spec.managed else _ALWAYS + SYSTEM_SEARCH_PATHS
    return {name: os.environ[name] for name in names if name in os.environ}


def _prepend(env: dict[str, str], name: str, *folders: Path | str) -> None:
    env[name] = os.pathsep.join([*map(str, folders), *filter(None, [env.get(name)])])


def _common(home: Home, spec: BuildSpec) -> dict[str, str]:
    env = _inherited(spec)
    if spec.managed:
        _prepend(env, "PATH", Path(sys.prefix, "bin"), Path(sys.base_prefix, "bin"))
    # torch brings its own CUDA runtime, which may be newer than the toolkit's.
    if not spec.torch and (home.tools / "cuda").is_dir():
        _prepend(env, "LD_LIBRARY_PATH", home.tools / "cuda" / "lib64")
    _prepend(env, "LD_LIBRARY_PATH", home.tools / "lib")
    return env


def job_count(spec: BuildSpec) -> int:
    return spec.jobs or len(os.sched_getaffinity(0))


def _stdlib_flags(spec: BuildSpec) -> tuple[list[str], list[str]]:
    """For compiling, and for linking."""
    if spec.stdlib != "libc++":
        return [], []
    if not (spec.torch or spec.uses_cuda):
        return ["-stdlib=libc++"], ["-stdlib=libc++"]
    # .cu files and torch still use libstdc++. It goes first, so that one runtime handles all exceptions.
    return ["-stdlib=libc++"], ["-nostdlib++", "-Wl,--no-as-needed", "-l:libstdc++.so.6", "-lc++"]


def shim_settings(home: Home, spec: BuildSpec) -> dict[str, list[str]]:
    """What the wrappers add. A `command` build gets its flags in variables instead."""
    if spec.system == "command":
        return {}
    compile_flags, link_flags = _stdlib_flags(spec)
    return {
        "cxx": spec.cxx_flags,
        "stdlib": compile_flags,
        "link": [*link_flags, *spec.link_flags],
        "nvcc": spec.nvcc_flags,
        "gencode": spec.gencode,
        "stand_in": spec.stand_in_targets,
        "ccbin": ["-ccbin", str(home.tools / "bin" / driver_names(spec)[1])],
    }


def build_environment(home: Home, spec: BuildSpec) -> dict[str, str]:
    env = _common(home, spec)
    cc, cxx = driver_names(spec)
    cuda_home, jobs = home.tools / "cuda", str(job_count(spec))
    _prepend(env, "PATH", home.tools / "bin", *([cuda_home / "bin"] if spec.managed else []))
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
    if spec.gencode:
        env |= {"TORCH_CUDA_ARCH_LIST": spec.torch_archs, "CUDAARCHS": spec.cmake_archs}
    if any(flag.endswith("-allow-unsupported-compiler") for flag in spec.nvcc_flags):
        env["TORCH_DONT_CHECK_COMPILER_ABI"] = "1"
    if spec.torch and (torch := torch_folder()):
        _prepend(env, "CMAKE_PREFIX_PATH", torch / "share" / "cmake")
        # ATen includes cusparse.h and others, which torch's wheels bring. Searched after the toolkit's own.
        if headers := sorted(torch.parent.glob("nvidia/*/include")):
            _prepend(env, "CPLUS_INCLUDE_PATH", *([cuda_home / "include"] if cuda_home.is_dir() else []), *headers)
    if spec.system != "command":
        return env | spec.env
    compile_flags, link_flags = _stdlib_flags(spec)
    search = [f"-L{cuda_home / 'lib64'}"] if spec.uses_cuda else []
    flags = {
        "CXXFLAGS": [*compile_flags, *spec.cxx_flags],
        "LDFLAGS": [*search, *link_flags, *spec.link_flags],
        "CUDAFLAGS": ["-ccbin", cxx, *spec.gencode, *spec.nvcc_flags],
    }
    own = {name: f"{spec.env.get(name, '')} {shlex.join(words)}".strip() for name, words in flags.items()}
    return env | spec.env | own


def torch_folder() -> Path | None:
    found = importlib.util.find_spec("torch")
    return Path(found.origin).parent if found and found.origin else None


def run_environment(home: Home, spec: BuildSpec) -> dict[str, str]:
    env = _common(home, spec) | spec.env
    artifacts = [home.source / name for name in json.loads((home.out / "artifacts.json").read_text())]
    _prepend(env, "PYTHONPATH", *import_roots(home, artifacts))
    if home.prebuilt.exists():
        # One library may look for another where the build left it, on the machine that built it.
        folders = dict.fromkeys(str(library.parent) for library in sorted(home.source.rglob("*.so*")))
        env["LD_LIBRARY_PATH"] = os.pathsep.join([env["LD_LIBRARY_PATH"], *folders])
    return env | {"BUILDMATRIX_ARTIFACTS": str(home.source)}


def import_roots(home: Home, artifacts: list[Path]) -> list[Path]:
    if home.unpacked_wheels.is_dir():
        return [home.unpacked_wheels]
    roots = []
    for artifact in artifacts:
        folder = artifact.parent
        while (folder / "__init__.py").exists() and folder != home.source:
            folder = folder.parent
        roots.append(folder)
    return [root for root in dict.fromkeys([home.source, home.source / "src", *roots]) if root.is_dir()]
