"""Says whether a benchmark's call returns the same on both sides, from the digest that each process took."""

from collections.abc import Iterator

from buildmatrix.judge.budgets import budget_for, is_within
from buildmatrix.judge.delta import Basis, Delta, Reason, Verdict
from buildmatrix.judge.variants.cells import CellIndex
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Cell, Difference
from buildmatrix.worker.protocol import UNREADABLE_ANSWER

_NOTHING = "nothing"  # in place of the digest of a call that returns None
_BEYOND_ITS_OWN = 10  # answers that vary are blamed on the change only if the sides are this many times further apart


def digests_of(run: Run, index: CellIndex, key: str, test: str) -> list[str]:
    """Return the digest of a benchmark's answer in each of the variant's processes, its survey's too."""
    digests, surveyed = index.summarised(key, test, _digests_in), run.surveyed(key, test)
    return [*digests, surveyed.answer] if surveyed and surveyed.answer else digests


def _digests_in(cells: list[Cell]) -> list[str]:
    return [cell.answer or _NOTHING for cell in cells if cell.runtime is not None]


def answer_deltas(run: Run, index: CellIndex, base: str, head: str, variant: str) -> Iterator[Delta]:
    """Yield a delta for each benchmark that ran on both sides, unless it returns nothing and has no budget."""
    for test in index.tests(head):
        old, new = digests_of(run, index, base, test), digests_of(run, index, head, test)
        if not (old and new) or index.is_reference(head, test) or index.have_parameters_moved(base, head, test):
            continue
        budget = budget_for(run.manifest.budgets, "answer", test, variant)
        gap = Delta(variant, "answer", test, None, None, Verdict.NOT_MEASURED)
        # Of two runs, one may be from a release that kept no answers.
        if (any if run.manifest.kind == "compare" else all)(set(side) == {_NOTHING} for side in (old, new)):
            if budget is not None:
                yield gap._replace(reason=Reason.NO_ANSWER)
        elif UNREADABLE_ANSWER in old + new:
            yield gap._replace(reason=Reason.ANSWER_UNREADABLE)
        else:
            surveyed = run.surveyed(head, test)
            difference = surveyed.differences.get(base) if surveyed else None
            delta = _judged(gap._replace(samples=min(len(old), len(new))), old, new, difference, budget)
            is_partly_read = any(digest.startswith(UNREADABLE_ANSWER) for digest in {*old, *new})
            would_clear_head = delta.verdict is Verdict.SAME or (difference and not difference.is_spoiled)
            yield gap._replace(reason=Reason.ANSWER_UNREADABLE) if is_partly_read and would_clear_head else delta


def _judged(delta: Delta, old: list[str], new: list[str], difference: Difference | None, budget: float | None) -> Delta:
    """Return the delta with its verdict. A side whose answer varies has no value."""
    before, after = (side[0] if len(set(side)) == 1 else None for side in (old, new))
    delta = delta._replace(base=before, head=after, difference=difference)
    if before is None or after is None:
        return _judged_despite_variation(delta, budget)
    if before == after:
        return delta._replace(verdict=Verdict.SAME, basis=Basis.MEASURED)
    if delta.samples == 1 and not (difference and difference.is_spoiled):
        return delta._replace(verdict=Verdict.INCONCLUSIVE, reason=Reason.TOO_FEW_PROCESSES)
    if budget and difference is None:
        return delta._replace(verdict=Verdict.CHANGED, reason=Reason.DIFFERENCE_UNKNOWN)
    return delta._replace(verdict=Verdict.CHANGED, basis=Basis.MEASURED)


def _judged_despite_variation(delta: Delta, budget: float | None) -> Delta:
    difference = delta.difference
    delta = delta._replace(verdict=Verdict.INCONCLUSIVE, reason=Reason.ANSWER_VARIES)
    if difference and difference.is_spoiled and (difference.own is not None or delta.base is not None):
        return delta._replace(verdict=Verdict.CHANGED, basis=Basis.MEASURED)  # the base's own variation is not so
    if budget is None or difference is None:
        return delta
    if budget and is_within(difference, budget):
        return delta._replace(basis=Basis.MEASURED)  # whoever is to blame, the budget is kept
    if difference.own and not is_within(difference, _BEYOND_ITS_OWN * difference.own):
        return delta._replace(verdict=Verdict.CHANGED, basis=Basis.MEASURED)
    return delta


def answers_to_fetch(run: Run, index: CellIndex, base: str, head: str, variant: str) -> list[str]:
    """Return the benchmarks whose whole answers are needed, since they differ or vary."""
    deltas = answer_deltas(run, index, base, head, variant)
    return [delta.name for delta in deltas if delta.verdict not in (Verdict.SAME, Verdict.NOT_MEASURED)]
