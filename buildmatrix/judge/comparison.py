"""The one comparator: a run's records in, deltas and a verdict out."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from buildmatrix.errors import Exit
from buildmatrix.judge import binaries
from buildmatrix.judge.benchmarks import Measurements, describe_problem
from buildmatrix.judge.budgets import budget_for, is_accepted
from buildmatrix.judge.build_cost import cost_deltas, were_built_apart
from buildmatrix.judge.causes import blame_axes
from buildmatrix.judge.conditions import are_different_machines, condition_warnings
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.flags import FlagChange, flag_changes
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Build, Entry

_TIMES = ("runtime", "throughput", "first_call", "build_time")


@dataclass
class Outcome:
    """What became of one variant."""

    entry: Entry
    build: Build | None
    status: str
    reason: str | None
    log: str | None = None

    @property
    def has_failed(self) -> bool:
        return self.status not in ("ok", "unsupported")

    @property
    def good_build(self) -> Build | None:
        return self.build if self.build and self.build.status == "ok" else None


@dataclass
class Pair:
    base: Outcome
    head: Outcome
    deltas: list[Delta] = field(default_factory=list)
    kernels: list[binaries.KernelChange] = field(default_factory=list)
    flags: list[FlagChange] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    was_built_apart: bool = False

    def of(self, metric: str) -> list[Delta]:
        return [delta for delta in self.deltas if delta.metric == metric]


@dataclass
class Comparison:
    run: Run
    measurements: Measurements
    outcomes: dict[str, Outcome]
    pairs: list[Pair]
    unpaired: list[Delta]
    failures: list[Outcome]  # the variants that fail the run
    doubts: list[str]  # why a pass is less than sure
    warnings: list[str]

    @property
    def judges(self) -> bool:
        return self.run.manifest.kind != "run"

    @cached_property
    def deltas(self) -> list[Delta]:
        return [*(delta for pair in self.pairs for delta in pair.deltas), *self.unpaired]

    @cached_property
    def violations(self) -> list[Delta]:
        return [delta for delta in self.deltas if delta.over_budget and not delta.accepted]

    @cached_property
    def undecided(self) -> list[Delta]:
        """A build that looks faster, but was not repeated to prove it, threatens no budget."""
        return [
            delta
            for delta in self.deltas
            if delta.verdict == "inconclusive"
            and delta.budget is not None
            and not delta.accepted
            and not (delta.metric.startswith("build_") and (delta.ratio or 1) < 1)
        ]

    @property
    def verdict(self) -> str:
        if self.failures or self.violations:
            return "fail"
        return "inconclusive" if self.judges and (self.undecided or self.doubts) else "pass"

    def exit_code(self, strict: bool = False) -> Exit:
        if self.failures:
            lacks_tools = all(outcome.build and outcome.build.tool_missing for outcome in self.failures)
            nothing_built = not any(outcome.good_build for outcome in self.outcomes.values())
            return Exit.UNAVAILABLE if lacks_tools and nothing_built else Exit.VARIANT_FAILED
        if self.violations:
            return Exit.OVER_BUDGET
        return Exit.INCONCLUSIVE if strict and self.verdict == "inconclusive" else Exit.OK


def compare(run: Run) -> Comparison:
    measurements = Measurements(run)
    outcomes = {entry.key: _outcome(run, measurements, entry) for entry in run.manifest.entries}
    pairs = [_compare_pair(run, measurements, outcomes[base], outcomes[head]) for base, head in run.manifest.pairs]
    failures = [outcome for outcome in outcomes.values() if outcome.has_failed and outcome.entry.side == "head"]
    comparison = Comparison(run, measurements, outcomes, pairs, [], failures, [], condition_warnings(run))
    if comparison.judges:
        comparison.unpaired = list(_unpaired_deltas(comparison))
        _apply_budgets(comparison)
        _excuse_old_faults(comparison)
    else:
        _blame_axes(comparison)
    _note_what_was_not_compared(comparison)
    return comparison


def _outcome(run: Run, measurements: Measurements, entry: Entry) -> Outcome:
    build = run.build_of(entry.key)
    if run.imported:
        return Outcome(entry, None, "ok", None)
    if entry.unsupported:
        return Outcome(entry, None, "unsupported", entry.unsupported)
    if build is None:
        reason = "The run stopped before this build. The same command resumes it."
        if run.manifest.shards and entry.shard:
            reason = f"Shard {entry.shard}/{run.manifest.shards} is missing or unfinished. Build it, and merge again."
        return Outcome(entry, None, "failed", reason)
    if build.status != "ok":
        return Outcome(entry, build, build.status, build.reason, build.log)
    problems = measurements.problems(entry.key)
    log = next((p.log for p in run.processes if p.log and p.variant == entry.key), None) if problems else None
    for test, cell in problems.items():
        if cell.status == "incorrect":
            return Outcome(entry, build, "incorrect", f"{test} gives a wrong answer: {cell.reason}", log)
    # A file that cannot be imported takes its tests with it, so it is more than one cell's value.
    for test, cell in problems.items():
        if "::" not in test and cell.status != "skipped":
            return Outcome(entry, build, "failed", f"The suite cannot run ({test}): {describe_problem(cell)}", log)
    return Outcome(entry, build, "ok", None, build.log)


def _compare_pair(run: Run, measurements: Measurements, base: Outcome, head: Outcome) -> Pair:
    pair, variant, manifest = Pair(base, head), head.entry.id, run.manifest
    old, new = base.good_build, head.good_build
    if run.imported:
        pair.deltas = measurements.deltas(base.entry.key, head.entry.key)
    elif old and new:
        builds = run.builds[base.entry.key], run.builds[head.entry.key]
        pair.kernels = binaries.kernel_changes(old.binary, new.binary)
        pair.flags, pair.needs = flag_changes(old.commands, new.commands), binaries.new_needs(old, new)
        pair.was_built_apart = were_built_apart(*builds, trusts_like_hardware=manifest.kind == "gate")
        pair.deltas = [
            *binaries.size_deltas(old, new, manifest.budgets, variant),
            *cost_deltas(*builds, manifest.budgets, variant),
            *measurements.deltas(base.entry.key, head.entry.key),
            *binaries.device_code_deltas(old.binary, new.binary, pair.kernels, variant),
            *binaries.coverage_deltas(old.binary, new.binary, manifest.gpus, variant),
        ]
    else:
        sizes, times = [b.binary.size if b else None for b in (old, new)], [b.wall if b else None for b in (old, new)]
        pair.deltas = [
            Delta(variant, metric, "total", before, after, "not_measured")
            for metric, (before, after) in (("size", sizes), ("build_time", times))
        ]
    timed_apart = are_different_machines(run, base.entry.key, head.entry.key)
    for delta in pair.deltas:
        is_apart = pair.was_built_apart if delta.metric == "build_time" else timed_apart
        if is_apart and delta.metric in _TIMES and delta.base is not None and delta.head is not None:
            delta.verdict, delta.note, delta.low, delta.high = "inconclusive", "different machines", None, None
        if head.status == "incorrect" and delta.metric in ("runtime", "first_call") and (delta.ratio or 1) < 1:
            delta.verdict, delta.note = "not_measured", "no speed-up is claimed for a build with wrong answers"
            delta.head = delta.ratio = delta.low = delta.high = None
    return pair


def _blame_axes(comparison: Comparison) -> None:
    """From ratios to the baseline, not raw times: only those were taken in the same blocks."""
    ratios: dict[tuple[str, str], dict[tuple[str, ...], float | None]] = {}
    for pair in comparison.pairs:
        start, labels = tuple(pair.base.entry.axes.values()), tuple(pair.head.entry.axes.values())
        for delta in pair.deltas:
            if delta.note != "different machines":
                ratios.setdefault((delta.metric, delta.name), {start: 1.0})[labels] = delta.ratio
    for pair in comparison.pairs:
        for delta in pair.deltas:
            if delta.ratio and (delta.verdict in ("worse", "better") or delta.note == "one build each"):
                axes = blame_axes(pair.base.entry, pair.head.entry, ratios[delta.metric, delta.name].get)
                # Single builds are too noisy to show that two axes act together.
                delta.axes = () if delta.verdict == "inconclusive" and len(axes) > 1 else axes


def _note_what_was_not_compared(comparison: Comparison) -> None:
    run = comparison.run
    if run.imported:
        if not any(delta.base is not None and delta.head is not None for delta in comparison.deltas):
            comparison.doubts.append("No name has a number on both sides, so nothing was compared.")
        elif any(delta.samples == 1 and delta.low is None for delta in comparison.deltas):
            decides = "" if are_different_machines(run, *run.manifest.pairs[0]) else ", and the threshold alone decides"
            comparison.warnings.append(
                f"With one value a side, noise is unknown{decides}. "
                "For intervals, give each side a folder with a file for each process."
            )
        return
    if apart := sum(pair.was_built_apart for pair in comparison.pairs):
        comparison.warnings.append(
            f"{apart} of {len(comparison.pairs)} pairs were built on different machines, "
            "so no verdict on their build time is given."
        )
    built = [key for key, outcome in comparison.outcomes.items() if outcome.good_build]
    if run.manifest.has_suite and run.manifest.kind != "compare":
        timed = {process.variant for process in run.processes}
        if waiting := sum(key not in timed for key in built):
            how = (
                "`buildmatrix bench` on the merged folder does it"
                if run.manifest.shards
                else "the same command resumes"
            )
            comparison.doubts.append(f"The suite has not run on {waiting} of {len(built)} builds: {how}.")


def _unpaired_deltas(comparison: Comparison) -> Iterator[Delta]:
    paired = {key for pair in comparison.run.manifest.pairs for key in pair}
    for key, outcome in comparison.outcomes.items():
        if key not in paired and outcome.status != "unsupported":
            size = outcome.good_build.binary.size if outcome.good_build else None
            if outcome.entry.side == "base":
                yield Delta(outcome.entry.id, "size", "total", size, None, "missing", note="the variant is gone")
            else:
                yield Delta(outcome.entry.id, "size", "total", None, size, "added", note="a new variant")


def _apply_budgets(comparison: Comparison) -> None:
    manifest, unpaired = comparison.run.manifest, set(map(id, comparison.unpaired))
    for delta in comparison.deltas:
        delta.budget = budget_for(manifest.budgets, delta.metric, delta.name, delta.variant)
        if delta.metric == "coverage":
            delta.over_budget = delta.verdict == "worse"
        elif delta.metric != "device_code":
            delta.over_budget = delta.verdict == "missing" or (delta.verdict == "worse" and delta.budget is not None)
        names = (delta.name, delta.variant) if id(delta) in unpaired else (delta.name,)
        is_named = any(is_accepted(manifest.accepted, delta.metric, name) for name in names)
        limit = budget_for(manifest.budgets, "max_size", delta.name, delta.variant) if delta.metric == "size" else None
        if limit is not None and isinstance(delta.head, int) and delta.head > limit:
            # Accepting growth is not accepting a size that the host of the wheel will refuse.
            is_named = "max_size" in manifest.accepted and (is_named or not delta.over_budget)
            delta.verdict, delta.over_budget, delta.max_size = "worse", True, int(limit)
        delta.accepted = is_named and (delta.over_budget or delta.verdict == "inconclusive")


def _excuse_old_faults(comparison: Comparison) -> None:
    """What was already broken on the base is not this change's doing, but it leaves something unjudged."""
    problems = comparison.measurements.problems
    for pair in comparison.pairs:
        base, head, label = pair.base, pair.head, pair.head.entry.label
        if head.status == "unsupported" and base.status != "unsupported":
            comparison.failures.append(head)
        elif not base.good_build and head.good_build:
            comparison.doubts.append(
                f"The base of {label} has no working build, so nothing was compared: {base.reason}"
            )
        elif base.good_build and head.good_build:
            old, new = problems(base.entry.key), problems(head.entry.key)
            broken = [test for test, cell in new.items() if cell.status != "skipped"]
            shared = [test for test in broken if test in old and old[test].status == new[test].status]
            comparison.doubts += [f"{t} fails on both sides of {label}: {describe_problem(new[t])}" for t in shared]
            is_old = all(test in shared for test in broken if new[test].status == "incorrect")
            if head.status == "incorrect" and is_old and head in comparison.failures:
                comparison.failures.remove(head)
