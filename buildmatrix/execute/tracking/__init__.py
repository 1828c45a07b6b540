"""Adds a commit to a history.

`tracker` runs one night. It finds the reference with `ancestors`, measures the two commits with `measurer`, and hands
what got worse to `tracer`, which bisects. `tool_locks` lets the reference be built with the tools that it had.
"""
