"""Lets `python -m buildmatrix` run the command line."""

from buildmatrix.cli.main import console

console()
