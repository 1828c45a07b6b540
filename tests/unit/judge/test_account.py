"""A pass needs every planned comparison."""

import random
from dataclasses import replace

import pytest
from projects import RELEASE
from runs import MACHINE, TEST, build, made_run, measure

from buildmatrix.judge.budgets import budgets_of
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.delta import Reason, Verdict
from buildmatrix.judge.rules.sequential import Decision
from buildmatrix.judge.sides import joined
from buildmatrix.matrix.recipe import Gate
from buildmatrix.report.render.markdown import to_markdown
from buildmatrix.report.render.terminal import to_terminal
from buildmatrix.report.views.as_json import comparison_json
from buildmatrix.report.views.summary import report_blocks
from buildmatrix.results.folder import Run, RunFolder
from buildmatrix.results.records import Cell, Entry, Process

OTHER = "test_b.py::test_two"
SKIPPED = Cell("skipped", "no GPU")
TIMEOUT = Cell("timeout", "stopped after 9 s")
ERROR = Cell("error", "ImportError")
PLAIN = Cell("ok")


def gate(base, head, blocks=20, **settings):
    run = made_run(has_suite=True, **settings)
    return measure(measure(run, "base/v", base, blocks), "v", head, blocks)


def one_more_block(run, base, head):
    block = max(process.block for process in run.processes) + 1
    for key, cells in (("base/v", base), ("v", head)):
        run.processes.append(Process(variant=key, block=block, block_seconds=1, cells=cells, machine=MACHINE))
    return run


def report(run):
    return comparison_json(compare(run))


def unchecked(run):
    return [(row["metric"], row["name"], row["reason"]) for row in report(run)["unchecked"]]


def runtime(run):
    (delta,) = [delta for delta in report(run)["deltas"] if (delta["metric"], delta["name"]) == ("runtime", TEST)]
    return delta


def findings(run):
    return "\n".join(report(run)["findings"])


def test_a_pass_says_how_much_it_checked():
    run = gate({TEST: 1.0, OTHER: PLAIN}, {TEST: 1.0, OTHER: PLAIN})
    assert report(run)["comparisons"] == {"planned": 3, "measured": 3, "identical": 0, "unchecked": 0}
    assert {delta["basis"] for delta in report(run)["deltas"]} == {"measured"}
    assert to_markdown(report_blocks(compare(run))).startswith("# Gate of p: passes, with 3 of 3 comparisons checked")


@pytest.mark.parametrize(
    ("base", "head", "reason"),
    [
        ({OTHER: SKIPPED}, {OTHER: SKIPPED}, "test_problem"),
        ({OTHER: TIMEOUT}, {OTHER: 1.0}, "test_problem"),
        ({OTHER: ERROR}, {OTHER: ERROR}, "test_problem"),
        ({"test_b.py": ERROR}, {OTHER: 1.0}, "test_problem"),
        ({OTHER: 1.0}, {OTHER: PLAIN}, "not_recorded"),
        ({OTHER: PLAIN}, {OTHER: 1.0}, "not_recorded"),
        ({}, {OTHER: 1.0}, "new_test"),
    ],
)
def test_one_unchecked_benchmark_makes_the_gate_inconclusive(base, head, reason):
    run = gate({TEST: 1.0} | base, {TEST: 1.0} | head)
    comparison = compare(run)
    assert unchecked(run) == [("runtime", OTHER, reason)]
    assert (comparison.verdict, comparison.exit_code(), comparison.exit_code(strict=True)) == ("inconclusive", 0, 5)
    for text in (to_markdown(report_blocks(comparison)), to_terminal(report_blocks(comparison))):
        assert text.splitlines()[0].endswith("Gate of p: inconclusive, with 3 of 4 comparisons checked")
        assert "passes" not in text
        assert "Nothing is over budget" not in text


def test_what_can_run_is_compared_when_the_base_cannot_import_a_file():
    run = gate({TEST: 1.0, "test_b.py": ERROR}, {TEST: 3.0, OTHER: 1.0})
    assert compare(run).exit_code() == 1
    assert "It fails on the base: raised an error (ImportError)" in findings(run)
    assert "added" not in [delta["verdict"] for delta in report(run)["deltas"]]


def test_a_base_that_cannot_import_the_suite_checks_no_benchmark():
    assert unchecked(gate({".": ERROR}, {TEST: 1.0})) == [("runtime", TEST, "test_problem")]


def test_a_suite_that_never_ran_stands_for_unknown_tests():
    run = made_run(has_suite=True)
    assert unchecked(run) == [("runtime", ".", "not_run")]
    assert report_blocks(compare(run))[0].text.endswith("2 of at least 3 comparisons checked")


