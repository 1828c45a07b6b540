"""NVIDIA's containers and code, and what its GPUs and drivers make of them."""
