"""A gate judges head's faults less the base's, and the commands that compare commits agree with it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import TEST, build, made_run, measure

from buildmatrix.binary.facts import Binary
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.search.regressions import moves_in, regressions_in
from buildmatrix.judge.search.searches import signal_of
from buildmatrix.report.findings.ranking import findings
from buildmatrix.results.records import Cell, Command, Difference, Survey, SurveyedTest

FAULTS = ["wrong answer", "another wrong answer", "test file", "compile", "library", "exports", "exit", "crash"]
GRAVITY = [0, 5, 1, 3]  # exit codes, the mildest first


def gate(base=(), head=(), slowdown=1.0, size=100_000, **budgets):
    run = made_run(has_suite=True, gate=budgets)
    for key, faults in (("base/v", base), ("v", head)):
        is_head = key == "v"
        library = Binary("lib.so", size if is_head else 100_000, exports=0 if "exports" in faults else 3)
        call = Command(
            role="host",
            program="cc",
            arguments=[],
            sources=["a.c"],
            seconds=1,
            peak_memory=1,
            exit_code="compile" in faults,
        )
        missing = {"lib.so": ["libb.so"] if "library" in faults else []}
        run.builds[key] = build(key, artifacts=[library], commands=[call], missing_libraries=missing)
        cells = {
            TEST: slowdown if is_head else 1.0,
            "test_b.py::test_crash": Cell("crashed") if "crash" in faults else 1.0,
        }
        for fault in ("wrong answer", "another wrong answer"):
            cells[f"test_b.py::{fault}"] = Cell("incorrect" if fault in faults else "ok", is_benchmark=False)
        cells |= {"test_c.py": Cell("error", "no module")} if "test file" in faults else {}
        measure(run, key, cells, blocks=8, exits_cleanly="exit" not in faults)
    return run


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_fails_only_the_change_that_brings_it(fault):
    assert compare(gate(head=[fault])).exit_code() == (1 if fault == "crash" else 3)
    assert compare(gate([fault], [fault])).exit_code() == 0


def test_a_new_fault_is_the_one_that_is_reported_beside_an_old_one():
    (failure,) = compare(gate(["wrong answer"], ["wrong answer", "compile"])).failures
    assert (failure.status, failure.reason.partition(",")[0]) == ("failed", "a.c no longer compiles")


@given(st.sets(st.sampled_from(FAULTS)), st.sets(st.sampled_from(FAULTS)), st.sampled_from([0.5, 1.0, 2.0]))
def test_a_fault_that_the_base_already_has_never_improves_heads_verdict(old, new, slowdown):
    new -= old
    without, beside = (compare(gate(shared, shared | new, slowdown)).exit_code(strict=True) for shared in (set(), old))
    assert GRAVITY.index(beside) >= GRAVITY.index(without)


@given(
    st.sampled_from([0.5, 1.0, 1.5, 3.0]),
    st.sampled_from([50_000, 100_000, 110_000]),
    st.sampled_from(["5%", "80%"]),
    st.booleans(),
)
def test_what_fails_a_gate_is_what_track_raises_and_bisect_follows(slowdown, size, budget, crashes):
    comparison = compare(gate((), ["crash"] * crashes, slowdown, size, runtime=budget))
    failing = set(map(signal_of, comparison.violations))
    followed = {signal for signal, one in moves_in(comparison, ()).items() if one.delta.verdict != "better"}
    assert failing == set(regressions_in(comparison)) == followed
    assert bool(failing) == (crashes or size > 100_000 or slowdown > (1.05 if budget == "5%" else 1.8))


@pytest.mark.parametrize(("slowdown", "verdict"), [(3.0, "worse"), (0.5, "better"), (1.02, "same")])
def test_a_proved_change_within_a_wide_budget_is_told_and_fails_nothing(slowdown, verdict):
    comparison = compare(gate(slowdown=slowdown, runtime="500%"))
    delta = comparison.pairs[0].delta("runtime", TEST)
    assert (delta.verdict, delta.over_budget, comparison.verdict) == (verdict, False, "pass")


@pytest.mark.parametrize(("base", "code"), [(1.0, 1), (Cell("skipped", "busy", skip="refused by CUDA"), 0)])
def test_what_cuda_refuses_is_heads_fault_unless_it_refuses_the_base_too(base, code):
    run = measure(made_run(has_suite=True), "base/v", {TEST: base})
    assert compare(measure(run, "v", {TEST: Cell("skipped", "busy", skip="refused by CUDA")})).exit_code() == code


@pytest.mark.parametrize(("is_spoiled", "accepted", "code"), [(True, [], 1), (True, ["answer"], 0), (False, [], 0)])
def test_a_spoiled_answer_fails_without_a_budget_and_earns_no_speed_up(is_spoiled, accepted, code):
    run = made_run(has_suite=True, accepted=accepted)
    for key, seconds in (("base/v", 1.0), ("v", 0.5)):
        measure(run, key, {TEST: Cell("ok", runtime=seconds, answer=key)})
    difference = Difference(unlike="it is unlike", is_spoiled=is_spoiled)
    run.surveys["v"] = Survey(variant="v", tests={TEST: SurveyedTest(answer="v", differences={"base/v": difference})})
    comparison = compare(run)
    assert comparison.exit_code() == code
    assert comparison.pairs[0].delta("runtime", TEST).verdict == ("not_measured" if is_spoiled else "better")
    assert any("set gate.answer" in finding.text for finding in findings(compare(run))) == (not is_spoiled)


@pytest.mark.parametrize(("base", "code"), [("error", 3), ("incorrect", 3), ("crashed", 0)])
def test_a_test_that_only_failed_on_the_base_may_not_crash(base, code):
    run = measure(made_run(), "base/v", {TEST: Cell(base, "No.")})
    assert compare(measure(run, "v", {TEST: Cell("crashed", "killed by SIGSEGV")})).exit_code() == code
