"""The logic of `track`: what is a signal, what creep is kept, and how nights join into lines."""

import pytest
from histories import night, variant
from runs import TEST, build, made_run, measure

from buildmatrix.judge.comparison import compare
from buildmatrix.judge.search.regressions import all_of, can_tell, regressions_in
from buildmatrix.judge.search.searches import Signal, Suspect, find_suspects
from buildmatrix.judge.tracking import drift
from buildmatrix.judge.tracking.renames import renamed_benchmarks
from buildmatrix.judge.tracking.trends import Trends
from buildmatrix.results.nights import Drift

SIZE = Signal("v", "size", "total")
RUNTIME = Signal("v", "runtime", TEST)


def compared(base=1_000_000, head=1_000_000, slowdown=None, gate=None, **head_fields):
    run = made_run(gate=gate, has_suite=slowdown is not None)
    run.builds |= {"base/v": build("base/v", base), "v": build("v", head, **head_fields)}
    if slowdown:
        measure(measure(run, "base/v", {TEST: 1e-3}), "v", {TEST: 1e-3 * slowdown})
    return compare(run)


def owing(signal, ratio):
    return [Drift(since="1", variant=signal.variant, metric=signal.metric, name=signal.name, ratio=ratio)]


def ratios(kept):
    return {(item.since, item.metric): item.ratio and round(item.ratio, 3) for item in kept}


def test_a_broken_variant_raises_nothing_and_cannot_rule_anything_out():
    broken = compared(status="failed", reason="No.")
    assert regressions_in(broken) == {}
    assert not can_tell(broken, regressions_in(compared(head=2_000_000)), ())


def test_a_step_without_the_benchmark_cannot_rule_its_slowdown_out():
    slower = regressions_in(compared(slowdown=2))
    assert list(slower) == [RUNTIME]
    assert can_tell(compared(slowdown=1), slower, ()) and not can_tell(compared(), slower, ())


@pytest.mark.parametrize(
    ("base", "head", "is_raised"),
    [(999_000, 1_001_000, True), (1_001_000, 1_002_000, False), (1_001_000, 2 * 10**6, True)],
)
def test_max_size_counts_where_it_is_crossed_and_growth_beyond_it_still_counts(base, head, is_raised):
    assert (SIZE in regressions_in(compared(base, head, gate={"max_size": "1 MB"}))) == is_raised


def test_creep_is_kept_when_another_signal_moves_the_reference():
    kept = drift.carried_over([], compared(head=1_015_000, slowdown=2), "2", [], {RUNTIME})
    assert ratios(kept) == {("2", "size"): 1.015}


def test_kept_creep_adds_up_over_several_moves():
    assert ratios(drift.carried_over(owing(SIZE, 1.01), compared(head=1_005_000), "2", [], [])) == {
        ("1", "size"): 1.015
    }


def test_creep_that_was_undone_is_forgotten():
    assert drift.carried_over(owing(SIZE, 1.01), compared(head=985_000), "2", [], []) == []


@pytest.mark.parametrize(("head", "due"), [(1_004_000, {}), (1_006_000, {"1": {SIZE}})])
def test_kept_creep_is_measured_again_once_it_may_be_over_budget(head, due):
    assert drift.due_for_a_recheck(owing(SIZE, 1.015), compared(head=head), []) == due


def test_a_variant_that_was_broken_when_the_reference_moved_is_compared_with_the_one_before():
    kept = drift.carried_over([], compared(status="failed", reason="No."), "1", [], [])
    assert drift.due_for_a_recheck(kept, compared(status="failed", reason="No."), []) == {}
    assert drift.due_for_a_recheck(kept, compared(), []) == {"1": {all_of("v")}}
    recheck = drift.Recheck("1", {all_of("v")}, compared(head=1_010_000))
    assert ratios(drift.carried_over(kept, compared(), "2", [recheck], [])) == {("1", "size"): 1.01}


def test_creep_follows_renames():
    (item,) = drift.under_tonights_names(owing(RUNTIME._replace(name="a::x[1]"), 1.01), {"w": "v"}, {"a::x": "b::y"})
    assert (item.variant, item.name) == ("w", "b::y[1]")


@pytest.mark.parametrize(
    ("old", "new", "renames"),
    [
        ({"a::x": "1", "a::y": "2"}, {"a::z": "1", "a::y": "2"}, {"a::x": "a::z"}),
        ({"a::x": "1"}, {"a::z": "2"}, {}),
        ({"a::x": "1", "a::y": "1"}, {"b::y": "1", "b::x": "1"}, {"a::x": "b::x", "a::y": "b::y"}),
        ({"a::x": "1", "a::y": "1"}, {"a::z": "1"}, {}),
    ],
)
def test_a_benchmark_is_followed_only_where_its_code_leaves_no_doubt(old, new, renames):
    assert renamed_benchmarks(old, new) == renames


def test_a_search_tries_the_likely_commit_first_and_stops_when_time_is_up():
    tried = []

    def split(before, middle, after, signals):
        tried.append(middle)
        return frozenset(), signals

    signals = frozenset([SIZE])
    assert list(find_suspects(100, signals, split, likely=90, has_time=lambda: not tried)) == [Suspect(90, 99, signals)]


def line_of(nights):
    (trend,) = Trends(nights).variants
    ((subject, points),) = trend.times.items()
    return trend.name, subject[1], points


def test_a_line_is_level_across_machines_and_renames_and_ends_as_measured():
    name, test, points = line_of(
        [
            night(0, [variant("old", {"a::x": (1.0,)})], benchmarks={"a::x": "1"}),
            night(1, [variant("new", {"a::x": (2.0, 2.0)}, was="old")], 0, benchmarks={"a::x": "1"}),
            night(2, [variant("new", runs_as_reference=True)], 1, benchmarks={"a::x": "1"}),
            night(3, [variant("new", {"a::y": (6.0, 1.0, 0.9, 1.1)})], 1, benchmarks={"a::y": "1"}),
        ]
    )
    assert (name, test, [point.value for point in points]) == ("new", "a::y", [3, 6, 6, 6])
    assert [point.measured for point in points] == [1, 2, None, 6]
    assert (points[-1].low, points[-1].high) == pytest.approx((5.4, 6.6))


def test_a_time_without_a_ratio_is_not_joined_to_the_one_before():
    *_, points = line_of([night(0, [variant(times={"x": (1.0,)})]), night(1, [variant(times={"x": (5.0,)})], 0)])
    assert [point.value for point in points] == [5, 5] and points[0].chain != points[1].chain
