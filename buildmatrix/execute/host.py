"""This machine, as a plan may ask about it."""

from buildmatrix.matrix.plan import Host
from buildmatrix.worker.building.wrappers.toolchain import nvcc_version, system_nvcc
from buildmatrix.worker.gpu import visible_gpus


def _capabilities() -> list[int]:
    """Return each visible GPU's compute capability, with 8.6 as 86."""
    capabilities = [gpu.capability.replace(".", "") for gpu in visible_gpus()]
    return [int(digits) for digits in capabilities if digits.isdigit()]


def _system_cuda() -> str | None:
    """Return the major and minor version of the installed CUDA toolkit, like "12.9", if there is one."""
    nvcc = system_nvcc()
    if not nvcc:
        return None
    major_and_minor = nvcc_version(nvcc).split(".")[:2]
    return ".".join(major_and_minor)


THIS_MACHINE = Host(_capabilities, _system_cuda)
