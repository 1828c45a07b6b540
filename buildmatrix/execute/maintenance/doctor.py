"""What this machine can do, and how to get the rest."""

import os
import platform
import shutil
import subprocess
from importlib.util import find_spec
from typing import NamedTuple

from buildmatrix.execute.backends.docker.engine import engine_errors, find_engine
from buildmatrix.execute.cache import Cache
from buildmatrix.matrix.recipe import DEFAULT_IMAGE
from buildmatrix.units import format_bytes
from buildmatrix.worker.building.wrappers.toolchain import compiler_version, nvcc_version, on_path, system_nvcc
from buildmatrix.worker.gpu import ask_cuda
from buildmatrix.worker.protocol import AskCuda

_ROOM_FOR_TORCH = 10 * 10**9
_PACKAGES = """
from importlib import metadata
found = {d.metadata["Name"].lower(): d.version for d in metadata.distributions() if d.metadata["Name"]}
print(*(f"{name} {found[name]}" for name in ("torch", "pytest", "pytest-benchmark") if name in found), sep=", ")
"""


class Ability(NamedTuple):
    """One thing that this machine can or cannot do."""

    name: str
    available: bool
    found: str
    fix: str


def abilities() -> list[Ability]:
    """Check each thing that some command needs. This installs and changes nothing."""
    is_supported = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    cache = Cache().root
    existing = next(folder for folder in (cache, *cache.parents) if folder.exists())
    free, cuda = shutil.disk_usage(existing).free, ask_cuda(AskCuda())
    gpus = [f"{gpu.name} ({gpu.capability}), driver {gpu.driver}" for gpu in cuda.gpus]
    nvcc = system_nvcc()
    compilers = [
        f"{name} {compiler_version(path)}" for name in ("g++", "clang++") if (path := next(on_path(name), None))
    ]
    python = shutil.which("python3")
    packages = (
        subprocess.run([python, "-c", _PACKAGES], capture_output=True, text=True).stdout.strip() if python else ""
    )
    return [
        Ability(
            "managed toolchains", is_supported, f"{platform.system()} {platform.machine()}", 'Set tools = "system".'
        ),
        Ability(
            "cache",
            free >= _ROOM_FOR_TORCH and os.access(existing, os.W_OK),
            f"{cache.parent}, {format_bytes(free)} free",
            "Point BUILDMATRIX_CACHE at a writable folder with 10 GB free.",
        ),
        *_docker(bool(gpus)),
        Ability(
            "GPU benchmarks",
            bool(cuda.usable),
            "; ".join(filter(None, [*gpus, cuda.problem])) or "no GPU",
            "Use a machine where nvidia-smi lists a GPU, and CUDA starts. Builds and host benchmarks need none.",
        ),
        Ability("gate and bisect", bool(shutil.which("git")), shutil.which("git") or "no git", "Install git."),
        Ability(
            "--executor slurm",
            bool(shutil.which("sbatch") and find_spec("submitit")),
            f"{shutil.which('sbatch') or 'no sbatch'}, {'submitit' if find_spec('submitit') else 'no submitit'}",
            "Use a cluster's login node, and pip install submitit.",
        ),
        Ability(
            "system nvcc",
            bool(nvcc),
            f"CUDA {nvcc_version(nvcc)}" if nvcc else "none on PATH",
            'Only for tools = "system": install the CUDA toolkit.',
        ),
        Ability(
            "system compilers",
            bool(compilers),
            ", ".join(compilers) or "none on PATH",
            'Only for tools = "system": install g++ or clang.',
        ),
        Ability(
            "system Python packages",
            "pytest-benchmark" in packages and "torch" in packages,
            packages or "none",
            'Only for tools = "system": pip install pytest pytest-benchmark, and torch if the project uses it.',
        ),
    ]


def _docker(has_gpu: bool) -> list[Ability]:
    engine = find_engine()
    if engine is None:
        return [
            Ability(
                "Docker", False, "no engine answers", "Start one, or set DOCKER_HOST. The local backend needs none."
            )
        ]
    image = os.environ.get("BUILDMATRIX_IMAGE") or DEFAULT_IMAGE
    with engine_errors():
        info, is_there = engine.api.info(), bool(engine.image_id(image))
    found = [
        Ability("Docker", True, f"engine {info['ServerVersion']}", ""),
        Ability("base image", is_there, image, "It is pulled on first use; with no registry, set BUILDMATRIX_IMAGE."),
    ]
    has_runtime = "nvidia" in info.get("Runtimes", {}) or bool(shutil.which("nvidia-container-cli"))
    toolkit = Ability(
        "GPU in containers", has_runtime, "NVIDIA Container Toolkit", "Install it, or use --backend local."
    )
    return [*found, toolkit] if has_gpu else found
