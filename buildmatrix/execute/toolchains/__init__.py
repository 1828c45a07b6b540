"""Installs a variant's tools: compilers, nvcc and Python from conda-forge, and torch with pip."""
