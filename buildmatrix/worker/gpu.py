"""The GPU as seen from a process of its own: whether CUDA starts, and on which GPUs."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from . import cuda_inquiry
from .processes import describe_exit
from .protocol import AskCuda, CudaAnswer, GpuFacts
from .spec import BuildSpec

PROBLEM_OUTSIDE = "BUILDMATRIX_GPU_PROBLEM"  # the variable that tells a container why it was given no GPU
_INQUIRY_SECONDS = 300  # importing torch from a cold disk


def inquiry_command(python: str) -> list[str]:
    """Return the command with which this Python answers one `AskCuda`."""
    return [python, "-c", Path(cuda_inquiry.__file__).read_text()]


def inquiry_for(spec: BuildSpec) -> AskCuda:
    """Return the question for a variant. A probe's libraries are empty, so it does not wait for torch's answer."""
    return AskCuda(bool(spec.torch) and not spec.stubbed, spec.cuda if spec.uses_cuda else None)


def ask_cuda(request: AskCuda, python: str = sys.executable, env: Mapping[str, str] | None = None) -> CudaAnswer:
    """Return what CUDA says to a new process of this Python, with these variables."""
    try:
        done = subprocess.run(
            inquiry_command(python),
            input=request.to_line(),
            capture_output=True,
            env=env,
            cwd="/",
            timeout=_INQUIRY_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return CudaAnswer([], f"CUDA did not answer within {_INQUIRY_SECONDS} s")
    for line in done.stdout.splitlines():
        if line.startswith(b'{"kind": "CudaAnswer"'):
            answer = json.loads(line)
            return CudaAnswer([GpuFacts(**gpu) for gpu in answer["gpus"]], answer["problem"])
    return CudaAnswer([], f"the process that started CUDA ended with {describe_exit(done.returncode)}")


def visible_gpus() -> list[GpuFacts]:
    """Return the GPUs that this process's variables allow, in CUDA's order."""
    return ask_cuda(AskCuda()).gpus