def test_a_collected_test_without_a_cell_is_unchecked():
    run = gate({TEST: 1.0}, {TEST: 1.0})
    run.processes[0].collected = [TEST, OTHER]
    assert unchecked(run) == [("runtime", OTHER, "not_run")]


@pytest.mark.parametrize(
    ("base", "head"),
    [(Cell("incorrect"), PLAIN), (replace(SKIPPED, is_benchmark=False), replace(SKIPPED, is_benchmark=False))],
)
def test_a_plain_test_that_is_mended_or_skipped_is_no_comparison(base, head):
    assert compare(gate({TEST: 1.0, OTHER: base}, {TEST: 1.0, OTHER: head})).verdict == "pass"


def test_only_a_reference_on_both_sides_is_exempt():
    old, new = (Cell("ok", runtime=seconds, reference=True) for seconds in (1.0, 3.0))
    verdicts = [compare(gate({TEST: a}, {TEST: b})).verdict for a, b in ((old, new), (1.0, new), (old, 3.0))]
    assert verdicts == ["pass", "fail", "fail"]


def test_a_budgeted_metric_that_a_side_lacks_is_unchecked():
    budgets = {"cpu_memory": "10%", "gpu_memory": "10%"}
    with_memory = {TEST: Cell("ok", runtime=1.0, cpu_memory=1 << 30)}
    assert unchecked(gate(with_memory, with_memory, gate=budgets)) == []
    assert unchecked(gate({TEST: 1.0}, with_memory, gate=budgets)) == [("cpu_memory", TEST, "not_recorded")]


@pytest.mark.parametrize("blocks", [5, 20])
def test_the_blocks_before_a_base_process_times_out_count(blocks):
    run = gate({TEST: 1.0}, {TEST: 3.0}, blocks)
    before = runtime(run)
    after = runtime(one_more_block(run, {TEST: TIMEOUT}, {TEST: Cell("ok", runtime=3.0)}))
    assert (after["verdict"], after["ratio"]) == (before["verdict"], pytest.approx(3))
    assert compare(run).exit_code(strict=True) != 0


def test_what_is_undecided_when_the_base_times_out_is_unchecked():
    run = one_more_block(gate({TEST: 1.0}, {TEST: 1.0}, blocks=1), {TEST: TIMEOUT}, {})
    assert unchecked(run) == [("runtime", TEST, "test_problem")]


@pytest.mark.parametrize(("seconds", "verdict"), [(3.0, "worse"), (1.0, "missing")])
def test_a_late_failure_on_head_fails_and_keeps_a_slowdown_that_was_shown(seconds, verdict):
    run = one_more_block(gate({TEST: 1.0}, {TEST: seconds}), {}, {TEST: TIMEOUT})
    assert (runtime(run)["verdict"], compare(run).exit_code()) == (verdict, 1)
    assert "time limit" in findings(run)


@pytest.mark.parametrize(
    ("reason", "words"),
    [(Reason.TOO_FEW_PROCESSES, "Too few processes"), (Reason.NEAR_THRESHOLD, "too near"), (Reason.NOISE, "noise")],
)
def test_an_undecided_reading_comes_first_and_says_why(monkeypatch, reason, words):
    decision = Decision(Verdict.INCONCLUSIVE, 2, 45.0, None, None, reason)
    monkeypatch.setattr("buildmatrix.judge.timings.deltas.decide", lambda series, comparisons: [decision])
    run = gate({TEST: 1.0}, {TEST: 45.0}, blocks=2)
    assert findings(run).startswith("May be over budget: the runtime of test_one reads 45.0x")
    assert words in findings(run)
    assert ("noise" in findings(run)) == (reason is Reason.NOISE)
    assert runtime(run)["basis"] is None


def test_accepting_what_is_unchecked_lets_it_through_and_says_so():
    run = gate({TEST: 1.0, OTHER: SKIPPED}, {TEST: 1.0, OTHER: SKIPPED}, accepted=["test_two"])
    assert compare(run).exit_code(strict=True) == 0
    assert report_blocks(compare(run))[0].text == "Gate of p: accepted, with 3 of 4 comparisons checked"


def test_accepting_a_benchmark_does_not_accept_a_file_of_a_like_name():
    cells = {TEST: 1.0, "test_b.py": SKIPPED}
    assert compare(gate(cells, cells, accepted=["test_b*"])).verdict == "inconclusive"


def test_a_base_that_does_not_build_leaves_max_size_to_judge():
    run = made_run(gate={"max_size": "500 B"})
    run.builds["base/v"] = build("base/v", status="failed", reason="It broke.")
    assert compare(run).exit_code() == 1
    run.manifest.accepted = ["max_size"]
    assert compare(run).verdict == "inconclusive"


