"""The scheduler, on scripted workers and a simulated clock."""

import random
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
from fake_channel import GPU, Lab, Script
from projects import ROOT
from runs import made_run

from buildmatrix.errors import UnavailableError
from buildmatrix.execute.timing.agenda import LEAST_BLOCKS, OVERTIME_BLOCKS
from buildmatrix.execute.timing.block import TURNS
from buildmatrix.execute.timing.scheduler import Scheduler
from buildmatrix.execute.timing.suites.suite import Suite
from buildmatrix.matrix.recipe import Bench
from buildmatrix.results.folder import RunFolder
from buildmatrix.results.records import Entry
from buildmatrix.worker.protocol import FinishTest, Outcome, Probe, RunTest, StartProcess, TakeProfile, TakeTurn

BASE, HEAD = "base/v", "v"
A, B = "t.py::test_a", "t.py::test_b"
MS = 1e-3
NOISY = Script(MS, noise=0.5)


@pytest.fixture
def folder(tmp_path):
    return RunFolder(tmp_path / "run")


@pytest.fixture
def measure(folder):
    """Time a lab's variants against its first one, and return the run as its folder holds it."""

    def measure(lab, only=None, profile=False, **settings):
        if folder.exists:
            run = folder.read()
        else:
            run = made_run() if list(lab.variants) == [BASE, HEAD] else matrix_of(list(lab.variants))
            folder.write_manifest(run.manifest)
            for builds in run.builds.values():
                folder.add_build(builds)
        suite = Suite("t.py", {"t.py": b""}, Bench(suite="t.py", **settings))
        cache = SimpleNamespace(root=ROOT, locks=SimpleNamespace(timing=lambda gpu: nullcontext()))
        scheduler = Scheduler(folder, run, suite, lab.connections, cache, clock=lab.clock, chance=random.Random(0))
        try:
            scheduler.measure(only, profile, folder.path)
        finally:
            assert lab.channels == []
        return folder.read()

    return measure


def matrix_of(keys):
    entries = [Entry(key=key, id=key, label=key) for key in keys]
    return made_run("run", entries=entries, pairs=[(keys[0], key) for key in keys[1:]], baseline=keys[0])


def cells(run, key, test):
    return [process.cells[test] for process in run.processes if process.variant == key and test in process.cells]


def blocks(run):
    found = {}
    for process in run.processes:
        found.setdefault(process.block, set()).add(process.variant)
    return found


def test_both_sides_get_the_same_blocks_and_turns_in_changing_order(measure):
    lab = Lab({BASE: {A: MS}, HEAD: {A: 2 * MS}})
    run = measure(lab)
    count = len(blocks(run))
    assert blocks(run) == {number: {BASE, HEAD} for number in range(1, count + 1)}
    assert lab.count(StartProcess) == {BASE: count, HEAD: count}
    assert lab.count(Probe) == {BASE: 1, HEAD: 1}
    assert {(cell.runtime, cell.samples) for cell in cells(run, BASE, A)} == {(MS, TURNS)}
    assert {(cell.runtime, cell.samples) for cell in cells(run, HEAD, A)} == {(2 * MS, TURNS)}
    turns = [key for key, request in lab.requests if isinstance(request, TakeTurn)]
    orders = Counter(zip(turns[::2], turns[1::2], strict=True))
    assert set(orders) == {(BASE, HEAD), (HEAD, BASE)}
    assert 1 / 3 < orders[BASE, HEAD] / orders.total() < 2 / 3


def test_a_decided_benchmark_stops_while_a_noisy_one_goes_on_to_the_time_budget(measure, capsys):
    run = measure(Lab({BASE: {A: MS, B: NOISY}, HEAD: {A: MS, B: NOISY}}), time_budget=50)
    assert len(cells(run, BASE, A)) == len(cells(run, HEAD, A)) < 20
    assert len(cells(run, BASE, B)) == len(cells(run, HEAD, B))
    assert 23 <= len(cells(run, HEAD, B)) <= 25 + OVERTIME_BLOCKS  # a block takes a little over 2 s
    progress = capsys.readouterr().err
    assert "Measuring block 1: 2 processes ..." in progress
    assert "Measuring block 23: 2 processes, 1 benchmark open ..." in progress
    assert "The time budget is spent" in progress


