"""Reads device code for AMD GPUs."""
