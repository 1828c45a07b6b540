from dataclasses import dataclass

import pytest
from runs import TEST, build, made_run, measure

from buildmatrix import metrics
from buildmatrix.judge import delta as deltas
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.timings.open_tests import OpenTests
from buildmatrix.matrix.recipe import Gate
from buildmatrix.metrics import METRICS, Metric, Scope, Unit, Verbs
from buildmatrix.report.render.markdown import to_markdown
from buildmatrix.report.views.publish import Report
from buildmatrix.results.records import Cell

VERBS = Verbs("waits longer", "waits less", "may wait longer", "may wait less")


@dataclass
class WaitingCell(Cell):
    wait: float | None = None


@pytest.fixture
def add_metric(monkeypatch):
    def add(scope, **fields):
        row = Metric("wait", "waiting", Unit.SECONDS, scope, VERBS, default_budget=0.1, recipe_position=99, **fields)
        monkeypatch.setitem(METRICS, "wait", row)

    return add


def waiting_gate(blocks):
    run = measure(made_run(), "base/v", {TEST: WaitingCell("ok", runtime=1.0, wait=1.0)}, blocks)
    return measure(run, "v", {TEST: WaitingCell("ok", runtime=1.0, wait=1.5)}, blocks)


def test_a_benchmarks_metric_needs_only_its_row_and_its_field(add_metric):
    add_metric(Scope.BENCHMARK, is_bisected=True)
    comparison = compare(waiting_gate(blocks=20))
    assert [(delta.metric, delta.verdict, delta.budget) for delta in comparison.violations] == [("wait", "worse", 0.1)]
    report = Report(comparison)
    assert "`test_one` waits longer on head: **+50%** (1.00 s → 1.50 s" in to_markdown(report.blocks)
    assert "| GPU memory | Waiting |" in to_markdown(report.blocks)
    assert report.data["variants"][0]["tests"][TEST]["wait"] == 1.5
    assert metrics.bisected()[-1] == metrics.recipe_keys()[-1] == "wait"


def test_a_new_metric_keeps_its_benchmark_open_until_it_is_decided(add_metric):
    assert {test.name for test in OpenTests(waiting_gate(blocks=4)).undecided("base/v", "v")} == set()
    add_metric(Scope.BENCHMARK)
    assert {test.name for test in OpenTests(waiting_gate(blocks=4)).undecided("base/v", "v")} == {TEST}


def test_every_row_has_its_field_and_its_recipe_key():
    assert set(metrics.measured_per_benchmark() + metrics.in_result_files()) <= set(Cell.__slots__)
    assert list(Gate.model_fields) == [*metrics.recipe_keys(), "max_size", "gpus", "fail_on", "overrides"]


def test_rewording_a_note_changes_only_its_words(monkeypatch):
    run = made_run()
    run.builds["v"] = build("v", seconds=14.5)
    (before,), judged = Report(compare(run)).data["unchecked"], compare(run).deltas
    monkeypatch.setitem(deltas._NOTES, deltas.Reason.OUTSIDE_THE_COMPILERS, "elsewhere")
    assert Report(compare(run)).data["unchecked"] == [before | {"note": "elsewhere"}] != [before]
    assert compare(run).deltas == judged
