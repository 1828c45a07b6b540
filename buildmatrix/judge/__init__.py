"""Turns a run's records into deltas and a verdict. Reports only word what is decided here.

Start at `comparison.compare(run)`. It finds what became of each variant (`outcomes`), and compares each planned pair
(`pairs`): its files (`sizes`, `binaries`, `flags`), what it cost to build (`build_cost`) and its benchmarks
(`timings`, by the statistical `rules`). Each result is a `Delta`, which `budgets` holds
against its limit. `account` checks that a delta answers each planned comparison, without which nothing passes.
`changes` and `causes` pick the deltas worth telling, and explain them.
"""
