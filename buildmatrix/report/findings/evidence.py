"""How `bisect` and `track` word what a commit did."""

from collections.abc import Iterator, Sequence

from buildmatrix.binary.names import brief
from buildmatrix.judge.causes import gains_of
from buildmatrix.judge.delta import TOTAL, Delta
from buildmatrix.judge.pairs import Pair
from buildmatrix.matrix.archs import in_order
from buildmatrix.report import phrases
from buildmatrix.report.render.document import Table, code, listing
from buildmatrix.results.folder import Run
from buildmatrix.results.nights import Change, Commit
from buildmatrix.units import format_seconds

SHORT_HASH = 12
DAY = len("YYYY-MM-DD")


def commit_phrase(commit: Commit) -> str:
    """Return a commit's hash, with its day and subject."""
    return f"{code(commit.hash[:SHORT_HASH])} ({commit.date[:DAY]}, {code(commit.subject)})"


def subject_of(delta: Delta | Change) -> str:
    """Return what a change is about, such as "runtime of `test_mm`"."""
    metric = phrases.label(delta.metric)
    return metric if delta.name == TOTAL else f"{metric} of {code(delta.name.partition('::')[2] or delta.name)}"


def change_table(deltas: Sequence[Delta]) -> Table:
    """Return a table with each delta's values, ratio and interval."""
    rows = [
        [subject_of(d), code(d.variant), phrases.before_and_after(d), phrases.change(d), phrases.interval(d)]
        for d in deltas
    ]
    return Table(["Metric", "Variant", "Before → after", "Change", "Interval"], rows)


def explanations(run: Run, pairs: Sequence[Pair], with_flags: bool = True) -> Iterator[str]:
    """Yield a sentence for each thing that differs between the builds of some pairs."""
    for pair in pairs:
        if pair.base.good_build and pair.head.good_build:
            old, new = pair.base.good_build, pair.head.good_build
            if old.binary.targets.keys() != new.binary.targets.keys():
                before, after = (listing(in_order(build.binary.targets), 20) or "none" for build in (old, new))
                yield f"The targets were {before}, and are now {after}."
            if old.build_type != new.build_type:
                before, after = (code(build.build_type or "none") for build in (old, new))
                yield f"CMake's build type goes from {before} to {after}."
        if pair.flags and with_flags:
            yield f"The compiler commands {phrases.flag_list(pair.flags)}."
        if kernels := list(dict.fromkeys(code(brief(change.name)) for change in pair.kernels)):
            yield f"Kernels that changed: {listing(kernels)}."
        for delta in pair.of("runtime"):
            for gain in gains_of(run, pair, delta.name)[:2]:
                yield f"{code(brief(gain.name))} gained {format_seconds(gain.head - gain.base)} a call."
