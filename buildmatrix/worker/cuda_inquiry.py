"""Asks CUDA whether it starts here, and on which GPUs. It makes no context, so it is in nobody's way.

This is a script that imports nothing of the worker: its text is given to the Python of an environment that may hold no
build yet. It reads one `protocol.AskCuda` from standard input, and prints one `protocol.CudaAnswer`.
"""

import ctypes
import json
import os
import subprocess
import sys
import uuid
from typing import Any

_NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
_COMPUTE_MODE, _MAJOR, _MINOR = 20, 75, 76  # of CUdevice_attribute
_MODES = {2: "Prohibited", 3: "Exclusive_Process"}  # of CUcomputemode, in nvidia-smi's words
_SMI_COLUMNS = ("index", "uuid", "name", "compute_cap", "driver_version")
_SMI_SECONDS = 30

Gpu = dict[str, Any]  # the fields of `protocol.GpuFacts`


class CudaDoesNotStart(Exception):
    """CUDA does not start. The message is its own reason."""


class Driver:
    """The calls to libcuda that need no context. Making one raises OSError if the library is not there."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL("libcuda.so.1")

    def _check(self, code: int) -> None:
        if code:
            text = ctypes.c_char_p()
            self._library.cuGetErrorString(code, ctypes.byref(text))
            raise CudaDoesNotStart(f"{(text.value or b'the driver gives no reason').decode()} (CUDA error {code})")

    def _number(self, function: str, *arguments: int) -> int:
        number = ctypes.c_int()
        self._check(getattr(self._library, function)(ctypes.byref(number), *arguments))
        return number.value

    def _uuid(self, function: str, device: int) -> uuid.UUID:
        raw = ctypes.create_string_buffer(16)
        self._check(getattr(self._library, function)(raw, device))
        return uuid.UUID(bytes=raw.raw)

    def gpus(self) -> list[Gpu]:
        """Return the GPUs that this process may use, in CUDA's order."""
        code = self._library.cuInit(0)
        if code == _NO_DEVICE:
            return []
        self._check(code)
        return [self._gpu(self._number("cuDeviceGet", number)) for number in range(self._number("cuDeviceGetCount"))]

    def _gpu(self, device: int) -> Gpu:
        name = ctypes.create_string_buffer(256)
        self._check(self._library.cuDeviceGetName(name, len(name), device))
        # The two differ only for a MIG instance.
        board, own = self._uuid("cuDeviceGetUuid", device), self._uuid("cuDeviceGetUuid_v2", device)
        major, minor, mode = (self._number("cuDeviceGetAttribute", a, device) for a in (_MAJOR, _MINOR, _COMPUTE_MODE))
        version = self._number("cuDriverGetVersion")
        return {
            "uuid": f"GPU-{own}" if own == board else f"MIG-{own}",
            "board": f"GPU-{board}",
            "name": name.value.decode(),
            "capability": f"{major}.{minor}",
            "driver": f"for CUDA {version // 1000}.{version % 1000 // 10}",
            "cuda": f"{version // 1000}.{version % 1000 // 10}",
            "mode": _MODES.get(mode, "Default"),
        }


def smi_rows(subject: str, *columns: str) -> list[list[str]]:
    """Return nvidia-smi's rows that have all these columns, or none if it is missing or fails."""
    command = ["nvidia-smi", f"--query-{subject}={','.join(columns)}", "--format=csv,noheader,nounits"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SMI_SECONDS, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.TimeoutExpired):
        return []
    rows = [[value.strip() for value in line.split(",")] for line in done.stdout.splitlines()]
    return [row for row in rows if len(row) == len(columns)] if done.returncode == 0 else []


def _listed_by_smi(rows: list[list[str]]) -> list[Gpu]:
    """Return the GPUs that CUDA_VISIBLE_DEVICES seems to allow. nvidia-smi numbers them in another order than CUDA."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None and not visible.startswith("MIG-"):
        chosen = [name.strip() for name in visible.split(",") if name.strip()]
        rows = [row for name in chosen for row in rows if name == row[0] or row[1].startswith(name)]
    modes = {row[0]: row[1] for row in smi_rows("gpu", "uuid", "compute_mode")} if rows else {}
    return [
        {"uuid": own, "board": own, "name": name, "capability": capability, "driver": driver}
        | {"mode": modes.get(own, "Default")}
        for _index, own, name, capability, driver in rows
    ]


def _find_gpus() -> tuple[list[Gpu], str | None]:
    """Return the GPUs, and why CUDA does not start on them. Where the driver names none, nvidia-smi may."""
    rows = smi_rows("gpu", *_SMI_COLUMNS)
    try:
        gpus = Driver().gpus()
    except AttributeError:  # the driver is older than one of its functions that we call
        return _listed_by_smi(rows), None
    except (OSError, CudaDoesNotStart) as error:
        gpus = _listed_by_smi(rows)
        return gpus, str(error) if gpus or isinstance(error, CudaDoesNotStart) else None
    versions = {row[1]: row[4] for row in rows}
    return [gpu | {"driver": versions.get(gpu["board"], gpu["driver"])} for gpu in gpus], None


def _problem_with(gpu: Gpu, uses_torch: bool, toolkit: str | None) -> str | None:
    """Return why the variant's own CUDA runtime cannot use a GPU that the driver offers."""
    if gpu["mode"] == "Prohibited":
        return "the GPU's compute mode is Prohibited"
    if uses_torch:
        try:
            import torch

            torch.cuda.init()
        except Exception as error:  # it raises several kinds, AssertionError among them
            return " ".join(str(error).split())
    if toolkit and gpu.get("cuda") and int(toolkit.partition(".")[0]) > int(gpu["cuda"].partition(".")[0]):
        return f"the driver is for CUDA {gpu['cuda']}, which is too old for a build with CUDA {toolkit}"
    return None


def main() -> None:
    """Answer the request on standard input."""
    request = json.loads(sys.stdin.readline())
    gpus, problem = _find_gpus()
    if gpus and not problem:
        problem = _problem_with(gpus[0], request["uses_torch"], request["toolkit"])
    print(json.dumps({"kind": "CudaAnswer", "gpus": gpus, "problem": problem}), flush=True)


if __name__ == "__main__":
    main()
