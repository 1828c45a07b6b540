"""How the scheduler shares its time, gives overtime, and makes up for what was lost."""

from collections import Counter

import pytest
from fake_channel import Lab, Script
from fake_timing import measure, verdicts
from runs import made_run
from runs import measure as add_blocks

from buildmatrix.execute.timing.agenda import MAKE_UP_BLOCKS, OVERTIME_BLOCKS, Agenda
from buildmatrix.judge.timings.open_tests import BASE_RETRIES, BLOCKS_NEAR_THRESHOLD
from buildmatrix.results.records import Entry
from buildmatrix.worker.protocol import RunTest, TakeTurn

BASE, HEAD = "base/v", "v"
SLOW, QUICK = "t.py::test_slow", "t.py::test_quick"
MS = 1e-3


def matrix_of(keys):
    entries = [Entry(key=key, id=key, label=key) for key in keys]
    return made_run("run", entries=entries, pairs=[(keys[0], key) for key in keys[1:]], baseline=keys[0])


def blocks_of(run, key):
    return Counter(test for process in run.processes if process.variant == key for test in process.cells)


def test_forty_five_times_on_a_busy_machine_is_worse_after_three_blocks():
    lab = Lab({BASE: {QUICK: Script(MS, noise=0.3)}, HEAD: {QUICK: Script(45 * MS, noise=0.3)}}, start_seconds=12)
    run = measure(lab, time_budget=300)
    assert verdicts(run) == {(HEAD, QUICK): "worse"}
    assert blocks_of(run, HEAD) == {QUICK: 3}


@pytest.mark.parametrize(("seconds", "budget"), [(10, 600), (30, 600), (200, 600), (10, 1)])
def test_a_slow_benchmark_and_a_quick_one_both_fail(seconds, budget):
    base = {SLOW: Script(seconds, noise=0.02), QUICK: Script(146e-6, noise=0.05)}
    head = {SLOW: Script(1.5 * seconds, noise=0.02), QUICK: Script(3 * 146e-6, noise=0.05)}
    run = measure(Lab({BASE: base, HEAD: head}), time_budget=budget, timeout=2000)
    assert verdicts(run) == {(HEAD, SLOW): "worse", (HEAD, QUICK): "worse"}


@pytest.mark.parametrize("seconds", [30, 200])
def test_a_slow_benchmark_leaves_a_quick_one_the_blocks_to_be_shown_the_same(seconds):
    tests = {SLOW: seconds, QUICK: Script(MS, noise=0.06)}
    lab = Lab({BASE: tests, HEAD: tests})
    run = measure(lab, timeout=2000)
    assert verdicts(run)[HEAD, QUICK] == "same"
    assert blocks_of(run, HEAD)[QUICK] > blocks_of(run, HEAD)[SLOW]
    assert lab.now < 900


def test_a_quick_benchmark_that_is_never_decided_leaves_a_slow_one_its_half():
    tests = {SLOW: 10, QUICK: Script(MS, noise=0.9)}
    assert verdicts(measure(Lab({BASE: tests, HEAD: tests}, start_seconds=5)))[HEAD, SLOW] == "same"


def test_overtime_is_announced_and_covers_only_the_suspects_and_their_pairs(capsys):
    keys = [f"v{number}" for number in range(12)]
    lab = Lab({key: {SLOW: MS, QUICK: MS} for key in keys} | {"v9": {SLOW: MS, QUICK: 3 * MS}})
    run = measure(lab, matrix_of(keys), time_budget=1)
    assert verdicts(run)["v9", QUICK] == "worse"
    late = {(process.variant, *process.cells) for process in run.processes if process.block > 2}
    assert late == {("v0", QUICK), ("v9", QUICK)}
    assert capsys.readouterr().err.count(f"overtime, of at most {OVERTIME_BLOCKS} blocks") == 1


def undecided_gate(ratios):
    run = add_blocks(made_run(), BASE, {QUICK: 1.0}, len(ratios))
    for block, ratio in enumerate(ratios, start=1):
        run.processes.append(add_blocks(made_run(), HEAD, {QUICK: ratio}, block).processes[-1])
    return run


