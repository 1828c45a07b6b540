"""Shows a build the variant's GPUs, in the ways in which it may ask other than through torch (see hooks/)."""

import os
import sys

from .settings import read_settings

CAPABILITY_MARKER = "capability-was-asked"
HEADER = "shown_gpus.h"
_SMALL_PROGRAM_BYTES = 16_000
_MEMORY_MIB = 81_920
_DRIVER = "580.00"
_HEADER_TEXT = """#include <cuda_runtime.h>
#include <string.h>
static const int shown_gpus[] = {%s};
static inline cudaError_t shown_count(int *count) { *count = sizeof shown_gpus / sizeof(int); return cudaSuccess; }
static inline cudaError_t shown_properties(struct cudaDeviceProp *properties, int index) {
  memset(properties, 0, sizeof *properties);
  properties->major = shown_gpus[index] / 10;
  properties->minor = shown_gpus[index] %% 10;
  return cudaSuccess;
}
#undef cudaGetDeviceProperties
#define cudaGetDeviceProperties shown_properties
#define cudaGetDeviceCount shown_count
"""


def header_text(gpus: dict[str, int]) -> str:
    """Return a header with which a small program that asks the CUDA runtime is told of these GPUs."""
    return _HEADER_TEXT % ", ".join(map(str, gpus.values()))


def asks_the_runtime(source: str) -> bool:
    """Return whether a file is a small program that asks what GPUs there are, as CMake's for "native" does."""
    if os.path.basename(source) == "CMakeCUDACompilerABI.cu":
        return True
    if not os.path.isfile(source) or os.path.getsize(source) > _SMALL_PROGRAM_BYTES:
        return False
    with open(source, "rb") as file:
        return b"cudaGetDeviceProperties" in file.read()


def nvidia_smi(gpus: dict[str, int], words: list[str]) -> list[str]:
    """Return the lines that nvidia-smi would print for these arguments."""
    options: dict[str, str] = {}
    for word, following in zip(words, [*words[1:], ""], strict=False):
        name, equals, value = word.partition("=")
        options[name] = value if equals else following
    rows = [_row(index, name, capability) for index, (name, capability) in enumerate(gpus.items())]
    if chosen := options.get("-i") or options.get("--id"):
        rows = [row for row in rows if row["index"] in chosen.split(",")]
    if "--query-gpu" not in options:
        listed = [f"GPU {row['index']}: {row['name']} (UUID: {row['uuid']})" for row in rows]
        return listed if {"-L", "--list-gpus"} & set(options) else [f"NVIDIA-SMI Driver Version: {_DRIVER}", *listed]
    columns = [column.strip().removeprefix("gpu_") for column in options["--query-gpu"].split(",")]
    style = options.get("--format", "")
    lines = [", ".join(row.get(column, "[N/A]") for column in columns) for row in rows]
    if "nounits" in style:
        lines = [line.replace(" MiB", "") for line in lines]
    return lines if "noheader" in style else [", ".join(columns), *lines]


def _row(index: int, name: str, capability: int) -> dict[str, str]:
    return {
        "index": str(index),
        "name": name,
        "uuid": f"GPU-{index:08}",
        "compute_cap": f"{capability // 10}.{capability % 10}",
        "driver_version": _DRIVER,
        "memory.total": f"{_MEMORY_MIB} MiB",
        "memory.free": f"{_MEMORY_MIB} MiB",
    }


def main() -> int:
    """Stand in for a program. The arguments are the tools folder, the program's name and its own arguments."""
    tools, program, *words = sys.argv[1:]
    gpus = read_settings(tools)["gpus"]
    if program != "nvidia-smi" or "compute_cap" in " ".join(words):
        open(os.path.join(tools, CAPABILITY_MARKER), "a").close()
    print("\n".join(nvidia_smi(gpus, words)) if program == "nvidia-smi" else ",".join(map(str, gpus.values())))
    return 0
