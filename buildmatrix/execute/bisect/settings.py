"""Reduces the difference between the baseline and a variant to the settings that move a metric."""

from collections import defaultdict
from dataclasses import replace

from buildmatrix.errors import InputError
from buildmatrix.execute.bisect.steps import Point, Reading, Stepper, record_ends
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import make_job
from buildmatrix.execute.progress import say
from buildmatrix.judge.bisect.culprits import Bisection
from buildmatrix.judge.bisect.searches import Deltas, Signal, shows_effect, smallest_set
from buildmatrix.matrix.plan import Host, Plan, VariantMaker, make_plan
from buildmatrix.matrix.settings import Setting, apply, differences, prerequisites
from buildmatrix.matrix.variant import Variant


def named_variant(plan: Plan, host: Host, name: str) -> Variant:
    """Return the one variant that --variant means. It must be buildable, and not the baseline."""
    matches = [v for v in plan.variants if v.id == name] or make_plan(plan.file, host, [name]).variants
    if len(matches) > 1:
        raise InputError(f'--variant "{name}" matches {len(matches)} variants. Give one id, like {matches[-1].id}.')
    if matches[0].unsupported:
        raise InputError(f"{matches[0].id} is unsupported: {matches[0].unsupported}")
    if matches[0].id == plan.require_buildable().id:
        raise InputError(f"{matches[0].id} is the baseline. Name the variant that differs from it.")
    return matches[0]


class SettingSearch:
    """A bisection of the settings in which one variant differs from the baseline."""

    def __init__(
        self, workspace: Workspace, plan: Plan, host: Host, stepper: Stepper, result: Bisection, head: Variant
    ) -> None:
        self._file, self._stepper, self._result = plan.file, stepper, result
        self._base, self._head, self._maker = plan.require_buildable(), head, VariantMaker(plan.file.recipe, host)
        self._source = workspace.snapshot(plan.file)
        self._settings = list(differences(self._base, head))
        self._baseline = self._point("the baseline", "baseline", self._base)
        self._moved: Deltas = {}
        self._readings: dict[str, Reading] = {}

    def run(self) -> None:
        """Search, and add the culprits to the result."""
        whole = self._point(self._head.id, "variant", self._head)
        self._moved = record_ends(self._result, self._stepper.measure("ends", [self._baseline, whole]))
        signals_of: dict[tuple[Setting, ...], list[Signal]] = defaultdict(list)
        for signal in self._moved:
            signals_of[tuple(self._reduce(signal))].append(signal)
        for guilty, signals in signals_of.items():
            reading = self._stepper.measure("confirm", [self._baseline, self._with(list(guilty))], signals)
            if not guilty or not (confirmed := reading.moved()):
                names = ", ".join(f"{signal.metric} of {signal.name}" for signal in signals)
                self._result.notes.append(f"Fresh processes confirmed no set of settings as the cause of {names}.")
                continue
            needed = [other.name for other in prerequisites(self._maker, self._base, self._head, list(guilty))]
            self._result.culprits += [
                replace(
                    reading.culprit(confirmed),
                    setting=setting.name,
                    is_removal=setting.is_removal,
                    together_with=[other.name for other in guilty if other != setting],
                    requires=needed,
                )
                for setting in guilty
            ]

    def _reduce(self, signal: Signal) -> list[Setting]:
        def shows(settings: list[Setting]) -> bool:
            point = self._with(settings)
            if point.short not in self._readings:
                say(f"Trying the baseline with {point.name}.")
                self._readings[point.short] = self._stepper.measure("step", [self._baseline, point], self._moved)
                self._result.skipped |= self._readings[point.short].faults
            return shows_effect(self._readings[point.short].deltas[0].get(signal), self._moved[signal])

        return smallest_set(self._settings, shows)

    def _with(self, settings: list[Setting]) -> Point:
        wanted = settings + prerequisites(self._maker, self._base, self._head, settings)
        chosen = [setting for setting in self._settings if setting in wanted]
        name = ", ".join(f"no {setting.name}" if setting.is_removal else setting.name for setting in chosen)
        return self._point(name, key_of(chosen)[:8], apply(self._maker, self._base, self._head, chosen))

    def _point(self, name: str, short: str, variant: Variant) -> Point:
        return Point(name, short, {self._head.id: make_job(self._file, variant, self._source)})
