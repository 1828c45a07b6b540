"""Fused kernels and host operations, registered as torch.ops.fusedops."""

from pathlib import Path

import torch

torch.ops.load_library(str(next(Path(__file__).parent.glob("_C*.so"))))

rms_norm = torch.ops.fusedops.rms_norm
cross_entropy = torch.ops.fusedops.cross_entropy
batched_qr = torch.ops.fusedops.batched_qr
read_back = torch.ops.fusedops.read_back
line_lengths = torch.ops.fusedops.line_lengths
count_distinct = torch.ops.fusedops.count_distinct
sorted_copy = torch.ops.fusedops.sorted_copy
