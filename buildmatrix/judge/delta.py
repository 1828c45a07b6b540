"""One metric of one variant, against its base."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass
class Delta:
    variant: str
    metric: str
    name: str
    base: float | str | None
    head: float | str | None
    verdict: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    samples: int | None = None  # blocks or pairs of builds; None for an exact metric
    budget: float | None = None
    max_size: int | None = None  # set when it is exceeded
    over_budget: bool = False
    accepted: bool = False
    note: str | None = None
    kernels: Sequence[str] = ()
    axes: Sequence[str] = ()  # those that account for it, in a matrix run


def exact_delta(variant: str, metric: str, name: str, base: int | None, head: int | None, threshold: float) -> Delta:
    if base is None or head is None:
        return Delta(variant, metric, name, base, head, "added" if base is None else "missing")
    margin = base * threshold
    verdict = "worse" if head - base > margin else "better" if base - head > margin else "same"
    return Delta(variant, metric, name, base, head, verdict, ratio=head / base if base else None)