def test_a_new_variant_has_nothing_to_compare_but_max_size_holds():
    entries = [*made_run().manifest.entries, Entry(key="new", id="new", label="new")]
    run = made_run(entries=entries, gate={"max_size": "5 kB"})
    assert (compare(run).verdict, "new, and has nothing to compare with" in findings(run)) == ("pass", True)
    run.builds["new"] = build("new", size=6000)
    assert (compare(run).exit_code(), "past max_size" in findings(run)) == (1, True)


def test_a_gate_with_no_pairs_does_not_pass():
    run = made_run(entries=[Entry(key="v", id="v", label="v")], pairs=[])
    assert (compare(run).verdict, unchecked(run)) == ("inconclusive", [("size", "total", "nothing_in_common")])


def test_two_runs_with_an_error_on_the_old_side_are_inconclusive():
    old, new = gate({}, {TEST: 1.0, OTHER: ERROR}), gate({}, {TEST: 1.0, OTHER: 1.0})
    assert unchecked(joined(old, new, budgets_of(Gate()), [], "")) == [("runtime", OTHER, "test_problem")]


SPIN = "test_work.py::test_spin"


def regressed_in(metric):
    """Return a real gate in which head is a copy of the base, but for one thing that really regressed."""
    real = RunFolder(RELEASE / "gate").read()
    old, new = real.builds["base/all"], real.builds["all"]
    changes = {
        "build_time": {"seconds": new.seconds},
        "coverage": {"artifacts": new.artifacts},
        "size": {"artifacts": [replace(old.artifacts[0], size=2 * old.artifacts[0].size)]},
    }
    builds = {"base/all": old, "all": old.model_copy(update={"variant": "all", **changes.get(metric, {})})}
    run = Run(real.manifest, builds, profiles=real.profiles, studies=real.studies if metric == "build_time" else {})
    heads = {process.block: process for process in real.processes if process.variant == "all"}
    for process in (process for process in real.processes if process.variant == "base/all"):
        cells = {test: cell for test, cell in process.cells.items() if cell.status == "ok"}
        slower = {SPIN: heads[process.block].cells[SPIN]} if metric == "runtime" and SPIN in cells else {}
        kept = process.model_copy(update={"cells": cells, "collected": list(cells)})
        run.processes.append(kept)
        run.processes.append(kept.model_copy(update={"variant": "all", "cells": cells | slower}))
    return run


def damaged(run, chance):
    """Return a copy of the run in which some records, of one side or both, are lost or have failed."""
    sides = chance.choice([["all"], ["base/all"], ["all", "base/all"]])
    kinds = chance.sample(["builds", "processes", "cells", "profiles"], chance.randint(1, 2))
    share = chance.choice([0.1, 0.5, 0.9, 1])
    failures = chance.choice([[None], [None, "timeout", "oom"], ["skipped"], ["error", "crashed", "incorrect"]])

    def is_hit(kind, key):
        return kind in kinds and key in sides and chance.random() < share

    copy = Run(run.manifest, profiles=[p for p in run.profiles if not is_hit("profiles", p.variant)])
    copy.studies = {pair: study for pair, study in run.studies.items() if not is_hit("builds", study.head)}
    for key, record in run.builds.items():
        if not is_hit("builds", key):
            copy.builds[key] = record
        elif chance.choice(failures):
            copy.builds[key] = build(key, status="failed", reason="It broke.", artifacts=[])
    for process in run.processes:
        cells = dict(process.cells)
        for test in [test for test in cells if is_hit("cells", process.variant)]:
            if status := chance.choice(failures):
                cells[test] = Cell(status, "why")
            else:
                del cells[test]
        if not is_hit("processes", process.variant):
            copy.processes.append(process.model_copy(update={"cells": cells}))
    return copy


def test_the_real_gate_passes_once_nothing_has_regressed():
    assert compare(regressed_in(None)).verdict == "pass"


@pytest.mark.parametrize("metric", ["runtime", "size", "build_time", "coverage"])
def test_no_loss_of_records_turns_a_regression_into_a_pass(metric):
    run, chance = regressed_in(metric), random.Random(12)
    assert {delta.metric for delta in compare(run).violations} == {metric}
    for number in range(60):
        comparison = compare(damaged(run, chance))
        assert comparison.verdict != "pass", number
        if number % 6 == 0:
            assert "passes" not in to_markdown(report_blocks(comparison)).splitlines()[0]
            assert comparison_json(comparison)["verdict"] != "pass"
