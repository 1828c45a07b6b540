"""Real torch, the real example and `check-gpu` on the stand-in for CUDA."""

import json
import shutil
import subprocess

import pytest
from projects import CUDA_COMMAND, LOAD, ROOT, buildmatrix, in_process

from buildmatrix.execute.experiments import gpu_check

pytestmark = pytest.mark.example

SOURCE = """
__global__ void timed(float* x) { x[0] = VALUE; }
__global__ void untimed(float* x) { x[1] = VALUE; }
extern "C" void launch() { timed<<<500 * VALUE, 1>>>(nullptr); }
"""
SUITE = """
import torch
def test_kernel(benchmark):
    torch.zeros(1, device="cuda")
    benchmark(library.launch)
def test_second(benchmark):
    benchmark(torch.empty(1 << 24, device="cuda:1").add_, 1)
@pytest.mark.parametrize("again", [1, 2])
def test_large(again):
    torch.empty(3 << 30, dtype=torch.uint8, device="cuda")
"""


def torch_project(project, machine, bench=""):
    project.write({"kernel.cu": f"#define VALUE 1\n{SOURCE}", "suite/test_gpu.py": LOAD + SUITE})
    tables = f'[matrix]\ntorch = "2.14.1"\narchs = "8.0"\n[bench]\nsuite = "suite"\n{bench}'
    return project.recipe(CUDA_COMMAND, machine.project_env + tables)


def test_a_slowdown_names_its_kernel_and_an_untimed_one_is_pointed_out(project, gpu_machine):
    machine = gpu_machine(gpus=2)
    torch_project(project, machine, 'time_budget = "15 s"\n[gate]\nbuild_time = "900%"').commit()
    result = project.write({"kernel.cu": f"#define VALUE 4\n{SOURCE}"})("gate", "--base", "main", **machine.env)
    assert (result.code, result.delta("device_time", "test_kernel")["kernels"]) == (1, ["timed(float*)"])
    assert "No benchmark runs untimed" in result.findings.replace("`", "")
    assert result.delta("runtime", "test_second")["head"] > 100e-6
    assert "one at a time" not in result.err, "the blocks that torch had cached were freed between tests"


SIDE_STREAMS = """
import pytest, torch
def test_joined(benchmark):
    stream = torch.cuda.Stream()
    def call():
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10_000)  # far shorter than its launch, so that only the profiler can tell
        torch.cuda.current_stream().wait_stream(stream)
        library.launch()
    benchmark(call)
def test_own_stream(benchmark):
    stream = torch.cuda.Stream()
    def call():
        with torch.cuda.stream(stream):
            torch.empty(9, device="cuda").add_(1)
        stream.synchronize()
    benchmark(call)
@pytest.mark.parametrize("size", [2_076_000, 2_097_152])
def test_memory(benchmark, size):
    benchmark(lambda: torch.empty(size, dtype=torch.uint8, device="cuda").add_(1))
"""


def test_the_profiler_checks_device_time_and_memory_is_what_was_asked_for(project, gpu_machine):
    machine = gpu_machine()
    torch_project(project, machine, 'time_budget = "1 s"\nclear_l2 = true')
    project.write({"suite/test_gpu.py": LOAD + SIDE_STREAMS, "pytest.ini": "[pytest]\nfilterwarnings = error"})
    result = project("run", **machine.env)
    joined, own, small, large = result.json["variants"][0]["tests"].values()
    assert (joined["status"], joined["device_time"], own["device_time"]) == ("ok", None, None)
    assert "the profiler saw its kernels take far longer" in result.findings
    assert "its kernels run on another stream" in result.findings
    assert (small["gpu_memory"], large["gpu_memory"]) == (2_076_000, 2_097_152)
    assert small["device_time"] > 0


def test_torch_says_why_it_cannot_use_a_required_gpu(project, gpu_machine):
    machine = gpu_machine(cuda=12080)
    result = torch_project(project, machine, "require_gpu = true")("run", **machine.env)
    assert result.code == 4
    assert "driver on your system is too old" in " ".join(result.err.split())


@pytest.fixture
def torch_on_the_path(cache, project, nvcc):
    """The folders to put on PATH for a machine that has torch, pytest and nvcc of its own."""
    project.write({"kernel.cu": "", "suite/test_a.py": "def test_a(): pass"})
    project.recipe(CUDA_COMMAND, '[matrix]\ntorch = "2.14.1"\narchs = "8.0"\n[bench]\nsuite = "suite"')
    buildmatrix("probe", "--backend", "local", cwd=project.path)
    environments = [path.parent for path in cache.root.glob("tools/venv-*/bin/python3")]
    return [next(bin for bin in environments if has_torch(bin)), nvcc.bin]


def has_torch(bin):
    return not subprocess.run([bin / "python3", "-c", "import torch, pytest_benchmark"], capture_output=True).returncode


def test_check_gpu_drives_the_example(gpu_machine, torch_on_the_path, tmp_path, monkeypatch):
    machine = gpu_machine(gpus=2)
    (tmp_path / "sitecustomize.py").write_text(f"import ctypes; ctypes.CDLL('{machine.library}', ctypes.RTLD_GLOBAL)")
    path = ":".join([*map(str, torch_on_the_path), machine.env["PATH"]])
    for name, value in (machine.env | {"PATH": path, "PYTHONPATH": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    # As shipped, but for one block of processes, and for a reference that needs cuBLAS, which is not modelled.
    for folder in ("recipes", "bench"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    recipe = tmp_path / "recipes/gpu-check/gpu-check.toml"
    recipe.write_text(recipe.read_text().replace('"4 min"', '"1 s"'))
    references = tmp_path / "bench/references.py"
    references.write_text(references.read_text().replace('torch.linalg.qr(matrices, mode="r").R', "matrices.triu()"))
    monkeypatch.setattr(gpu_check, "RECIPE", recipe)

    result = in_process("check-gpu", "--out", tmp_path / "out", "--format", "json")
    assert [check for check in result.json["checks"] if not check["passed"]] == []
    assert (result.code, result.json["not_checked"]) == (0, [])
    sent = json.loads((tmp_path / "out/check-gpu.json").read_text())
    assert (sent["checks"], sent["run"]["variants"][0]["machine"]["gpu"]["name"]) == (
        result.json["checks"],
        "Stand-in 1",
    )
