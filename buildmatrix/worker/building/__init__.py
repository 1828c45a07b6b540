"""Runs one timed build behind compiler wrappers, and finds what it wrote."""
