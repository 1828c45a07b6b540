"""Runs the suite, and times one benchmark at a time.

In the agent, a `supervisor` starts the benchmark process and holds it to its time limits. That process is a pytest
`session`. When a test calls `benchmark`, the `fixture` gives the function to a `timer`, or its rounds to `pedantic`.
Both take samples with a `stopwatch`, which waits for the GPU through a `device`, and learn from `contention` what other
programs took. `profiling` finds where a slow benchmark spends its time.

The suite runs in a `view` of the variant's own tree, into which `launch` points the process. `own_code` steers its
imports there, and `origins` checks the result. `collection` and `names` say which tests there are.
"""
