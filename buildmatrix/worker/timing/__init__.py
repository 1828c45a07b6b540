"""Runs the suite, and times one benchmark at a time.

In the agent, a `supervisor` starts the benchmark process and holds it to its time limits. That process is a pytest
`session`. When a test calls `benchmark`, the `fixture` gives the function to a `timer`, or its rounds to `pedantic`.
Both take samples with a `stopwatch`, and learn from `contention` what other programs took. `devices` finds the `gpus`
to wait for, and the `device_timer` times the work on them alone. `errors` says what an exception means for a test.

Nothing is timed in a `survey`, which finds a benchmark's kernels and keeps its `answers`, or in `profiling`, which
finds where a slow one spends its time. `seeding` gives each test the same inputs in every process.

The suite runs in a `view` of the variant's own tree, into which `launch` points the process. `own_code` steers its
imports there, and `origins` checks the result. `collection` and `names` say which tests there are.
"""
