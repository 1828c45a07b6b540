"""Decides whether a night without a signal still takes the reference's place.

It does when the reference would otherwise hide something: a gain that could be lost again unseen, or a variant or
benchmark that it does not have.
"""

from collections.abc import Iterator, Mapping

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import TOTAL, Delta, Verdict
from buildmatrix.judge.search.regressions import failed_variants
from buildmatrix.metrics import METRICS, Fails
from buildmatrix.results.nights import Night, TrackedVariant


def has_a_working_variant(comparison: Comparison) -> bool:
    """Return whether head could serve as a reference at all."""
    heads = [outcome for outcome in comparison.outcomes.values() if outcome.entry.side == "head"]
    if not comparison.pairs:  # the faults of a first night are the old ones of the next
        return any(o.good_build and not any(fault.kind.leaves_nothing_to_judge for fault in o.faults) for o in heads)
    return any(outcome.good_build and outcome not in comparison.failures for outcome in heads)


def improvements_in(comparison: Comparison) -> list[Delta]:
    """Return what got better by more than its budget."""
    return [
        delta for delta in _watched(comparison) if delta.verdict is Verdict.BETTER and delta.is_beyond_its_threshold
    ]


def reasons_to_move(comparison: Comparison, variants: list[TrackedVariant], reference: Night) -> Iterator[str]:
    """Yield each way in which the reference no longer serves, as a clause."""
    before = {variant.id: variant for variant in reference.variants}
    working = [variant for variant in variants if variant.size is not None and not variant.has_failed]
    if any(variant.was is None for variant in working):
        yield "a variant is new"
    if any(variant.status == "unsupported" and variant.has_failed for variant in variants):
        yield "a variant is no longer supported"
    # A build that ran out of time or lost its network may well work tomorrow.
    bases = {pair.head.entry.id: pair.base.build for pair in comparison.pairs}
    unlucky = {variant for variant, build in bases.items() if build and not (build.is_final or build.tool_missing)}
    paired = {variant.id for variant in working if variant.was} - unlucky
    if any(d.variant in paired and d.base is None and d.head is not None for d in _watched(comparison)):
        yield "the reference cannot give a result that this commit gives"
    if any(_has_other_tools(variant, before) for variant in working):
        yield "the tools changed"
    if any(v.was in before and before[v.was].is_over_max_size and not v.is_over_max_size for v in working if v.was):
        yield "a size is within max_size again"


def lost_comparisons(unchecked: list[Delta], variants: list[TrackedVariant], reference: Night) -> Iterator[str]:
    """Yield a sentence for each variant with times that the reference once gave, and that no commit was held to."""
    before = {variant.id: variant for variant in reference.variants}
    without_a_base = {(delta.variant, delta.name) for delta in unchecked if delta.base is None}
    for variant in variants:
        if then := before.get(variant.was or ""):
            had, has = (record.readings.get("runtime", {}) for record in (then, variant))
            was_not_built = (variant.id, TOTAL) in without_a_base
            if lost := [
                name for name in has if name in had and (was_not_built or (variant.id, name) in without_a_base)
            ]:
                more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
                yield (
                    f"The reference can no longer run {lost[0]}{more} in {variant.id}, so a slowdown since "
                    f"{reference.commit.hash[:12]} would go unseen."
                )


def _has_other_tools(variant: TrackedVariant, before: Mapping[str, TrackedVariant]) -> bool:
    then = before.get(variant.was or "")
    return then is not None and (then.tools, then.locks) != (variant.tools, variant.locks)


def _watched(comparison: Comparison) -> Iterator[Delta]:
    failed = failed_variants(comparison)
    for delta in comparison.deltas:
        if delta.variant not in failed and (delta.budget is not None or METRICS[delta.metric].fails is Fails.ALWAYS):
            yield delta
