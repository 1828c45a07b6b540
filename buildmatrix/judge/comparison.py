"""The one comparator: a run's records in, deltas and a verdict out."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import cached_property

from buildmatrix.errors import Exit
from buildmatrix.hazard_kinds import ALWAYS_FAILING
from buildmatrix.judge.account import Account, account_for
from buildmatrix.judge.budgets import held_to_budget, told_though_within_budget
from buildmatrix.judge.causes import attribute_to_axes
from buildmatrix.judge.costs.build_cost import BuildCosts
from buildmatrix.judge.costs.sizes import size_deltas, with_total_excused
from buildmatrix.judge.delta import Delta, Reason, Verdict
from buildmatrix.judge.hazards.hazard import Hazard
from buildmatrix.judge.hazards.of_files import host_hazards
from buildmatrix.judge.hazards.ruling import ruled
from buildmatrix.judge.pairs import Pair, compare_builds, compare_results
from buildmatrix.judge.timings.deltas import BenchmarkJudge
from buildmatrix.judge.timings.identical import keys_without_timing
from buildmatrix.judge.timings.profiler_check import without_contradicted_times
from buildmatrix.judge.variants.cells import CellIndex
from buildmatrix.judge.variants.conditions import condition_warnings, result_file_warnings
from buildmatrix.judge.variants.labels import briefly_labelled
from buildmatrix.judge.variants.outcomes import (
    Outcome,
    fails_beside,
    held_against,
    is_beyond_these_tools,
    measuring_programs_of,
    outcome_of,
)
from buildmatrix.results.folder import Run


class RunVerdict(StrEnum):
    """The verdict on a whole run, gate or comparison."""

    PASS = auto()
    FAIL = auto()
    INCONCLUSIVE = auto()


@dataclass
class Comparison:
    """All that is decided about a run."""

    run: Run
    measurements: CellIndex
    outcomes: dict[str, Outcome]  # by key
    pairs: list[Pair]
    unpaired: list[Delta] = field(default_factory=list)  # the sizes of the variants that only one side has
    failures: list[Outcome] = field(default_factory=list)  # the variants that fail the run
    warnings: list[str] = field(default_factory=list)
    own_hazards: dict[str, list[Hazard]] = field(default_factory=dict)  # of the variants that have no base, by key

    @property
    def judges(self) -> bool:
        """Return whether budgets apply. A matrix run only describes its variants."""
        return self.run.manifest.kind != "run"

    @cached_property
    def deltas(self) -> list[Delta]:
        """Return every delta: those of the pairs, then those of the variants without a partner."""
        return [*(delta for pair in self.pairs for delta in pair.deltas), *self.unpaired]

    @cached_property
    def violations(self) -> list[Delta]:
        """Return the deltas that fail the run."""
        return [delta for delta in self.deltas if delta.over_budget and not delta.accepted]

    @property
    def is_over_a_limit(self) -> bool:
        """Return whether a delta or a hazard fails the run."""
        hazards = [hazard for pair in self.pairs for hazard in pair.hazards]
        hazards += [hazard for own in self.own_hazards.values() for hazard in own]
        return bool(self.violations) or (self.judges and any(hazard.fails for hazard in hazards))

    @cached_property
    def account(self) -> Account:
        """Return how each planned comparison ended. A matrix run judges nothing, so its account is empty."""
        return account_for(self.run, self.measurements, self.pairs, self.unpaired) if self.judges else Account()

    @property
    def verdict(self) -> RunVerdict:
        """Return the verdict on the whole run."""
        if self.failures or self.is_over_a_limit:
            return RunVerdict.FAIL
        return RunVerdict.PASS if self.account.allows_a_pass else RunVerdict.INCONCLUSIVE

    def exit_code(self, strict: bool = False) -> Exit:
        """Return the command's exit code. An inconclusive run exits with 0 unless `strict` is set."""
        if self.failures:
            lacks_tools = all(outcome.build and outcome.build.tool_missing for outcome in self.failures)
            nothing_built = not any(outcome.good_build for outcome in self.outcomes.values())
            return Exit.UNAVAILABLE if lacks_tools and nothing_built else Exit.VARIANT_FAILED
        if self.is_over_a_limit:
            return Exit.OVER_BUDGET
        # Where both sides ran one copy of the change itself, exit code 0 would wave anything through.
        is_blind = any(d.reason is Reason.SHARED_CODE_EDITED and not d.accepted for d in self.account.unchecked)
        return Exit.INCONCLUSIVE if is_blind or (strict and self.verdict is RunVerdict.INCONCLUSIVE) else Exit.OK


def compare(run: Run) -> Comparison:
    """Judge every planned pair of a run, and return all that was decided."""
    run = without_contradicted_times(run)
    index = CellIndex(run.processes)
    for profile in run.profiles:
        index.expect(profile.variant, [profile.benchmark])
    comparison = _of_builds(run, index) if run.origin.has_builds else _of_results(run, index)
    _apply_budgets(comparison)
    return comparison


def _apply_budgets(comparison: Comparison) -> None:
    """Say what fails and what --accept allows. All that comes before this pass only measures."""
    manifest = comparison.run.manifest
    for key, hazards in comparison.own_hazards.items():
        comparison.own_hazards[key] = ruled(hazards, manifest, comparison.outcomes[key].entry.id)
    if comparison.judges:
        comparison.unpaired = [held_to_budget(delta, manifest) for delta in _unpaired_deltas(comparison)]
    else:
        attribute_to_axes(comparison.pairs)
    for pair in comparison.pairs:
        pair.hazards = ruled(pair.hazards, manifest, pair.head.entry.id)
        if comparison.judges:
            pair.deltas = with_total_excused([held_to_budget(delta, manifest) for delta in pair.deltas], manifest)
        pair.deltas = [told_though_within_budget(delta) for delta in pair.deltas]


