"""The timer, against a simulated asynchronous GPU and a simulated clock."""

import os
import warnings
from types import SimpleNamespace

import pytest

from buildmatrix.worker import gpu, gpu_state
from buildmatrix.worker.protocol import GpuReading
from buildmatrix.worker.timing.errors import classify
from buildmatrix.worker.timing.gpu import device_timer
from buildmatrix.worker.timing.gpu.gpus import GpuInUse
from buildmatrix.worker.timing.gpu.kernel_trace import traced
from buildmatrix.worker.timing.sampling import stopwatch
from buildmatrix.worker.timing.sampling import timer as timing
from buildmatrix.worker.timing.sampling.profiling import self_time_samples
from buildmatrix.worker.timing.sampling.stopwatch import Call, Stopwatch


class SimulatedGpu(GpuInUse):
    def __init__(self):
        self.now = self.busy_until = 0.0
        self.compiled = self.cache_is_warm = False

    def queue(self, seconds):
        self.busy_until = max(self.now, self.busy_until) + seconds

    def kernel(self):
        self.now += 1e-6 if self.compiled else 0.5
        self.queue(1e-4 if self.cache_is_warm else 3e-4)
        self.compiled = self.cache_is_warm = True

    def synchronize(self):
        self.now = max(self.now, self.busy_until)

    def clear_l2(self):
        self.queue(2e-3)
        self.cache_is_warm = False

    hold = queue

    def record(self):
        return max(self.now, self.busy_until)

    def has_reached(self, event):
        return event <= self.now

    def seconds_between(self, start, end):
        return end - start

    def reset_peak_memory(self):
        return 1024

    def peak_memory(self):
        return 5120


@pytest.fixture
def simulated(monkeypatch):
    device = SimulatedGpu()
    for module in (timing, stopwatch, device_timer):
        monkeypatch.setattr(module, "perf_counter", lambda: device.now)
    return device


@pytest.mark.parametrize(("clear_l2", "seconds"), [(False, 1e-4), (True, 3e-4)])
def test_the_timer_waits_for_the_kernel_and_nothing_else(simulated, clear_l2, seconds):
    simulated.queue(9.0)  # the test's own set-up, still running
    timer = timing.Timer(Call(simulated.kernel, (), {}), Stopwatch(clear_l2, find_gpus=lambda: (simulated,)))
    facts = timer.prepare()
    assert (facts.first_call, facts.gpu_memory) == (pytest.approx(0.5, rel=0.01), 4096)
    turn = timer.turn()
    assert turn.samples == pytest.approx([seconds] * len(turn.samples), rel=0.02)
    assert turn.device_samples[-1] == pytest.approx(seconds)


def test_a_call_that_synchronises_gets_no_device_time(simulated):
    def call():
        simulated.kernel()
        simulated.synchronize()

    timer = timing.Timer(Call(call, (), {}), Stopwatch(find_gpus=lambda: (simulated,)))
    assert timer.prepare().no_device_time == device_timer.SYNCHRONISES
    assert timer.turn().device_samples == []


def test_cpu_memory_is_each_calls_own_and_gpu_memory_is_not_invented():
    calls = [Call(lambda n: len(b"x" * n), (size,), {}) for size in (80 << 20, 10)]
    large, small = (timing.Timer(call, Stopwatch()).prepare() for call in calls)
    assert large.cpu_memory == pytest.approx(80 << 20, rel=0.05)
    assert small.cpu_memory < 2 << 20
    assert large.gpu_memory is None


@pytest.mark.parametrize(
    ("error", "status"),
    [(RuntimeError("CUDA out of memory. Tried to allocate"), "oom"), (AssertionError("nan"), "incorrect"),
     (RuntimeError("no kernel image is available for execution"), "skipped"), (KeyError("x"), "error")],
)  # fmt: skip
def test_errors_become_cells(error, status):
    assert classify(error, is_benchmark=True, phase="call").status == status


@pytest.mark.parametrize(
    "text",
    [
        "CUDA-capable device(s) is/are busy or unavailable",
        "the provided PTX was compiled with an unsupported toolchain.",
    ],
)
def test_a_plain_test_is_not_blamed_for_the_machine(text):
    outcome = classify(RuntimeError(f"CUDA error: {text}"), is_benchmark=False, phase="call")
    assert (outcome.skip, outcome.reason) == ("refused by CUDA", f"CUDA refuses it: CUDA error: {text}")


def test_gpus_and_their_processes_are_read_from_nvidia_smi(tmp_path, monkeypatch):
    (tmp_path / "nvidia-smi").write_text("""#!/bin/sh
case "$1" in
*compute-apps*) printf 'GPU-b, 1\\nGPU-b, 2\\nGPU-a, 3\\n';;
*) printf '0, GPU-a, Tesla T4, 7.5, 580.1\\n1, GPU-b, NVIDIA H100, 9.0, 580.1\\n';;
esac""")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    assert [found.name for found in gpu.visible_gpus()] == ["NVIDIA H100"]
    monkeypatch.setattr(gpu_state, "_open", lambda board: "handle")
    for is_inside in (False, True):
        monkeypatch.setattr(gpu_state, "_is_in_a_container", lambda: is_inside)  # noqa: B023
        assert gpu_state.count_processes("GPU-b") == GpuReading(processes=2, sees_all_processes=not is_inside)


def test_the_profiler_needs_nothing_that_torch_2_1_lacks_and_its_warnings_fail_no_suite(recwarn):
    def event(name, start, end):
        return SimpleNamespace(
            name=name, device_type=1, device_index=0, time_range=SimpleNamespace(start=start, end=end)
        )

    events = [event("late", 7, 9), event("early", 1, 4)]
    profile = SimpleNamespace(start=lambda: warnings.warn("cycles", stacklevel=1), stop=int, events=lambda: events)
    kinds = SimpleNamespace(CUDA=1)
    profiler = SimpleNamespace(profile=lambda activities: profile, ProfilerActivity=kinds)
    warnings.simplefilter("error")
    with traced(SimpleNamespace(profiler=profiler, autograd=SimpleNamespace(DeviceType=kinds))) as runs:
        pass
    assert [(run.name, round(1e6 * (run.end - run.start))) for run in runs] == [("early", 3), ("late", 2)]


def test_only_samples_inside_the_call_count():
    stacks = "a (x.py);_sample (t.py);f(int) (l.so);0x1 (libc.so) 3\na (x.py);_sample (t.py);g (l.so) 1\npoll (s.py) 50"
    assert self_time_samples(stacks) == {"f(int)": 3, "g": 1}


def test_the_timing_frame_is_found_under_its_qualified_name():
    outer = "a (x.py);Stopwatch.take_sample (s.py)"
    assert self_time_samples(f"{outer};Stopwatch._sample (s.py);f (l.so) 3\n{outer};current_device (d.py) 1") == {
        "f": 3
    }
