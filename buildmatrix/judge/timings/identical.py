"""The deltas of a pair that was not timed, because the suite cannot tell its two builds apart."""

from buildmatrix.judge.budgets import budget_for
from buildmatrix.judge.delta import Basis, Delta, Verdict
from buildmatrix.judge.variants.cells import WHOLE_SUITE
from buildmatrix.results.folder import Run


def is_identical_pair(run: Run, base: str, head: str) -> bool:
    """Return whether the builds of two variants were proved to run alike."""
    old, new = run.good_build(base), run.good_build(head)
    return bool(old and new and run.manifest.kind != "compare" and old.build_id in new.runs_as)


def keys_without_timing(run: Run) -> set[str]:
    """Return the variants that are compared only with builds that they are identical to."""
    pairs = run.manifest.pairs
    needed = {key for pair in pairs if not is_identical_pair(run, *pair) for key in pair}
    return {key for pair in pairs for key in pair} - needed


def identical_deltas(run: Run, variant: str) -> list[Delta]:
    """Return a delta for each benchmark's runtime, and for its other metrics that have a budget. None has values."""
    return [
        Delta(variant, metric, name, None, None, Verdict.SAME, ratio=1.0, basis=Basis.IDENTICAL)
        for name in run.manifest.benchmarks or [WHOLE_SUITE]
        for metric in [*run.origin.metrics, "answer"]
        if metric != "device_time"  # which benchmarks have one is not known
        if metric == "runtime" or budget_for(run.manifest.budgets, metric, name, variant) is not None
    ]
