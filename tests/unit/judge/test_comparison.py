import pytest
from histories import night
from runs import MACHINE, TEST, build, made_run, measure

from buildmatrix.judge.budgets import budgets_of
from buildmatrix.judge.causes import blame_axes
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.flags import flag_changes
from buildmatrix.judge.sides import joined
from buildmatrix.judge.tracking.tracked import Tracked
from buildmatrix.judge.variants.cells import CellIndex
from buildmatrix.judge.variants.pairing import on_base_side, pair_entries
from buildmatrix.matrix.recipe import Gate
from buildmatrix.report.findings.ranking import findings
from buildmatrix.report.history.night_view import night_blocks
from buildmatrix.report.render.markdown import to_markdown
from buildmatrix.results.records import Cell, Command, Entry, GpuState


def gate(base, head, blocks=20, **settings):
    return measure(measure(made_run(**settings), "base/v", {TEST: base}, blocks), "v", {TEST: head}, blocks)


def delta(comparison, metric):
    return next(delta for delta in comparison.deltas if delta.metric == metric)


def test_a_slowdown_fails_unless_its_budget_or_a_maintainer_allows_it():
    assert compare(gate(1.0, 1.2)).exit_code() == 1
    assert compare(gate(1.0, 1.2, kind="run")).exit_code() == 0
    assert compare(gate(1.0, 1.2, gate={"overrides": [{"name": "test_o*", "runtime": "50%"}]})).verdict == "pass"
    assert compare(gate(1.0, 1.2, gate={"overrides": [{"variant": "other", "runtime": "50%"}]})).verdict == "fail"
    for pattern, code in (("test_one", 0), ("runtime:test_one", 0), ("size:test_one", 1), ("test_two", 1)):
        assert compare(gate(1.0, 1.2, accepted=[pattern])).exit_code() == code


def test_ratio_is_head_over_base_though_the_base_ran_on_through_a_slow_spell():
    old, new = (Cell(status="ok", runtime=1.0, first_call=seconds) for seconds in (1e-4, 3e-4))
    run = measure(measure(made_run(), "base/v", {TEST: old}, blocks=30), "v", {TEST: new}, blocks=10)
    for process in run.processes[10:30]:
        process.cells = {TEST: Cell(status="ok", runtime=2.0, first_call=1e-4)}
    for metric, ratio in (("runtime", 1), ("first_call", 3)):
        found = delta(compare(run), metric)
        assert (found.verdict, found.ratio, found.head / found.base) == (
            "same",
            pytest.approx(ratio),
            pytest.approx(ratio),
        )


def test_too_little_evidence_is_inconclusive_and_fails_only_when_strict():
    comparison = compare(gate(1.0, 1.2, blocks=3))
    assert (comparison.verdict, comparison.exit_code(), comparison.exit_code(strict=True)) == ("inconclusive", 0, 5)


@pytest.mark.parametrize(
    ("status", "code"), [("crashed", 1), ("skipped", 1), ("timeout", 1), ("oom", 1), ("error", 1), ("incorrect", 3)]
)
def test_a_fault_fails_on_head_only(status, code):
    broken = Cell(status=status, reason="why")
    assert compare(gate(1.0, broken)).exit_code() == code
    assert compare(gate(broken, 1.0)).exit_code() == 0
    assert compare(gate(broken, broken)).exit_code() == 0


@pytest.mark.parametrize("metric", ["cpu_memory", "gpu_memory"])
def test_memory_is_judged_only_with_a_budget(metric):
    old, new = (Cell(status="ok", runtime=1.0, **{metric: size}) for size in (100 << 20, 150 << 20))
    assert delta(compare(gate(old, new)), metric).verdict == "worse"
    assert [compare(gate(old, new, gate=budget)).exit_code() for budget in ({}, {metric: "10%"})] == [0, 1]


def test_no_speed_up_is_claimed_for_wrong_answers():
    run = measure(made_run(), "base/v", {TEST: 1.0})
    comparison = compare(measure(run, "v", {TEST: 0.5, "t.py::check": Cell(status="incorrect", reason="NaN")}))
    assert (delta(comparison, "runtime").verdict, delta(comparison, "runtime").ratio) == ("not_measured", None)


@pytest.mark.parametrize(
    ("size", "settings", "code"),
    [(1010, {"gate": {"size": "1%"}}, 0), (1011, {"gate": {"size": "1%"}}, 1),
     (1010, {"gate": {"max_size": "1005 B"}}, 1),
     (2000, {"gate": {"max_size": "1.5 kB"}, "accepted": ["size"]}, 1)],
)  # fmt: skip
def test_size_is_exact(size, settings, code):
    run = made_run(**settings)
    run.builds["v"] = build("v", size)
    assert compare(run).exit_code() == code


@pytest.mark.parametrize(("identity", "verdict"), [("here", "worse"), ("elsewhere", "inconclusive")])
def test_a_stored_baseline_from_another_machine_gives_no_verdict_on_time(identity, verdict):
    old = measure(made_run(), "v", {TEST: 1.0}, machine=MACHINE.model_copy(update={"identity": identity}))
    comparison = compare(joined(old, measure(made_run(), "v", {TEST: 3.0}), budgets_of(Gate()), [], ""))
    assert delta(comparison, "runtime").verdict == verdict
    assert ("different machines" in comparison.warnings[0]) == (identity == "elsewhere")
    assert delta(comparison, "size").verdict == "same"


