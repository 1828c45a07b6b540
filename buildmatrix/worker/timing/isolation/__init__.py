"""Gives a benchmark process its own variant's files, folders and modules, and no others."""
