"""This machine, as a plan may ask about it."""

from buildmatrix.matrix.plan import Host
from buildmatrix.worker.building.toolchain import nvcc_version, system_nvcc
from buildmatrix.worker.machine import visible_gpus


def _capabilities() -> list[int]:
    return [int(digits) for gpu in visible_gpus() if (digits := gpu["capability"].replace(".", "")).isdigit()]


def _system_cuda() -> str | None:
    nvcc = system_nvcc()
    return ".".join(nvcc_version(nvcc).split(".")[:2]) if nvcc else None


THIS_MACHINE = Host(_capabilities, _system_cuda)
