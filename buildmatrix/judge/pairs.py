"""Compares one pair of variants in every metric, and withdraws the verdicts that the evidence cannot carry."""

from dataclasses import dataclass, field

from buildmatrix.binary.torch_fit import required_torch
from buildmatrix.judge import binaries
from buildmatrix.judge.costs.build_cost import TIME, BuildCosts
from buildmatrix.judge.costs.sizes import size_deltas
from buildmatrix.judge.costs.time_causes import causes_of
from buildmatrix.judge.delta import TOTAL, Basis, Delta, Reason, Verdict
from buildmatrix.judge.flags import FlagChange, flag_changes
from buildmatrix.judge.hazards.hazard import Hazard
from buildmatrix.judge.hazards.of_changes import new_hazards, paired_files
from buildmatrix.judge.hazards.symbols import lost_torches
from buildmatrix.judge.own_settings import lost_cover_without_a_build
from buildmatrix.judge.timings.deltas import BenchmarkJudge
from buildmatrix.judge.timings.identical import identical_deltas, is_identical_pair
from buildmatrix.judge.variants.conditions import are_different_machines
from buildmatrix.judge.variants.outcomes import Outcome
from buildmatrix.metrics import METRICS, Scope, Unit
from buildmatrix.results.folder import Run


@dataclass
class Pair:
    """Two variants, and all that differs between them."""

    base: Outcome
    head: Outcome
    deltas: list[Delta] = field(default_factory=list)
    kernels: list[binaries.KernelChange] = field(default_factory=list)
    flags: list[FlagChange] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    driver: str | None = None  # the last of those, if it is a newer driver
    hazards: list[Hazard] = field(default_factory=list)  # those that head brings, the gravest first
    # The GPUs that one library lost while another still serves them, by that library and the cover that is left.
    alternatives_without_cover: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    was_built_apart: bool = False
    runs_alike: bool = False  # the suite cannot tell the two apart, so it was not run for them

    @property
    def is_built(self) -> bool:
        """Return whether both sides have a build that succeeded."""
        return bool(self.base.good_build and self.head.good_build)

    def of(self, *metrics: str) -> list[Delta]:
        """Return the deltas of these metrics."""
        return [delta for delta in self.deltas if delta.metric in metrics]

    def delta(self, metric: str, name: str) -> Delta | None:
        """Return the delta of one metric of one benchmark or artifact, if there is one."""
        return next((delta for delta in self.deltas if delta.name == name and delta.metric == metric), None)


def compare_builds(run: Run, benchmarks: BenchmarkJudge, base: Outcome, head: Outcome) -> Pair:
    """Return the pair of two variants that were to be built. No budget is applied yet."""
    manifest = run.manifest
    variant = head.entry.id
    old, new = base.good_build, head.good_build
    sizes = size_deltas(old, new, manifest.budgets, variant)
    if not (old and new):
        before, after = (build.seconds if build else None for build in (old, new))
        cost = Delta(variant, "build_time", TOTAL, before, after, Verdict.NOT_MEASURED, reason=Reason.NO_BUILD)
        return Pair(base, head, [*sizes, cost, *lost_cover_without_a_build(manifest, head)])
    costs = BuildCosts(run, base.entry.key, head.entry.key)
    driver = binaries.newer_driver(old, new)
    pair = Pair(
        base,
        head,
        kernels=binaries.kernel_changes(old.binary, new.binary),
        flags=flag_changes(old.commands, new.commands),
        needs=[*binaries.new_needs(old, new), *filter(None, [driver])],
        driver=driver,
        was_built_apart=costs.were_built_apart,
        runs_alike=manifest.has_suite and is_identical_pair(run, base.entry.key, head.entry.key),
    )
    pair.hazards = new_hazards(old, new, manifest.gpus, pair.flags)
    if manifest.kind == "compare" and all(required_torch(artifact) is None for artifact in new.artifacts):
        # Nothing says which versions it is for, so those that were asked about stand for that.
        pair.hazards += lost_torches(paired_files(old.binary.each_file, new.binary.each_file))
    pair.alternatives_without_cover = binaries.alternatives_without_cover(old.binary, new.binary, manifest.gpus)
    pair.deltas = [
        *sizes,
        *(_with_causes(delta, costs) for delta in costs.deltas()),
        *(identical_deltas(run, variant) if pair.runs_alike else benchmarks.deltas(base.entry.key, head.entry.key)),
        *binaries.device_code_deltas(old.binary, new.binary, pair.kernels, variant),
        *binaries.coverage_deltas(old.binary, binaries.with_stranded_kernels(old, new), manifest.gpus, variant),
    ]
    _withdraw_unfounded_verdicts(run, pair)
    return pair


def _with_causes(delta: Delta, costs: BuildCosts) -> Delta:
    if delta.metric != TIME or (delta.low or 0) <= 1 or not costs.is_comparable or costs.were_built_apart:
        return delta
    return delta._replace(causes=causes_of(costs.base, costs.head_by_the_bases_clock(), costs.study.causes or []))


def compare_results(run: Run, benchmarks: BenchmarkJudge, base: Outcome, head: Outcome) -> Pair:
    """Return the pair of two sides that have results and no builds. No budget is applied yet."""
    pair = Pair(base, head, benchmarks.deltas(base.entry.key, head.entry.key))
    _withdraw_unfounded_verdicts(run, pair)
    return pair


def _withdraw_unfounded_verdicts(run: Run, pair: Pair) -> None:
    is_apart = {
        Scope.BUILD: pair.was_built_apart,
        Scope.BENCHMARK: are_different_machines(run, pair.base.entry.key, pair.head.entry.key),
    }
    spoiled = {delta.name for delta in pair.of("answer") if delta.spoils_the_answer}
    for position, delta in enumerate(pair.deltas):
        metric = METRICS[delta.metric]
        is_call_time = metric.scope is Scope.BENCHMARK and metric.unit is Unit.SECONDS
        # Commands that both sides have count the same on any machine, and may leave too little to pass a budget.
        is_bounded = (
            run.manifest.kind == "compare"
            and delta.metric == TIME
            and delta.verdict is Verdict.SAME
            and delta.high is not None
        )
        needs_one_machine = metric.depends_on_machine and delta.basis is not Basis.IDENTICAL and not is_bounded
        clears_head = (is_call_time or delta.metric == "answer") and delta.verdict in (Verdict.SAME, Verdict.BETTER)
        if run.manifest.edited_shared_code and (
            clears_head or (is_call_time and delta.verdict is Verdict.INCONCLUSIVE)
        ):
            withdrawn = delta._replace(
                verdict=Verdict.NOT_MEASURED, reason=Reason.SHARED_CODE_EDITED, head=None, ratio=None
            )
        elif (pair.head.gives_wrong_answers or delta.name in spoiled) and is_call_time and delta.reads_lower:
            withdrawn = delta._replace(verdict=Verdict.NOT_MEASURED, reason=Reason.WRONG_ANSWERS, head=None, ratio=None)
        elif needs_one_machine and is_apart[metric.scope] and delta.has_both_sides:
            withdrawn = delta._replace(verdict=Verdict.INCONCLUSIVE, reason=Reason.DIFFERENT_MACHINES)
        else:
            continue
        pair.deltas[position] = withdrawn._replace(low=None, high=None, basis=None)
