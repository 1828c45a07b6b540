"""Work whose true time or memory is known by other means, and noted as `truth`."""

from statistics import median

import torch

BYTES = 64 << 20


def test_timer(gpu, benchmark):
    # Milliseconds on the GPU, microseconds to launch: a timer that doesn't wait is off a hundredfold.
    x = torch.randn(4096, 4096, device=gpu)
    benchmark(torch.mm, x, x)
    events = [torch.cuda.Event(enable_timing=True) for _ in range(21)]
    for event in events:
        torch.mm(x, x)
        event.record()
    torch.cuda.synchronize()
    benchmark.extra_info["truth"] = median(events[i].elapsed_time(events[i + 1]) for i in range(20)) / 1000


def test_gpu_memory(gpu, benchmark):
    result = benchmark(torch.ones, BYTES, dtype=torch.uint8, device=gpu)
    benchmark.extra_info["truth"] = result.nbytes


def test_cpu_memory(benchmark):
    result = benchmark(torch.ones, BYTES, dtype=torch.uint8)
    benchmark.extra_info["truth"] = result.nbytes
