"""Words what only a recorded build has: its bytes at a glance, its variables, and how much its compilers read."""

from collections import Counter
from collections.abc import Iterator

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Reason, Verdict
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.summaries.common_causes import FLAGS, TARGETS, moved_targets
from buildmatrix.report.phrases import Finding, Weight
from buildmatrix.report.render.document import code, listing
from buildmatrix.results.records import RECORDED, Build
from buildmatrix.units import format_bytes, format_ratio

_MOST_PARTS = 3
_NOTABLY_MORE_READ = 1.05


def recording_findings(comparison: Comparison) -> Iterator[Finding]:
    """Yield the findings on one recording, or on two that are compared."""
    if comparison.run.manifest.backend != RECORDED:
        return
    if not comparison.judges and (build := comparison.run.good_build(RECORDED)):
        largest = Counter(build.binary.parts).most_common(_MOST_PARTS)
        parts = listing([f"{part} ({format_bytes(size)})" for part, size in largest])
        yield Finding(Weight.FACT, f"Its files take {format_bytes(build.binary.size)}, most for {parts}.")
    for pair in comparison.pairs:
        base, head = pair.base.good_build, pair.head.good_build
        if base and head:
            yield from _variables(pair, base, head)
            yield from _reading(pair, base, head)
            yield from (Finding(Weight.WARNING, f"On the base: {note}") for note in base.notes)


def _variables(pair: Pair, base: Build, head: Build) -> Iterator[Finding]:
    has_done_harm = any(delta.verdict is Verdict.WORSE for delta in pair.of("coverage", "size"))
    for name in sorted(base.variables.keys() | head.variables.keys()):
        old, new = (code(side.variables[name]) if name in side.variables else "unset" for side in (base, head))
        if old != new and base.commands and head.commands:
            cause = TARGETS if any(moved_targets(pair)) else FLAGS
            yield Finding(
                Weight.HAZARD if has_done_harm else Weight.FACT, f"{code(name)} went from {old} to {new}.", cause
            )


def _reading(pair: Pair, base: Build, head: Build) -> Iterator[Finding]:
    """Yield the count that has no noise, where the build time has grown or is in doubt."""
    is_of_interest = any(
        d.verdict is Verdict.WORSE or d.reason in (Reason.DIFFERENT_MACHINES, Reason.NOT_PAIRED)
        for d in pair.of("build_time")
    )
    old, new = (Counter({c.name: c.bytes_read or 0 for c in side.commands if c.sources}) for side in (base, head))
    if is_of_interest and old.total() and new.total() > _NOTABLY_MORE_READ * old.total():
        ((name, gain),) = (new - old).most_common(1)
        change = (
            f"{format_ratio(new.total() / old.total())} ({format_bytes(old.total())} → {format_bytes(new.total())})"
        )
        yield Finding(Weight.WORSE, f"The compiles read more: {change}, most in {code(name)} (+{format_bytes(gain)}).")
