"""Drives the benchmark processes, and turns their replies into cells."""
