"""A stand-in for CUDA, which real torch and real builds of nvcc's run on. The product knows nothing of it.

It is one library that is loaded ahead of libcudart, libcuda and CUPTI, an NVML and an nvidia-smi. It follows CUDA's
documents on the cost of a launch, lazy loading, streams, events, resets, several devices, memory that processes share,
exclusive mode and errors.
Kernels compute nothing, and cuBLAS, graphs and caches are not modelled. No time that is taken on it is a GPU's.
"""

import os
import shutil
import subprocess
from pathlib import Path

SOURCE = Path(__file__).parent
LIBRARY = "libcuda.so.1"
SETTINGS = {
    "gpus": 1,
    "arch": 80,
    "cuda": 13000,  # the driver's
    "ptx": 90,  # the newest that the driver compiles
    "memory": 4 << 30,
    "launch_ns": 8000,
    "load_ns": 500_000,  # of a kernel, at its first launch
    "exclusive": 0,
    "mig": 0,
    "power_cap": 0,
}


def build(folder, *includes):
    """Compile the library and nvidia-smi into a folder, given the folders of CUDA's and CUPTI's headers."""
    compiler = ["g++", "-std=c++20", "-O1", *(f"-isystem{path}" for path in includes)]
    parts = [SOURCE / f"{name}.cpp" for name in ("runtime", "kernels", "driver", "profiler")]
    library = ["-shared", "-fPIC", f"-Wl,-soname,{LIBRARY}", "-o", folder / LIBRARY]
    subprocess.run([*compiler, *parts, *library], check=True)
    subprocess.run([*compiler, SOURCE / "nvidia_smi.cpp", "-o", folder / "nvidia-smi"], check=True)
    nvml = ["-shared", "-fPIC", "-fvisibility-inlines-hidden", "-o", folder / "libnvidia-ml.so.1"]
    subprocess.run([*compiler, SOURCE / "nvml.cpp", *nvml], check=True)
    return folder


class Machine:
    """A made-up machine in a folder of its own. `env` is for the command, and `project_env` for its recipe."""

    def __init__(self, built, folder, **settings):
        shutil.copytree(built, folder)
        (folder / "tenants").mkdir()
        (folder / "settings").write_text("".join(f"{k} {int(v)}\n" for k, v in (SETTINGS | settings).items()))
        self.log = folder / "log"
        self.library = folder / LIBRARY
        self.env = {"PATH": f"{folder}:{os.environ['PATH']}", "LD_LIBRARY_PATH": str(folder)}
        self.project_env = f'env = {{ LD_PRELOAD = "{self.library}" }}\n'
