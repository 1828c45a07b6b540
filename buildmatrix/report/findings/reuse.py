"""Says what a comparison measured, and what it carried over from other builds."""

from collections.abc import Iterator

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Basis
from buildmatrix.report import phrases
from buildmatrix.report.render.document import counted


def reuse_sentences(comparison: Comparison) -> Iterator[str]:
    """Yield the sentences for a report's first paragraph."""
    kind = comparison.run.manifest.kind
    builds = [outcome.build for outcome in comparison.outcomes.values() if outcome.build]
    if kind == "run" and (reused := sum(1 for build in builds if build.reused)):
        yield f"{reused} of {counted(len(builds), 'build')} unchanged and reused, with the build time first measured."
    if kind == "gate":
        yield from _of_compiles(comparison)
    if alike := [pair for pair in comparison.pairs if pair.runs_alike]:
        who = phrases.who(comparison, alike)
        yield f"The suite was not run for {who}: the built code, and all else that it could read, is the base's."


def _of_compiles(comparison: Comparison) -> Iterator[str]:
    heads = [pair.head.good_build for pair in comparison.pairs if pair.head.good_build and pair.base.good_build]
    ran, reused = (sum(build.compiles[how] for build in heads) for how in ("ran", "reused"))
    times = [delta for pair in comparison.pairs for delta in pair.of("build_time")]
    if reused:
        yield f"Head ran {counted(ran, 'compile')}, and reused {reused:,}."
    if times and all(delta.basis is Basis.IDENTICAL for delta in times):
        yield "Both sides run the same compiler commands, so the build time shown is carried over."
    elif any(not build.is_cold for build in comparison.run.builds.values()):
        yield "Build times are those of cold builds: a reused compile counts with its stored time."