@pytest.mark.parametrize(
    ("old", "new", "is_said"),
    [(4, 1, True), (1, "several", True), (2, 2, False), (4, "several", False), (None, 1, False)],
)
def test_sides_with_different_threads_are_warned_of(old, new, is_said):
    run = made_run()
    for key, threads in (("base/v", old), ("v", new)):
        measure(run, key, {TEST: Cell("ok", runtime=1e-3, threads=threads)})
    said = f"The threads differ: {old} in the base, and {new} in head, for "
    assert [said in finding.text for finding in findings(compare(run)) if "threads" in finding.text] == [True] * is_said
    assert (said in to_markdown(night_blocks(Tracked(night(1, []), None, compare(run))))) == is_said


def test_a_shared_or_throttled_gpu_is_warned_of():
    run, cells = made_run(), {TEST: Cell(status="ok", runtime=1.0, uses_gpu=True)}
    measure(run, "base/v", cells, gpu_state=GpuState(sm_clock=1900 * 10**6))
    assert compare(run).warnings == []
    measure(run, "v", cells, gpu_state=GpuState(other_processes=2, sm_clock=1200 * 10**6, throttled_by=["heat"]))
    assert [any(w in text for text in compare(run).warnings) for w in ("Other", "heat", "1200 to 1900")] == [True] * 3


def entries(*ids):
    return [Entry(key=i, id=i, label=i, axes=dict(zip(("compiler", "archs"), i.split("-"), strict=False))) for i in ids]


@pytest.mark.parametrize(
    ("base", "head", "pairs"),
    [
        ("gcc12-a gcc12-b", "gcc13-a gcc13-b", "gcc12-a:gcc13-a gcc12-b:gcc13-b"),
        ("gcc-a gcc-b", "gcc-a clang-a", "gcc-a:gcc-a"),
        ("gcc clang", "gcc-a gcc-b clang-a clang-b", "gcc:gcc-a clang:clang-a"),
    ],
)
def test_variants_pair_by_label_and_baseline_with_baseline(base, head, pairs):
    old, new = [on_base_side(entry) for entry in entries(*base.split())], entries(*head.split())
    found = pair_entries(old, new, (old[0].id, new[0].id))
    assert " ".join(f"{a.removeprefix('base/')}:{b}" for a, b in found) == pairs


@pytest.mark.parametrize(
    ("values", "axes"),
    [
        ((1, 5, 1, 5), ["archs"]),
        ((1, 1, 5, 5), ["compiler"]),
        ((1, 1, 1, 5), ["compiler", "archs"]),
        ((1, 0, 0, 5), []),
    ],
)
def test_the_axis_that_accounts_for_a_delta(values, axes):
    matrix = entries("gcc-a", "gcc-b", "clang-a", "clang-b")
    value_of = dict(zip((tuple(entry.axes.values()) for entry in matrix), values, strict=True)).get
    assert blame_axes(matrix[0], matrix[3], value_of) == axes


def test_flags_are_compared_by_effect():
    def commands(source, line):
        fields = {"role": "host", "program": "g++", "seconds": 1, "peak_memory": 1, "exit_code": 0}
        return [Command(arguments=line.split(), sources=[source], **fields)]

    old = commands("a.cpp", "-O0 -O3 -D FAST -DKEPT -I/one -c a.cpp -o a.o")
    new = commands("src/a.cpp", "-DKEPT -O3 -O2 -I /two -MD -MF x.d -c src/a.cpp -o b.o")
    assert [(c.flag, c.is_gained) for c in flag_changes(old, new)] == [("-DFAST", False), ("-O3", False), ("-O2", True)]


def test_a_new_wrong_answer_is_blamed_before_one_that_the_base_gives_too():
    old = {"t.py::old": Cell("incorrect", "1 != 2"), "t.py::new": Cell("ok")}
    run = measure(measure(made_run(), "base/v", old), "v", old | {"t.py::new": Cell("incorrect", "3 != 4")})
    assert compare(run).outcomes["v"].reason == "t.py::new gives a wrong answer: 3 != 4"


@pytest.mark.parametrize(
    ("kind", "ratios", "verdict"),
    [
        ("run", [1.035, 1.048, 1.06], "worse"),
        ("run", [1 / 1.035, 1 / 1.048, 1 / 1.06], "better"),
        ("run", [0.7, 1.5], "inconclusive"),
        ("gate", [1.035, 1.048, 1.06], "inconclusive"),
    ],
)
def test_a_proved_change_at_the_threshold_is_left_open_only_where_a_budget_hangs_on_it(kind, ratios, verdict):
    run = measure(measure(made_run(kind), "base/v", {TEST: 1.0}, blocks=16), "v", {TEST: 1.0}, blocks=16)
    for process in run.processes[16:]:
        process.cells = {TEST: Cell("ok", runtime=ratios[process.block % len(ratios)])}
    assert compare(run).pairs[0].delta("runtime", TEST).verdict == verdict


def test_what_is_kept_of_a_test_with_many_cells_follows_a_new_process():
    run = measure(made_run(), "v", {TEST: 1.0}, blocks=61)
    index = CellIndex(run.processes[:60])
    assert index.summarised("v", TEST, len) == 60
    index.add(run.processes[60])
    assert index.summarised("v", TEST, len) == 61
