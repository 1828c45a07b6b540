"""Gates on build time where compiles are reused, played out on made-up machines."""

import pytest
from runs import build, made_run

from buildmatrix.judge.comparison import compare
from buildmatrix.judge.costs.build_cost import lacks_timed_pair, needs_repeat, timed_by
from buildmatrix.judge.costs.cold_builds import cold_costs, played_back
from buildmatrix.judge.costs.retiming import steps_to_time
from buildmatrix.judge.delta import Basis
from buildmatrix.results.records import Step

BASE = {f"file{number}.cu": 10.0 for number in range(20)}
# How many times longer each compile took when it was stored: by the clock, and in CPU time.
CACHED_ON = {"quiet": (1, 1), "busy": (2.5, 1), "slow": (2.5, 2.5), "fast": (0.4, 0.4)}


def step(name, seconds, lanes=2, **fields):
    return Step(name=name, identity=name, lanes=lanes, seconds=seconds, cpu=seconds, peak_memory=1 << 28, **fields)


class Gate:
    """Builds the sides of one pair as a runner does, from a store that holds the base. A file is its seconds."""

    def __init__(self, head, cached_on="quiet", other_seconds=1.0):
        wall, cpu = CACHED_ON[cached_on]
        self.files, self.other_seconds = {"base/v": BASE, "v": head}, {"base/v": 1.0, "v": other_seconds}
        self.store = {f"{name} {seconds}": (seconds * wall, seconds * cpu, True) for name, seconds in BASE.items()}
        self.run, self.seconds_spent = made_run(), 0
        self.run.builds = {"base/v": [], "v": []}
        base, head = self.run.builds.values()
        for key in self.files:
            self._build(key, set())
        budgets = self.run.manifest.budgets
        while lacks_timed_pair(base, head, budgets, "v") or needs_repeat(base, head, budgets, "v"):
            is_base = len(timed_by("now", base, head)) <= len(timed_by("now", head, base))
            self._build("base/v" if is_base else "v", steps_to_time(base, head, is_base, budgets, "v"))
        (self.delta,) = compare(self.run).pairs[0].of("build_time")

    def _build(self, key, again):
        steps = [self._compile(name, seconds, again) for name, seconds in self.files[key].items()]
        other = self.other_seconds[key]
        record = build(key, steps=steps, timed_by="now", other_seconds=other, other_cpu=other)
        record.build_id = f"{key} {len(self.run.builds[key])}"
        record.wall, record.cpu, _, _ = cold_costs(record)
        self.run.builds[key].append(record)

    def _compile(self, name, seconds, again):
        identity = f"{name} {seconds}"
        stored = self.store.get(identity)
        if stored and identity not in again:
            fields = {"seconds": stored[0], "cpu": stored[1], "reused": True, "is_carried_over": stored[2]}
        else:
            self.seconds_spent += seconds
            self.store.setdefault(identity, (seconds, seconds, False))
            fields = {"earlier": stored and stored[:2]}
        return step(name, seconds).model_copy(update={"identity": identity} | fields)


@pytest.mark.parametrize("cached_on", CACHED_ON)
@pytest.mark.parametrize(
    "head",
    [
        BASE | {"file0.cu": 130.0},
        dict.fromkeys(BASE, 16.0),
        BASE | {f"new{number}.cu": 10.0 for number in range(12)},
    ],
    ids=["one file", "every file", "new files"],
)
def test_sixty_percent_more_fails_wherever_the_base_was_cached(head, cached_on):
    delta = Gate(head, cached_on).delta
    assert (delta.verdict, delta.basis) == ("worse", Basis.MEASURED)
    assert delta.ratio == pytest.approx(1.6, rel=0.05)


@pytest.mark.parametrize("cached_on", CACHED_ON)
@pytest.mark.parametrize(
    ("head", "most_seconds"),
    [(BASE | {"file7.cu": 10.1}, 21), (dict.fromkeys(BASE, 10.1), 235)],
    ids=["one", "all"],
)
def test_a_harmless_change_passes_for_little_more_than_its_own_compiles(head, most_seconds, cached_on):
    gate = Gate(head, cached_on)
    assert (gate.delta.verdict, gate.delta.basis) == ("same", Basis.MEASURED)
    assert gate.seconds_spent <= most_seconds


def test_an_overrun_is_confirmed_by_its_own_compiles_alone():
    gate = Gate(BASE | {"file0.cu": 130.0})
    ran = {step.name for builds in gate.run.builds.values() for b in builds for step in b.steps if not step.reused}
    assert (gate.delta.samples, ran) == (3, {"file0.cu"})


@pytest.mark.parametrize("cached_on", CACHED_ON)
def test_the_same_compiles_are_the_same_by_identity(cached_on):
    gate = Gate(BASE, cached_on)
    assert (gate.delta.verdict, gate.delta.basis, gate.seconds_spent) == ("same", Basis.IDENTICAL, 0)


@pytest.mark.parametrize("cached_on", CACHED_ON)
def test_a_slow_step_that_is_no_compile_fails_though_the_compiles_are_the_same(cached_on):
    assert Gate(BASE, cached_on, other_seconds=61).delta.verdict == "worse"


def test_steps_share_their_lanes_and_a_link_waits_for_all():
    steps = [step("a", 4), step("b", 1), step("c", 1), step("", 2)]
    assert played_back(steps, [each.seconds for each in steps]) == 6
    assert played_back([step("a", 4, lanes=1), step("b", 1, lanes=1)], [4, 1]) == 5
