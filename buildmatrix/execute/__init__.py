"""Builds and benchmarks variants on a backend, and writes the run folder."""
