"""Readers for other tools' result files. Each turns one file into the cells of one process."""