def test_a_variant_alone_gets_the_least_blocks_and_a_plain_test_runs_once(measure, capsys):
    lab = Lab({HEAD: {A: MS, B: Script()}})
    run = measure(lab)
    assert len(cells(run, HEAD, A)) == LEAST_BLOCKS
    assert [(cell.status, cell.runtime) for cell in cells(run, HEAD, B)] == [("ok", None)]
    asked = [(request.test, request.following) for _, request in lab.requests if isinstance(request, RunTest)]
    assert asked[:3] == [(A, B), (B, None), (A, None)]
    assert "budget" not in capsys.readouterr().err


def test_pairs_share_blocks_of_at_most_eight_and_everyone_runs_once_whatever_the_budget(measure):
    lab = Lab({f"v{number}": {A: MS} for number in range(17)})
    groups = list(blocks(measure(lab, time_budget=1)).values())
    assert [len(group) for group in groups] == [8, 8, 3]
    assert all("v0" in group for group in groups)
    assert set().union(*groups) == set(lab.variants)
    assert lab.most_alive == lab.most_open == 8


def test_the_budget_is_checked_between_the_blocks_of_a_round(measure):
    run = measure(Lab({f"v{number}": {A: MS} for number in range(9)}), time_budget=15)
    assert [len(group) for group in blocks(run).values()] == [8, 2, 8]


@pytest.mark.parametrize(("seconds", "timeout", "turns"), [(0.4, 120, 3), (0.1, 1.1, 3), (10.0, 25, 1)])
def test_a_slow_benchmark_takes_fewer_turns_and_stays_inside_its_limit(measure, seconds, timeout, turns):
    run = measure(Lab({BASE: {A: seconds}, HEAD: {A: seconds}}), time_budget=1, timeout=timeout)
    assert [(process.cells[A].status, process.cells[A].samples) for process in run.processes] == [("ok", turns)] * 2


@pytest.mark.parametrize(
    ("script", "status", "reason"),
    [
        (Script(MS, crashes_in=RunTest), "crashed", "killed by SIGSEGV"),
        (Script(MS, crashes_in=TakeTurn), "crashed", "killed by SIGSEGV"),
        (Script(MS, crashes_in=FinishTest), "crashed", "killed by SIGSEGV"),
        (Script(MS, hangs_in=TakeTurn), "timeout", "raise bench.timeout"),
        (Script(MS, outcome=Outcome("error", "KeyError", needs_new_process=True)), "error", "KeyError"),
    ],
)
def test_a_crash_is_one_cell_and_the_next_test_gets_a_new_process(measure, folder, script, status, reason):
    lab = Lab({BASE: {A: MS, B: MS}, HEAD: {A: script, B: MS}})
    run = measure(lab, timeout=5, time_budget=12)
    (cell,) = cells(run, HEAD, A)
    assert (cell.status, cell.runtime) == (status, None)
    assert reason in cell.reason
    count = len(cells(run, BASE, B))
    assert count > 1
    assert [cell.runtime for cell in cells(run, HEAD, B)] == [MS] * count
    assert {cell.runtime for cell in cells(run, BASE, A)} == {MS}
    assert lab.count(StartProcess) == {BASE: len(blocks(run)), HEAD: count + 1}
    (log,) = [process.log for process in run.processes if process.log]
    assert "last words of v" in (folder.path / log).read_text()


def test_a_wrong_answer_has_no_time_and_keeps_its_process(measure):
    lab = Lab({HEAD: {A: Script(MS, outcome=Outcome("incorrect", "nan")), B: MS}})
    run = measure(lab, time_budget=1)
    assert [(cell.status, cell.runtime) for cell in cells(run, HEAD, A)] == [("incorrect", None)]
    assert lab.count(StartProcess) == {HEAD: 1}


@pytest.mark.parametrize(
    ("tests", "status", "reason"),
    [(None, "crashed", "killed by SIGSEGV: last words of v"), ({}, "error", "it has no tests")],
)
def test_a_variant_that_cannot_run_the_suite_is_tried_once(measure, tests, status, reason):
    lab = Lab({BASE: {A: MS}, HEAD: tests})
    (cell,) = cells(measure(lab), HEAD, ".")
    assert cell.status == status
    assert cell.reason.startswith(reason)
    assert lab.count(StartProcess) == {BASE: LEAST_BLOCKS, HEAD: 1}


