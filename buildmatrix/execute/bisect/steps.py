"""One bisection step: a few builds, measured beside each other in a run folder of their own."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from buildmatrix.execute.experiments.experiment import make_experiment
from buildmatrix.execute.experiments.runner import Runner
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.job import Job
from buildmatrix.execute.own_settings.own_variants import OwnVariant, OwnVariants
from buildmatrix.execute.timing.suite import suite_of
from buildmatrix.judge.bisect.culprits import Bisection, Culprit, Step
from buildmatrix.judge.bisect.searches import Deltas, Signal, has_moved, signal_of
from buildmatrix.judge.budgets import budgets_of, threshold_for
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.delta import Verdict
from buildmatrix.judge.pairs import Pair
from buildmatrix.matrix.recipe_file import RecipeFile
from buildmatrix.metrics import bisected, budget_key, build_costs, measured_per_benchmark
from buildmatrix.results.records import Entry


@dataclass(frozen=True)
class Point:
    """A commit, or a set of settings."""

    name: str
    short: str
    jobs: dict[str, Job]  # by the id that its variant goes by throughout the bisection


@dataclass(frozen=True)
class Reading:
    """What one step measured."""

    step: Step
    deltas: list[Deltas]  # between each point and the next
    faults: dict[str, str]  # the points that could not be measured, and why

    def moved(self) -> Deltas:
        """Return the deltas that moved between the first two points."""
        return {signal: delta for signal, delta in self.deltas[0].items() if has_moved(delta)}

    def culprit(self, signals: Collection[Signal]) -> Culprit:
        """Return a culprit, not yet named, for these signals."""
        variants = {signal.variant for signal in signals}
        pairs = [pair for pair in self.step.comparison.pairs if pair.head.entry.id in variants]
        return Culprit([delta for signal, delta in self.deltas[0].items() if signal in signals], self.step, pairs)


class Stepper:
    """Measures the steps of one bisection, and adds each to its result."""

    def __init__(self, workspace: Workspace, file: RecipeFile, result: Bisection, metrics: Collection[str]) -> None:
        self._workspace, self._file, self._result = workspace, file, result
        self._metrics = [name for name in bisected() if not metrics or {name, budget_key(name)} & set(metrics)]
        # One suite for every step, or a change to a benchmark would pass for a change to the code.
        self._suite = suite_of(file) if set(self._metrics) & set(measured_per_benchmark()) else None
        self._budgets = budgets_of(file.recipe.gate)
        self._own_variants = OwnVariants(workspace.builder, file.recipe.gate.gpus)
        self._own: list[OwnVariant] = []

    def follow_own_settings(self, good: Point, bad: Point) -> None:
        """From now on, build each point as the project itself asks too, if the recipe hides a change between these."""
        pairs = {variant: (good.jobs[variant], job) for variant, job in bad.jobs.items() if variant in good.jobs}
        sighting = self._own_variants.needed_for(pairs)
        self._own = sighting.variants
        self._result.notes += [
            f"{own.id} is {own.made_from}, built with the project's own settings." for own in self._own
        ]
        self._result.notes += [
            f"The project's own settings could not be seen, so a change to them was not followed: {change.error}"
            for change in sighting.unseen
        ]

    def can_build(self, point: Point, variant: str) -> bool:
        """Return whether a point's recipe has a variant, or the one that it is made from."""
        return next((own.made_from for own in self._own if own.id == variant), variant) in point.jobs

    def _with_own_variants(self, point: Point) -> Point:
        wanted = [own for own in self._own if own.made_from in point.jobs]
        jobs = {own.id: self._own_variants.job_for(own, point.jobs[own.made_from], point.short) for own in wanted}
        return replace(point, jobs=point.jobs | jobs)

    def threshold(self, signal: Signal) -> float:
        """Return the change, as a fraction, from which a signal counts as moved."""
        return threshold_for(self._budgets, signal.metric, signal.name, signal.variant)

    def measure(
        self,
        purpose: Literal["ends", "step", "confirm"],
        points: Sequence[Point],
        watched: Collection[Signal] | None = None,
    ) -> Reading:
        """Build and time some points beside each other, and compare each with the next.

        With no signals to watch, everything is measured. `ends` and `confirm` also repeat costly builds.
        """
        points = [self._with_own_variants(point) for point in points]
        variants = [v for v in points[-1].jobs if all(v in point.jobs for point in points)]
        variants = [v for v in variants if watched is None or any(signal.variant == v for signal in watched)]
        tests = None if watched is None else {s.name for s in watched if s.metric in measured_per_benchmark()}
        named = {f"{point.short}--{variant}": (point, variant) for point in points for variant in variants}
        experiment = make_experiment(
            self._workspace,
            {key: point.jobs[variant] for key, (point, variant) in named.items()},
            self._suite if tests is None or tests else None,
            kind="run",
            project=self._file.name,
            command=self._result.command,
            entries=[
                Entry(key=key, id=variant, label=f"{point.short} {variant}") for key, (point, variant) in named.items()
            ],
            pairs=[(f"{a.short}--{v}", f"{b.short}--{v}") for a, b in itertools.pairwise(points) for v in variants],
            baseline=next(iter(named), None),
            budgets=self._budgets,
            gpus=self._file.recipe.gate.gpus,
        )
        experiment = replace(experiment, reuses_compiles=True, may_skip_timing=True)
        folder = "steps/" + "_".join([purpose, *(point.short for point in points)])
        runner = Runner(self._workspace, experiment, self._workspace.out / folder)
        runner.build()
        if watched is None or all(runner.run.good_build(key) for key in named):
            metrics = self._metrics if watched is None else {signal.metric for signal in watched}
            if any(metric in build_costs() for metric in metrics):
                if purpose == "step":
                    runner.time_reused_builds()
                else:
                    runner.confirm_build_costs()
            runner.bench(tests, profile=purpose == "confirm")
        step = Step(folder, compare(runner.run), {key: point.name for key, (point, _) in named.items()})
        self._result.steps.append(step)
        self._result.builds = self._workspace.builder.compiled

        pairs = step.comparison.pairs
        deltas = [
            self._deltas([pair for pair in pairs if step.points[pair.head.entry.key] == point.name], watched)
            for point in points[1:]
        ]
        return Reading(step, deltas, _faults(step, tests or set()))

    def _deltas(self, pairs: list[Pair], watched: Collection[Signal] | None) -> Deltas:
        found = {signal_of(delta): delta for pair in pairs for delta in pair.deltas}
        return {
            s: delta for s, delta in found.items() if (s.metric in self._metrics if watched is None else s in watched)
        }


