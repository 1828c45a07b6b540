"""Runs the suite on built variants, in blocks of fresh processes.

A *block* is one fresh benchmark process for each of a few variants. Its processes go through the tests together, and
take short *turns* at each benchmark, so that a drifting machine affects them alike. One test's result in one process
is a *cell*.

`scheduler.Scheduler` is the way in. It asks the `agenda` which blocks are needed, takes a `driver` for each variant
from the `pool`, runs each `block`, and records it. When nothing is left to decide, it takes the `surveys`, and
profiles the `slowdowns`.
"""