def _of_builds(run: Run, index: CellIndex) -> Comparison:
    benchmarks = BenchmarkJudge(run, index)
    outcomes = {entry.key: outcome_of(run, index, entry) for entry in briefly_labelled(run.manifest)}
    bases = {head: base for base, head in run.manifest.pairs} if run.manifest.kind != "run" else {}
    for head, base in bases.items():
        outcomes[base] = measuring_programs_of(outcomes[head], outcomes[base])
        outcomes[head] = held_against(run, outcomes[base], measuring_programs_of(outcomes[base], outcomes[head]))
    for head, base in {head: base for base, head in run.manifest.pairs}.items():
        if outcomes[base].good_build and (build := outcomes[head].good_build):
            scaled = BuildCosts(run, base, head).head_by_the_bases_clock()
            costs = {name: getattr(scaled, name) for name in ("commands", "seconds", "cpu", "outside", "peak_memory")}
            outcomes[head] = replace(outcomes[head], build=build.model_copy(update=costs))
    pairs = [compare_builds(run, benchmarks, outcomes[base], outcomes[head]) for base, head in run.manifest.pairs]
    failures = [
        outcome
        for key, outcome in outcomes.items()
        if outcome.entry.side == "head"
        if (fails_beside(outcomes[bases[key]], outcome) if key in bases else outcome.has_failed)
    ]
    comparison = Comparison(run, index, outcomes, pairs, failures=failures, warnings=condition_warnings(run))
    comparison.own_hazards = _hazards_without_a_base(run, outcomes)
    if apart := [pair for pair in pairs if any(d.reason is Reason.DIFFERENT_MACHINES for d in pair.of("build_time"))]:
        comparison.warnings.append(
            f"{len(apart)} of {len(pairs)} pairs were built on different machines, "
            "so no verdict on their build time is given."
        )
    for pair in pairs if comparison.judges else []:
        if is_beyond_these_tools(pair.base, pair.head):
            comparison.warnings.append(f"The project's own settings cannot be built here: {pair.head.reason}")
        elif pair.head.good_build and not pair.base.good_build:
            where = f"In {pair.head.entry.label}, head" if len(pairs) > 1 else "Head"
            comparison.warnings.append(
                f"{where} builds, but the base has no working build. On the base: {pair.base.reason}"
            )
    _warn_of_untimed_builds(comparison)
    return comparison


def _hazards_without_a_base(run: Run, outcomes: dict[str, Outcome]) -> dict[str, list[Hazard]]:
    """Return, for a baseline or a new variant, what makes its build useless elsewhere, unless a base has that too."""
    compared = {head for _base, head in run.manifest.pairs}
    built = {key: build for key, outcome in outcomes.items() if (build := outcome.good_build)}
    bases = [build for key, build in built.items() if outcomes[key].entry.side == "base"]
    alone = [key for key in built if outcomes[key].entry.side == "head" and key not in compared]
    kinds = set(ALWAYS_FAILING) - {hazard.kind for build in (bases if alone else []) for hazard in host_hazards(build)}
    return {key: [hazard for hazard in host_hazards(built[key]) if hazard.kind in kinds] for key in alone}


def _of_results(run: Run, index: CellIndex) -> Comparison:
    benchmarks = BenchmarkJudge(run, index)
    outcomes = {entry.key: Outcome(entry, None) for entry in run.manifest.entries}
    pairs = [compare_results(run, benchmarks, outcomes[base], outcomes[head]) for base, head in run.manifest.pairs]
    compared = [delta for pair in pairs for delta in pair.deltas if delta.has_both_sides]
    has_single_values = any(delta.samples == 1 and delta.low is None for delta in compared)
    return Comparison(run, index, outcomes, pairs, warnings=result_file_warnings(run, has_single_values))


def _warn_of_untimed_builds(comparison: Comparison) -> None:
    manifest = comparison.run.manifest
    if not manifest.has_suite or manifest.kind == "compare":
        return
    built = {key for key, outcome in comparison.outcomes.items() if outcome.good_build}
    if (
        waiting := built
        - {process.variant for process in comparison.run.processes}
        - keys_without_timing(comparison.run)
    ):
        how = "`buildmatrix bench` on the merged folder does it" if manifest.shards else "the same command resumes"
        comparison.warnings.append(f"The suite has not run on {len(waiting)} of {len(built)} builds: {how}.")


def _unpaired_deltas(comparison: Comparison) -> Iterator[Delta]:
    paired = {key for pair in comparison.run.manifest.pairs for key in pair}
    for key, outcome in comparison.outcomes.items():
        if key in paired or outcome.status == "unsupported":
            continue
        budgets, variant = comparison.run.manifest.budgets, outcome.entry.id
        if outcome.entry.side == "base":
            total, *_ = size_deltas(outcome.good_build, None, budgets, variant)
            yield total._replace(verdict=Verdict.MISSING, reason=Reason.VARIANT_GONE, aliases=())
        else:
            total, *artifacts = size_deltas(None, outcome.good_build, budgets, variant)
            too_big = [delta for delta in artifacts if held_to_budget(delta, comparison.run.manifest).max_size]
            yield from (d._replace(verdict=Verdict.ADDED, reason=Reason.VARIANT_NEW) for d in (total, *too_big))
