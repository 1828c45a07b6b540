"""Which builds may be compared, and when they are repeated."""

import pytest
from runs import build, made_run

from buildmatrix.judge.comparison import compare
from buildmatrix.judge.costs.build_cost import is_within_budget, needs_repeat
from buildmatrix.judge.delta import Basis, Reason
from buildmatrix.results.records import Command


def timed(wall, by="now", **fields):
    return build("", wall=wall, timed_by=by, **fields)


def cached(wall, **fields):
    return build("", wall=wall, reused=True, **fields)


def compiled(wall, cpu, compiling):
    call = Command(role="host", program="g++", arguments=[], sources=[], seconds=compiling, peak_memory=1, exit_code=0)
    return timed(wall, cpu=cpu, commands=[call])


def judged(base, head, kind="gate"):
    """Return the delta of build time, the run's verdict, and whether a build is to be repeated."""
    run = made_run(kind)
    run.builds = {"base/v": base, "v": head}
    comparison = compare(run)
    (delta,) = comparison.pairs[0].of("build_time")
    return delta, comparison.verdict, needs_repeat(base, head, run.manifest.budgets, "v")


@pytest.mark.parametrize(
    ("base", "head"),
    [(cached(17), timed(16)), (timed(17), cached(5)), (cached(10), cached(10.1)), (timed(17, "before"), timed(16))],
)
def test_a_time_from_another_run_decides_nothing(base, head):
    delta, verdict, again = judged([base], [head])
    assert (delta.reason, verdict, again) == (Reason.TIMED_IN_ANOTHER_RUN, "inconclusive", True)
    assert judged([base], [head], "run")[0].reason is Reason.TIMED_IN_ANOTHER_RUN


def test_a_base_cached_on_a_busy_machine_does_not_hide_a_slower_head():
    delta, verdict, _ = judged([cached(17.2), *[timed(10)] * 4], [timed(16.3)] * 4)
    assert (delta.ratio, verdict) == (pytest.approx(1.63), "fail")


def test_a_base_cached_on_a_quiet_machine_does_not_fail_a_harmless_head():
    delta, verdict, again = judged([cached(10), timed(17)], [timed(17)])
    assert (delta.verdict, delta.basis, verdict, again) == ("same", Basis.MEASURED, "pass", False)


def test_one_build_for_both_sides_is_the_same_by_identity():
    delta, verdict, again = judged([cached(10, build_id="a")], [cached(10, build_id="a")])
    assert (delta.verdict, delta.basis, verdict, again) == ("same", Basis.IDENTICAL, "pass", False)


@pytest.mark.parametrize("head", [compiled(16, 16, 16), compiled(16, 10, 10)], ids=["computes", "waits"])
@pytest.mark.parametrize("loaded_wall", [16, 30])
def test_load_on_the_base_does_not_hide_a_slower_head(head, loaded_wall):
    loaded = compiled(loaded_wall, 10, loaded_wall)
    quiet = compiled(10, 10, 10)
    assert judged([loaded], [head])[1:] == ("inconclusive", True)
    assert judged([loaded, quiet, loaded, loaded], [head] * 4)[1:] == ("inconclusive", False)
    assert judged([loaded, quiet, quiet, quiet], [head] * 4)[1:] == ("fail", False)


def test_more_work_on_more_cores_in_the_same_time_passes():
    assert judged([compiled(10, 10, 10)] * 4, [compiled(10, 20, 20)] * 4)[1:] == ("pass", False)


def test_a_head_that_reads_faster_once_is_within_budget():
    delta, verdict, again = judged([timed(10)], [timed(5)])
    assert (is_within_budget(delta), verdict, again) == (True, "pass", False)


@pytest.mark.parametrize("walls", [(10, 10), (10, 5), (10, 20)])
def test_a_repeat_that_fails_is_never_the_same(walls):
    delta, verdict, again = judged([timed(walls[0]), timed(1, status="failed")], [timed(walls[1])])
    assert (delta.verdict, verdict, again) == ("inconclusive", "inconclusive", False)
