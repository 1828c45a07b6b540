"""Runs the suite, and times one benchmark at a time."""
