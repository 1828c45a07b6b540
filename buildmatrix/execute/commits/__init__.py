"""Measures any two commits as a gate does, and searches a line of them. `bisect` and `track` both work through it."""
