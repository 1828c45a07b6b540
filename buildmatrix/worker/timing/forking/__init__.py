"""Starts benchmark processes as forks of one parent that has imported torch, which is most of a fresh start.

A variant's first process is fresh, and `observing` notes how it came by torch. Variants that did so alike can share a
`parent`, which their agents reach through `requesting`. `child` makes a fork into that variant's process.
"""
