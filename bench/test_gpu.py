"""The CUDA kernels and the readback."""

import fusedops
import references
import torch


def test_rms_norm(gpu, measure):
    x, weight = torch.randn(4096, 4096, device=gpu), torch.rand(4096, device=gpu)
    measure(fusedops.rms_norm, references.rms_norm, x, weight, 1e-6, rtol=1e-4, atol=1e-5)


def test_cross_entropy(gpu, measure):
    logits, labels = torch.randn(1024, 32000, device=gpu), torch.randint(32000, (1024,), device=gpu)
    measure(fusedops.cross_entropy, references.cross_entropy, logits, labels, rtol=1e-4, atol=1e-4)


def test_batched_qr(gpu, measure):
    matrices = torch.randn(4096, 8, 8, device=gpu) + 8 * torch.eye(8, device=gpu)
    measure(fusedops.batched_qr, references.batched_qr, matrices, rtol=1e-3, atol=1e-3)


def test_read_back(gpu, measure):
    measure(fusedops.read_back, references.read_back, torch.randn(1 << 20, device=gpu))
