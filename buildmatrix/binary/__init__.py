"""Reads sizes, targets and kernels from built files, with no CUDA toolkit."""