def _faults(step: Step, tests: set[str]) -> dict[str, str]:
    faults, seen = {}, step.comparison.measurements
    for key, outcome in step.comparison.outcomes.items():
        lost = [test for test in sorted(tests) if seen.tests(key) and not seen.values(key, test, "runtime")]
        if outcome.status not in ("ok", "incorrect"):
            faults[step.points[key]] = f"{outcome.status}: {outcome.reason}"
        elif lost:
            faults[step.points[key]] = f"{lost[0]} has no result"
    return faults


def record_ends(result: Bisection, reading: Reading) -> Deltas:
    """Return what moved between the two ends, and note in the result what could not be judged."""
    deltas, moved = reading.deltas[0].values(), reading.moved()
    result.moved = list(moved.values())
    faults = [f"{name[:40]} cannot be measured. {reason}" for name, reason in reading.faults.items()]
    if not any(pair.base.good_build and pair.head.good_build for pair in reading.step.comparison.pairs) or (
        faults and not moved
    ):
        result.failure = " ".join(faults) or "The two ends have no variant in common."
    else:
        result.notes += faults
    notes = set()
    for delta in deltas:
        if delta.metric == "runtime" and delta.verdict in (Verdict.INCONCLUSIVE, Verdict.NOT_MEASURED):
            why = f" ({delta.note})" if delta.note else ""
            notes.add(f"{delta.name} is undecided{why}, so it was not followed.")
        elif delta.metric == "runtime" and delta.verdict in (Verdict.MISSING, Verdict.ADDED):
            notes.add(f"{delta.name} has a result at one end only, so it was not followed.")
    result.notes += sorted(notes)
    return moved