def test_a_resumed_run_counts_the_blocks_and_the_time_that_it_already_has(measure):
    variants = {HEAD: {A: MS}}
    assert list(blocks(measure(Lab(variants), time_budget=2))) == [1, 2]
    for budget, new_blocks in [(2, 0), (600, LEAST_BLOCKS - 2), (600, 0)]:
        lab = Lab(variants)
        run = measure(lab, time_budget=budget)
        assert lab.count(StartProcess)[HEAD] == new_blocks
    assert list(blocks(run)) == [1, 2, 3, 4, 5]


def test_only_the_named_tests_run(measure):
    run = measure(Lab({HEAD: {A: MS, B: MS}}), only={B})
    assert {test for process in run.processes for test in process.cells} == {B}


@pytest.mark.parametrize(("missing", "message"), [((), "requires a GPU"), (("pytest",), "needs pytest")])
def test_nothing_starts_without_what_the_suite_requires(measure, missing, message):
    lab = Lab({HEAD: {A: MS}}, missing_modules=missing)
    with pytest.raises(UnavailableError, match=message):
        measure(lab, require_gpu=True)
    assert not lab.count(StartProcess)


@pytest.mark.parametrize(("uses_gpu", "clock"), [(True, 10**9), (False, None)])
def test_the_gpus_state_leaves_out_our_own_processes(measure, uses_gpu, clock):
    tests = {A: Script(MS, uses_gpu=uses_gpu)}
    run = measure(Lab({BASE: tests, HEAD: tests}, gpu=GPU, other_gpu_processes=1), require_gpu=True, time_budget=1)
    assert [(each.gpu_state.other_processes, each.gpu_state.sm_clock) for each in run.processes] == [(1, clock)] * 2


@pytest.mark.parametrize(("gpu", "reason"), [(None, "no GPU"), (GPU, "needs CUDA 13")])
def test_a_skip_is_put_down_to_a_missing_gpu_only_where_there_is_none(measure, gpu, reason):
    run = measure(Lab({HEAD: {A: Script(outcome=Outcome("skipped", "needs CUDA 13"))}}, gpu=gpu))
    assert [cell.reason for cell in cells(run, HEAD, A)] == [reason]


def test_the_six_worst_slowdowns_are_profiled_on_both_sides_once_and_after_all_timing(measure):
    slower = {f"t.py::test_{factor}x": factor * MS for factor in range(1, 9)}
    variants = {BASE: dict.fromkeys(slower, MS), HEAD: slower}
    lab = Lab(variants)
    run = measure(lab, profile=True)
    worst = list(slower)[2:]
    assert {(each.variant, each.benchmark): each.functions for each in run.profiles} == {
        (key, test): {"work": variants[key][test]} for key in variants for test in worst
    }
    kinds = [type(request) for _, request in lab.requests]
    assert TakeTurn not in kinds[kinds.index(TakeProfile) :]
    again = Lab(variants)
    measure(again, profile=True)
    assert not again.count(StartProcess)


def parents_of(lab):
    return [request.parent for _, request in lab.requests if isinstance(request, StartProcess)]


def test_a_gate_forks_all_but_its_first_block_from_one_parent_and_profiles_afresh(measure):
    lab = Lab({BASE: {A: MS, B: MS}, HEAD: {A: 2 * MS, B: 2 * MS}}, start_key="alike")
    measure(lab, profile=True)
    parents = parents_of(lab)
    assert (
        parents[:2] == parents[-2:] == [None, None] and len(set(parents[2:-2]) - {None}) == len(set(parents[2:-2])) == 1
    )


@pytest.mark.parametrize(("crashing", "status"), [((BASE, HEAD), "ok"), ((HEAD,), "crashed")])
def test_what_fails_in_every_fork_is_timed_afresh_and_what_fails_on_one_side_counts(measure, crashing, status):
    run = measure(Lab({BASE: {A: MS}, HEAD: {A: MS}}, start_key="alike", forks_crash=crashing))
    assert cells(run, HEAD, A)[1].status == status


def test_a_crash_under_the_profiler_is_a_note_and_no_cell(measure):
    lab = Lab({BASE: {A: MS, B: MS}, HEAD: {A: Script(2 * MS, crashes_in=TakeProfile), B: MS}})
    assert measure(lab, profile=False).profiles == []
    run = measure(lab, profile=True)
    assert run.profile_of(HEAD, A).note == "the process ended while it was profiled"
    assert run.profile_of(HEAD, B) is None
    assert {cell.status for cell in cells(run, HEAD, A)} == {"ok"}
