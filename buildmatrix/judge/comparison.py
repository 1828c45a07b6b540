"""The one comparator: a run's records in, deltas and a verdict out."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from buildmatrix.errors import Exit
from buildmatrix.judge import binaries
from buildmatrix.judge.benchmarks import Measurements, describe_problem
from buildmatrix.judge.budgets import budget_for, is_accepted
from buildmatrix.judge.build_cost import cost_deltas
from buildmatrix.judge.conditions import are_different_machines, condition_warnings
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.flags import FlagChange, flag_changes
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Build, Entry

_TIMES = ("runtime", "first_call", "build_time")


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

    @property
    def deltas(self) -> list[Delta]:
        return [*(delta for pair in self.pairs for delta in pair.deltas), *self.unpaired]

    @property
    def violations(self) -> list[Delta]:
        return [delta for delta in self.deltas if delta.over_budget and not delta.accepted]

    @property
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
    return comparison


def _outcome(run: Run, measurements: Measurements, entry: Entry) -> Outcome:
    build = run.build_of(entry.key)
    if entry.unsupported:
        return Outcome(entry, None, "unsupported", entry.unsupported)
    if build is None:
        return Outcome(entry, None, "failed", "The run stopped before this build. The same command resumes it.")
    if build.status != "ok":
        return Outcome(entry, build, build.status, build.reason, build.log)
    problems = measurements.problems(entry.key)
    log = next((process.log for process in run.processes if process.variant == entry.key and process.log), None)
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
    if not (old and new):
        for metric, read in (("size", lambda build: build.binary.size), ("build_time", lambda build: build.wall)):
            values = [read(build) if build else None for build in (old, new)]  # type: ignore[no-untyped-call]
            pair.deltas.append(Delta(variant, metric, "total", values[0], values[1], "not_measured"))
        return pair
    pair.kernels = binaries.kernel_changes(old.binary, new.binary)
    pair.flags, pair.needs = flag_changes(old.commands, new.commands), binaries.new_needs(old, new)
    pair.deltas = [
        *binaries.size_deltas(old, new, manifest.budgets, variant),
        *cost_deltas(run.builds[base.entry.key], run.builds[head.entry.key], manifest.budgets, variant),
        *measurements.deltas(base.entry.key, head.entry.key),
        *binaries.device_code_deltas(old.binary, new.binary, pair.kernels, variant),
        *binaries.coverage_deltas(old.binary, new.binary, manifest.gpus, variant),
    ]
    elsewhere = are_different_machines(run, base.entry.key, head.entry.key)
    for delta in pair.deltas:
        if elsewhere and delta.metric in _TIMES and delta.ratio is not None:
            delta.verdict, delta.note, delta.low, delta.high = "inconclusive", "different machines", None, None
        if head.status == "incorrect" and delta.metric in ("runtime", "first_call") and (delta.ratio or 1) < 1:
            delta.verdict, delta.note = "not_measured", "no speed-up is claimed for a build with wrong answers"
            delta.head = delta.ratio = delta.low = delta.high = None
    return pair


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
    manifest = comparison.run.manifest
    for delta in comparison.deltas:
        delta.budget = budget_for(manifest.budgets, delta.metric, delta.name, delta.variant)
        if delta.metric == "coverage":
            delta.over_budget = delta.verdict == "worse"
        elif delta.metric != "device_code":
            delta.over_budget = delta.verdict == "missing" or (delta.verdict == "worse" and delta.budget is not None)
        names = (delta.name, delta.variant) if delta in comparison.unpaired else (delta.name,)
        is_named = any(is_accepted(manifest.accepted, delta.metric, name) for name in names)
        limit = budget_for(manifest.budgets, "max_size", delta.name, delta.variant)
        is_size = delta.metric == "size" and isinstance(delta.head, int)
        if is_size and limit is not None and delta.head > limit:  # type: ignore[operator]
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
