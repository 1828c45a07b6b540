"""Deltas of build time and build memory.

A build can take hours, so it cannot be repeated the dozen times that the runtime rule needs. It is
repeated only when it looks over budget, and is called worse only if every fresh pair agrees.
"""

from collections.abc import Iterator
from statistics import median

from buildmatrix.judge.budgets import budget_for, threshold_for
from buildmatrix.judge.delta import Delta
from buildmatrix.results.records import Budget, Build

CONFIRMATIONS = 3
# metric: (the record's field, the difference below which two builds are the same)
_MEASURES = {"build_time": ("wall", 0.5), "build_memory": ("peak_memory", 16 << 20)}


def _pairs(base: list[Build], head: list[Build], metric: str) -> list[tuple[float, float]]:
    name = _MEASURES[metric][0]
    pairs = zip(base, head, strict=False)
    return [(getattr(a, name), getattr(b, name)) for a, b in pairs if a.status == b.status == "ok" and getattr(a, name)]


def were_built_apart(base: list[Build], head: list[Build], trusts_like_hardware: bool) -> bool:
    """A gate's cached base may come from a container of another name, which is no reason to build for hours."""
    newest = min(len(base), len(head)) - 1
    old, new = base[newest].machine, head[newest].machine
    if not (old and new):
        return False
    return (old.cpu, old.cores) != (new.cpu, new.cores) or (old.identity != new.identity and not trusts_like_hardware)


def _direction(metric: str, base: float, head: float, threshold: float) -> int:
    if abs(head - base) <= _MEASURES[metric][1]:
        return 0
    return (head > base * (1 + threshold)) - (base > head * (1 + threshold))


def needs_repeat(base: list[Build], head: list[Build], budgets: list[Budget], variant: str) -> bool:
    if not (base and head):
        return False
    if min(len(base), len(head)) > CONFIRMATIONS or any(build.status != "ok" for build in base + head):
        return False
    if len(base) * len(head) in (1, 2) and were_built_apart(base, head, trusts_like_hardware=True):
        return True
    return any(
        all(_direction(metric, a, b, limit) > 0 for a, b in _pairs(base, head, metric))
        for metric in _MEASURES
        if (limit := budget_for(budgets, metric, "total", variant)) is not None and _pairs(base, head, metric)
    )


def cost_deltas(base: list[Build], head: list[Build], budgets: list[Budget], variant: str) -> Iterator[Delta]:
    for metric in _MEASURES:
        if not (pairs := _pairs(base, head, metric)):
            continue
        threshold = threshold_for(budgets, metric, "total", variant)
        # The first pair only raises the question: one side of it may come from the cache, and another day.
        evidence = pairs[1:] or pairs
        old, new = median(a for a, _ in evidence), median(b for _, b in evidence)
        directions = {_direction(metric, a, b, threshold) for a, b in evidence}
        ratios = [b / a for a, b in evidence]
        delta = Delta(variant, metric, "total", old, new, "inconclusive", new / old, samples=len(evidence))
        if len(evidence) > 1:
            delta.low, delta.high = min(ratios), max(ratios)
        if len(evidence) >= CONFIRMATIONS and directions in ({1}, {-1}):
            delta.verdict = "worse" if directions == {1} else "better"
        elif _direction(metric, old, new, threshold) == 0:
            delta.verdict = "same"
        else:
            delta.note = "one build each" if len(evidence) == 1 else "repeated builds disagree"
        yield delta


def job_count_that_fits(peak: int, memory: int) -> int:
    """With a fifth left for everything else."""
    return max(1, int(0.8 * memory // max(peak, 1)))
