"""Work whose true time or memory is known by other means, and noted as `truth`."""

import time
from statistics import median

import pytest
import torch

BYTES = 64 << 20
LONG_CYCLES = 4_000_000  # about 2 ms
SHORT_CYCLES = 200_000
SLOW_LAUNCH_SECONDS = 500e-6


def spin(cycles, device=0):
    with torch.cuda.device(device):
        torch.cuda._sleep(cycles)


def spin_slowly_launched():
    deadline = time.perf_counter() + SLOW_LAUNCH_SECONDS
    while time.perf_counter() < deadline:
        pass
    spin(SHORT_CYCLES)


def seconds_of_spin(cycles, device=0):
    with torch.cuda.device(device):
        events = [torch.cuda.Event(enable_timing=True) for _ in range(21)]
        spin(LONG_CYCLES, device)  # so that the rest is queued before it starts
        for event in events:
            spin(cycles, device)
            event.record()
        torch.cuda.synchronize()
    return median(events[i].elapsed_time(events[i + 1]) for i in range(20)) / 1000


@pytest.fixture
def started(gpu):
    return torch.zeros(1, device=gpu)


def test_timer(started, benchmark):
    # Milliseconds on the GPU, microseconds to launch: a timer that doesn't wait is off a hundredfold.
    benchmark(spin, LONG_CYCLES)
    benchmark.extra_info["truth"] = seconds_of_spin(LONG_CYCLES)


def test_device_timer(started, benchmark):
    benchmark(spin_slowly_launched)
    benchmark.extra_info["truth"] = seconds_of_spin(SHORT_CYCLES)


def test_device_timer_of_the_driver(started, benchmark, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "is_initialized", lambda: False)  # as in a suite that does not use torch
        benchmark(spin_slowly_launched)
    benchmark.extra_info["truth"] = seconds_of_spin(SHORT_CYCLES)


def test_triton(started, benchmark):
    testing = pytest.importorskip("triton.testing", reason="Triton is not installed")
    benchmark(spin, LONG_CYCLES)
    benchmark.extra_info["truth"] = testing.do_bench(lambda: spin(LONG_CYCLES), return_mode="median") / 1000


def test_second_gpu(started, benchmark):
    if torch.cuda.device_count() < 2:
        pytest.skip("there is only one")
    torch.zeros(1, device="cuda:1")
    benchmark(spin, LONG_CYCLES, device=1)
    benchmark.extra_info["truth"] = seconds_of_spin(LONG_CYCLES, device=1)


def test_call_that_synchronises(started, benchmark):
    benchmark(started.item)


def on_a_side_stream(stream, forks, joins):
    if forks:
        stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        spin(SHORT_CYCLES)
    if joins:
        torch.cuda.current_stream().wait_stream(stream)
    spin(SHORT_CYCLES // 4)


def test_forked_and_joined(started, benchmark):
    benchmark(on_a_side_stream, torch.cuda.Stream(), forks=True, joins=True)
    benchmark.extra_info["truth"] = seconds_of_spin(SHORT_CYCLES) + seconds_of_spin(SHORT_CYCLES // 4)


def test_joined_without_a_fork(started, benchmark):
    benchmark(on_a_side_stream, torch.cuda.Stream(), forks=False, joins=True)


def test_never_joined(started, benchmark):
    benchmark(on_a_side_stream, torch.cuda.Stream(), forks=False, joins=False)


def test_host_call(started, benchmark):
    benchmark(sum, range(100))
    # For the check that the GPU which is named is the one in use.
    benchmark.extra_info["uuid_start"] = int(str(torch.cuda.get_device_properties(0).uuid)[:8], 16)


def test_gpu_memory(gpu, benchmark):
    result = benchmark(torch.ones, BYTES, dtype=torch.uint8, device=gpu)
    benchmark.extra_info["truth"] = result.nbytes


def test_cpu_memory(benchmark):
    result = benchmark(torch.ones, BYTES, dtype=torch.uint8)
    benchmark.extra_info["truth"] = result.nbytes
