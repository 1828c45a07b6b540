"""Finds the GPUs that a suite uses, waits for them, and reads their clocks."""
