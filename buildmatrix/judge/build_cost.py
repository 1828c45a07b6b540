"""Deltas of build time and build memory.

A build can take hours, so it cannot be repeated the dozen times that the runtime rule needs. It is
repeated only when it looks over budget, and is called worse only if every fresh pair agrees.
"""

from collections.abc import Iterator
from statistics import median

from buildmatrix.judge.budgets import budget_for, threshold_for
from buildmatrix.judge.delta import TOTAL, Delta, Reason, Verdict
from buildmatrix.metrics import METRICS, build_costs
from buildmatrix.results.records import Budget, Build

CONFIRMATIONS = 3
_USABLE_MEMORY = 0.8  # the share that compilers may take; the rest is for everything else


def _pairs(base: list[Build], head: list[Build], metric: str) -> list[tuple[float, float]]:
    name = METRICS[metric].build_field
    pairs = zip(base, head, strict=False)
    return [(getattr(a, name), getattr(b, name)) for a, b in pairs if a.status == b.status == "ok" and getattr(a, name)]


def were_built_apart(base: list[Build], head: list[Build], trusts_like_hardware: bool) -> bool:
    """Return whether the newest pair of builds comes from two machines.

    A gate trusts like hardware: its cached base may come from a container of another name.
    """
    newest = min(len(base), len(head)) - 1
    old, new = base[newest].machine, head[newest].machine
    if not (old and new):
        return False
    return (old.cpu, old.cores) != (new.cpu, new.cores) or (old.identity != new.identity and not trusts_like_hardware)


def _reading(metric: str, base: float, head: float, threshold: float) -> Verdict:
    """Return what one pair of builds suggests."""
    if abs(head - base) <= METRICS[metric].floor:
        return Verdict.SAME
    if head > base * (1 + threshold):
        return Verdict.WORSE
    return Verdict.BETTER if base > head * (1 + threshold) else Verdict.SAME


def needs_repeat(base: list[Build], head: list[Build], budgets: list[Budget], variant: str) -> bool:
    """Return whether both sides should be built once more, to confirm a cost or to get a pair from one machine."""
    if not (base and head):
        return False
    if min(len(base), len(head)) > CONFIRMATIONS or any(build.status != "ok" for build in base + head):
        return False
    lacks_fresh_pair = (len(base), len(head)) in ((1, 1), (1, 2), (2, 1))
    if lacks_fresh_pair and were_built_apart(base, head, trusts_like_hardware=True):
        return True
    return any(
        all(_reading(metric, a, b, limit) is Verdict.WORSE for a, b in _pairs(base, head, metric))
        for metric in build_costs()
        if (limit := budget_for(budgets, metric, TOTAL, variant)) is not None and _pairs(base, head, metric)
    )


def cost_deltas(base: list[Build], head: list[Build], budgets: list[Budget], variant: str) -> Iterator[Delta]:
    """Yield a delta for each cost that both sides' builds record."""
    for metric in build_costs():
        if not (pairs := _pairs(base, head, metric)):
            continue
        threshold = threshold_for(budgets, metric, TOTAL, variant)
        # The first pair only raises the question: one side of it may come from the cache, and another day.
        evidence = pairs[1:] or pairs
        old, new = median(a for a, _ in evidence), median(b for _, b in evidence)
        readings = {_reading(metric, a, b, threshold) for a, b in evidence}
        reason = None
        if len(evidence) >= CONFIRMATIONS and readings in ({Verdict.WORSE}, {Verdict.BETTER}):
            (verdict,) = readings
        elif _reading(metric, old, new, threshold) is Verdict.SAME:
            verdict = Verdict.SAME
        else:
            verdict = Verdict.INCONCLUSIVE
            reason = Reason.ONE_BUILD_EACH if len(evidence) == 1 else Reason.BUILDS_DISAGREE
        ratios = [b / a for a, b in evidence]
        low, high = (min(ratios), max(ratios)) if len(evidence) > 1 else (None, None)
        yield Delta(variant, metric, TOTAL, old, new, verdict, new / old, low, high, len(evidence), reason=reason)


def job_count_that_fits(peak: int, memory: int) -> int:
    """Return how many compilers of this peak size fit in the memory, and at least 1."""
    return max(1, int(_USABLE_MEMORY * memory // max(peak, 1)))


def jobs_that_fit(build: Build) -> int | None:
    """Return how many of the build's largest compiler fit in its machine, or None where that was not measured."""
    if not (build.peak_memory and build.machine):
        return None
    return job_count_that_fits(build.peak_memory, build.machine.memory)


def arch_seconds(build: Build) -> dict[str, float]:
    """Return the compiler's seconds for each architecture, as sm_NN, and for "host"."""
    seconds: dict[str, float] = {}
    for command in build.commands:
        for arch, spent in (command.arch_seconds or {"host": command.seconds}).items():
            name = f"sm_{arch}" if arch.rstrip("af").isdigit() else "host"
            seconds[name] = seconds.get(name, 0) + spent
    return seconds