def test_overtime_is_bounded_by_the_records_so_a_resumed_run_gets_only_what_is_left():
    wild = [3.0, 0.5, 3.0] * 3
    assert len(wild) == 1 + OVERTIME_BLOCKS
    assert Agenda(undecided_gate(wild[:-1]), [BASE, HEAD], time_budget=1).next_round()
    assert not Agenda(undecided_gate(wild), [BASE, HEAD], time_budget=1).next_round()


def test_a_small_excess_gets_overtime_for_as_long_as_the_budget_again():
    assert Agenda(undecided_gate([1.1] * 3), [BASE, HEAD], time_budget=2).next_round()
    assert not Agenda(undecided_gate([1.1] * 4), [BASE, HEAD], time_budget=2).next_round()


def test_overtime_ends_though_the_suspect_is_no_longer_collected():
    gone = Script(3 * MS, uncollected_in=tuple(range(2, 99)))
    lab = Lab({BASE: {QUICK: MS, SLOW: MS}, HEAD: {QUICK: gone, SLOW: MS}})
    measure(lab, time_budget=1)
    assert lab.started[HEAD] == 1 + OVERTIME_BLOCKS


@pytest.mark.parametrize(("kind", "goes_on"), [("run", False), ("gate", True)])
def test_only_a_gate_goes_on_with_what_sits_at_the_threshold(kind, goes_on):
    run = undecided_gate([1.035, 1.06] * (BLOCKS_NEAR_THRESHOLD // 2))
    run.manifest.kind = kind
    assert bool(Agenda(run, [BASE, HEAD], time_budget=600).next_round()) is goes_on


def test_six_variants_like_the_examples_are_timed_in_about_twelve_blocks():
    def suite(*factors):
        return {f"t.py::test_{place}": Script(factor * MS, noise=0.015) for place, factor in enumerate(factors)}

    gcc, clang, libcxx = suite(1, 1, 1, 1), suite(1, 1.16, 1.05, 0.9), suite(38, 1.36, 0.57, 0.9)
    lab = Lab({"a": gcc, "b": gcc, "c": clang, "d": clang, "e": libcxx, "f": libcxx}, start_seconds=2)
    run = measure(lab, matrix_of(list(lab.variants)), time_budget=300)
    assert verdicts(run)["e", "t.py::test_0"] == verdicts(run)["c", "t.py::test_1"] == "worse"
    assert lab.now < 160


@pytest.mark.parametrize(("only", "meant"), [(None, [SLOW, QUICK]), ({QUICK}, [QUICK])])
def test_a_variants_first_process_lists_the_tests_that_it_is_meant_to_run(only, meant):
    tests = {SLOW: MS, QUICK: MS}
    run = measure(Lab({BASE: tests, HEAD: tests}), only=only)
    assert [(each.block, each.collected) for each in run.processes if each.collected] == [(1, meant)] * 2


@pytest.mark.parametrize(("lost_in", "cells"), [((2,), 1), (tuple(range(2, 99)), 0)])
def test_a_test_that_a_restart_lost_is_run_again_a_few_times_whatever_the_budget(lost_in, cells):
    head = {SLOW: Script(MS, crashes_in=RunTest), QUICK: Script(MS, uncollected_in=lost_in)}
    lab = Lab({BASE: {SLOW: MS, QUICK: MS}, HEAD: head})
    run = measure(lab, time_budget=1)
    assert blocks_of(run, HEAD)[QUICK] == cells
    assert 1 < lab.started[BASE] <= 1 + MAKE_UP_BLOCKS


@pytest.mark.parametrize(
    ("side", "fails_in", "failures", "goes_on"),
    [
        (BASE, (3,), 1, True),
        (BASE, tuple(range(3, 99)), 1 + BASE_RETRIES, False),
        (BASE, (1,), 1, False),
        (HEAD, (3,), 1, False),
    ],
)
def test_a_base_that_fails_after_good_blocks_is_retried_a_few_times(side, fails_in, failures, goes_on):
    variants = {BASE: {QUICK: MS}, HEAD: {QUICK: MS}} | {side: {QUICK: Script(MS, hangs_in=TakeTurn, only_in=fails_in)}}
    run = measure(Lab(variants), timeout=5)
    statuses = [each.cells[QUICK].status for each in run.processes if each.variant == side and each.cells]
    assert statuses.count("timeout") == failures
    assert (statuses[-1] == "ok") is goes_on
