"""Reduces the difference between the baseline and a variant to the settings that move a metric."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from buildmatrix.errors import InputError
from buildmatrix.execute.experiments.experiment import make_experiment
from buildmatrix.execute.experiments.runner import Runner
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.host import THIS_MACHINE
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import make_job
from buildmatrix.execute.progress import say
from buildmatrix.execute.timing.suites.suite import Suite
from buildmatrix.judge.budgets import budgets_of
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.search.culprits import Bisection, Culprit, Purpose, Step
from buildmatrix.judge.search.regressions import moves_in
from buildmatrix.judge.search.searches import Signal, shows_effect, signal_of, smallest_set
from buildmatrix.matrix.plan import Plan, VariantMaker, make_plan
from buildmatrix.matrix.settings import Setting, apply, differences, prerequisites
from buildmatrix.matrix.variant import Variant
from buildmatrix.metrics import build_costs, measured_per_benchmark
from buildmatrix.results.records import Entry


def named_variant(plan: Plan, name: str) -> Variant:
    """Return the one variant that --variant means. It must be buildable, and not the baseline."""
    matches = [v for v in plan.variants if v.id == name] or make_plan(plan.file, THIS_MACHINE, [name]).variants
    if len(matches) > 1:
        raise InputError(f'--variant "{name}" matches {len(matches)} variants. Give one id, like {matches[-1].id}.')
    if matches[0].unsupported:
        raise InputError(f"{matches[0].id} is unsupported: {matches[0].unsupported}")
    if matches[0].id == plan.require_buildable().id:
        raise InputError(f"{matches[0].id} is the baseline. Name the variant that differs from it.")
    return matches[0]


class SettingSearch:
    """A bisection of the settings in which one variant differs from the baseline."""

    def __init__(self, workspace: Workspace, plan: Plan, suite: Suite | None, head: Variant, result: Bisection) -> None:
        self._workspace, self._file, self._suite, self._result = workspace, plan.file, suite, result
        self._base, self._head = plan.require_buildable(), head
        self._maker = VariantMaker(plan.file.recipe, THIS_MACHINE)
        self._source = workspace.snapshot(plan.file)
        self._settings = list(differences(self._base, head))
        self._moved: dict[Signal, Delta] = {}
        self._tried: dict[frozenset[Setting], Step] = {}

    def run(self, metrics: Collection[str]) -> None:
        """Search for the causes of what moved in these metrics, or in any, and add the culprits to the result."""
        ends = self._measure("ends", self._head.id, self._head, metrics, None)
        self._moved = {s: one.delta for s, one in moves_in(ends.comparison, metrics).items() if not one.hazards}
        self._result.note_ends(ends, list(self._moved.values()))
        signals_of: dict[tuple[Setting, ...], list[Signal]] = defaultdict(list)
        for signal in self._moved:
            signals_of[tuple(self._reduce(signal))].append(signal)
        for guilty, signals in signals_of.items():
            step = self._measure_with("confirm", list(guilty), signals)
            confirmed = [one.delta for signal, one in moves_in(step.comparison, metrics).items() if signal in signals]
            if not (guilty and confirmed):
                names = ", ".join(f"{signal.metric} of {signal.name}" for signal in signals)
                self._result.notes.append(f"Fresh processes confirmed no set of settings as the cause of {names}.")
                continue
            needed = [other.name for other in prerequisites(self._maker, self._base, self._head, list(guilty))]
            self._result.culprits += [
                Culprit(
                    confirmed,
                    step,
                    step.comparison.pairs,
                    setting=setting.name,
                    is_removal=setting.is_removal,
                    together_with=[other.name for other in guilty if other != setting],
                    requires=needed,
                )
                for setting in guilty
            ]

    def _reduce(self, signal: Signal) -> list[Setting]:
        def shows(settings: list[Setting]) -> bool:
            if (key := frozenset(settings)) not in self._tried:
                self._tried[key] = self._measure_with("step", settings, self._moved)
                self._result.skipped |= self._tried[key].faults
            deltas = {signal_of(delta): delta for delta in self._tried[key].comparison.deltas}
            return shows_effect(deltas.get(signal), self._moved[signal])

        return smallest_set(self._settings, shows)

    def _measure_with(self, purpose: Purpose, settings: list[Setting], watched: Collection[Signal]) -> Step:
        wanted = settings + prerequisites(self._maker, self._base, self._head, settings)
        chosen = [setting for setting in self._settings if setting in wanted]
        name = ", ".join(f"no {setting.name}" if setting.is_removal else setting.name for setting in chosen)
        say(f"Trying the baseline with {name}.")
        tests = {signal.name for signal in watched if signal.metric in measured_per_benchmark()}
        variant = apply(self._maker, self._base, self._head, chosen)
        return self._measure(purpose, name, variant, {signal.metric for signal in watched}, tests)

    def _measure(
        self, purpose: Purpose, name: str, variant: Variant, metrics: Collection[str], tests: set[str] | None
    ) -> Step:
        """Measure a variant beside the baseline, in a run folder of its own."""
        points = {"baseline": ("the baseline", self._base), "variant": (name, variant)}
        experiment = make_experiment(
            self._workspace,
            {key: make_job(self._file, each, self._source) for key, (_, each) in points.items()},
            self._suite if tests is None or tests else None,
            kind="run",
            project=self._file.name,
            command=self._result.command,
            entries=[Entry(key=key, id=self._head.id, label=key) for key in points],
            pairs=[("baseline", "variant")],
            baseline="baseline",
            budgets=budgets_of(self._file.recipe.gate),
            gpus=self._file.recipe.gate.gpus,
        )
        folder = f"steps/{purpose}_{key_of(name, sorted(tests or []))[:8]}"
        experiment = replace(experiment, reuses_compiles=True, may_skip_timing=True)
        runner = Runner(self._workspace, experiment, self._workspace.out / folder)
        runner.build()
        if not metrics or any(metric in build_costs() for metric in metrics):
            runner.study_build_times()
        runner.bench(tests, profile=purpose == "confirm")
        self._result.steps.append(Step(folder, compare(runner.run), {key: point[0] for key, point in points.items()}))
        return self._result.steps[-1]
