"""Says what an exception means for a test: a wrong answer, an error, a lack of memory, or a fault of the machine's."""

import re

import pytest

from ..protocol import NO_CODE, Outcome

REASON_CHARACTERS = 300
_OUT_OF_MEMORY = re.compile(
    r"out of memory|can't allocate memory|cannot allocate memory|bad_alloc|_STATUS_ALLOC_FAILED"
    r"|cudaErrorMemoryAllocation|CUDA_ERROR_OUT_OF_MEMORY",
    re.IGNORECASE,
)
_NO_CODE = re.compile(r"no kernel image is available|cudaErrorNoKernelImageForDevice|CUDA_ERROR_NO_BINARY_FOR_GPU")
# CUDA's texts and names for what the machine may cause. It is head's fault only where the base runs.
_OF_THE_MACHINE = re.compile(
    r"busy or unavailable|cudaErrorDevicesUnavailable|CUDA_ERROR_DEVICE_UNAVAILABLE"
    r"|PTX was compiled with an unsupported toolchain|cudaErrorUnsupportedPtxVersion|CUDA_ERROR_UNSUPPORTED_PTX_VERSION"
    r"|driver version is insufficient|cudaErrorInsufficientDriver|NVIDIA driver on your system is too old"
    r"|unsupported display driver / cuda driver combination|forward compatibility was attempted"
    r"|system not yet initialized|uncorrectable (ECC|NVLink) error|MPS (client|server) |PTX JIT compiler library"
)


def summary(error: BaseException) -> str:
    """Return an error's type and the start of its message, on one line."""
    message = " ".join(str(error).split())[:REASON_CHARACTERS]
    return f"{type(error).__name__}: {message}".rstrip(": ")


def classify(error: BaseException, is_benchmark: bool, phase: str) -> Outcome:
    """Return the outcome of a test that raised this error in this phase: "setup", "call" or "teardown".

    After all but a failed assertion, a CUDA context or a heap can't be trusted, so the next test gets a new process.
    """
    reason = summary(error)
    if _NO_CODE.search(str(error)):
        return Outcome("skipped", NO_CODE, needs_new_process=True)
    if line := next(filter(_OF_THE_MACHINE.search, str(error).splitlines()), None):
        reason = f"CUDA refuses it: {line.strip()[:REASON_CHARACTERS]}"
        return Outcome("skipped", reason, needs_new_process=True, skip="refused by CUDA")
    if isinstance(error, AssertionError | pytest.fail.Exception):
        return Outcome("incorrect", reason)
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(reason) or "OutOfMemory" in type(error).__name__:
        return Outcome("oom", reason, needs_new_process=True)
    if phase == "call" and not is_benchmark:
        return Outcome("incorrect", reason, needs_new_process=True)
    return Outcome("error", reason, needs_new_process=True)
