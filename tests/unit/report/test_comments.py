"""The comment on a pull request, for the commonest kinds of news. --update-golden writes the saved ones again."""

from dataclasses import replace
from pathlib import Path

import pytest
from projects import RELEASE
from runs import TEST, build, command, made_run, measure

from buildmatrix.binary.facts import Traits
from buildmatrix.execute.building.diagnosis import first_error
from buildmatrix.execute.building.interpretation import _with_the_projects_paths
from buildmatrix.judge.advice.question import answer_for
from buildmatrix.judge.budgets import budgets_of
from buildmatrix.judge.causes import _with_uncleared_axes, gains_of
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.delta import Verdict
from buildmatrix.judge.summaries.common_causes import cause_of_delta
from buildmatrix.matrix.recipe import Gate
from buildmatrix.report.findings.advice import advice_blocks
from buildmatrix.report.render.document import Bullets
from buildmatrix.report.render.markdown import to_markdown
from buildmatrix.report.views.axis_table import axis_table
from buildmatrix.report.views.publish import Report
from buildmatrix.results.folder import RunFolder
from buildmatrix.results.records import Cell, Entry, PairedTime, Profile

GOLDEN = Path(__file__).with_name("golden")
NO_GPU = Cell("skipped", "no GPU", is_benchmark=True)


def gate(has_suite=False):
    run = made_run(base_commit="5cdb7ac776c1" * 3, has_suite=has_suite)
    for key in run.builds:
        run.builds[key] = compiled(key)
    return run


def compiled(key, *flags, **fields):
    compile_ = command("ops.cpp", 5.0, identity="-".join(["ops", *flags]), arguments=["ops.cpp", "-O3", *flags])
    return build(key, **{"size": 500_000, "commands": [compile_], "build_id": key} | fields)


def timed(run, base, head):
    def cell(value):
        return Cell("ok", runtime=value, is_benchmark=True) if isinstance(value, float) else value

    for key, times in (("base/v", base), ("v", head)):
        measure(run, key, {f"test_ops.py::{name}": cell(value) for name, value in times.items()})
    return run


def no_change():
    run = gate(has_suite=True)
    run.builds["v"].runs_as = ["base/v"]
    return run


def harmless_change():
    run = gate()
    run.builds["v"] = compiled("v", size=502_000)
    return timed(run, {"test_norm": 1e-3, "test_sort": 2e-3}, {"test_norm": 1.01e-3, "test_sort": 2e-3})


def one_flag():
    run = gate()
    run.builds["v"] = compiled("v", "-D_GLIBCXX_ASSERTIONS", size=560_000)
    study = run.studies["base/v", "v"] = run.study_of("base/v", "v")
    study.times += [PairedTime(base=0, head=0, base_seconds=5.0, head_seconds=5.1)] * 3
    base = {f"test_op[{number}]": 1e-3 for number in range(12)}
    timed(run, base, {name: 1.2e-3 + number * 1e-4 for number, name in enumerate(base)})
    for process in (process for process in run.processes if process.variant == "v"):
        noise = 1 + (process.block % 3 - 1) / 50
        process.cells = {test: replace(cell, runtime=cell.runtime * noise) for test, cell in process.cells.items()}
    return run


def lost_gpu():
    stored = RunFolder(RELEASE / "gate").read()
    run = gate()
    old, new = stored.builds["base/all"].artifacts[0], stored.builds["all"].artifacts[0]
    run.builds["base/v"].artifacts = [old]
    run.builds["v"].artifacts = [replace(new, targets={"sm_80": old.targets["sm_80"]})]
    run.manifest.gpus = ["A100", "H100"]
    return run


def broken_build():
    run = gate()
    error = 'csrc/norm.cu(5): error: identifier "eps" is undefined\n  float x = eps;\n            ^'
    reason = "csrc/norm.cu does not compile, at line 5; fix the error shown."
    run.builds["v"] = build("v", status="failed", reason=reason, first_error=error, log="variants/v/build.log")
    return run


def no_gpu():
    times = {"test_tokenize": 1e-3, "test_norm": NO_GPU, "test_attention": NO_GPU}
    return timed(gate(), times, times)


def comment_on(run, folder):
    Report(compare(run)).write(folder)
    return (folder / "comment.md").read_text()


def in_sight(comment):
    return comment.partition("<details>")[0].strip().splitlines()


@pytest.mark.parametrize("case", [no_change, harmless_change, one_flag, lost_gpu, broken_build, no_gpu])
def test_comment(case, tmp_path, request):
    golden, comment = GOLDEN / f"comment-{case.__name__.replace('_', '-')}.md", comment_on(case(), tmp_path)
    if request.config.getoption("--update-golden"):
        golden.write_text(comment, encoding="utf-8")
    assert comment == golden.read_text(encoding="utf-8")
    assert sum(line.startswith("- ") for line in in_sight(comment)) == (case not in (no_change, harmless_change))


def test_no_change_is_one_line_and_the_report_keeps_the_detail(tmp_path):
    assert len(comment_on(no_change(), tmp_path).splitlines()) == 1
    assert "500 kB" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize("case", [one_flag, lost_gpu])
def test_the_options_that_a_comment_offers_make_the_gate_pass(case, tmp_path):
    run = case()
    options = comment_on(run, tmp_path).partition("gate with `")[2].partition("`")[0].split()
    run.manifest.accepted = options[1::2]
    assert (compare(case()).exit_code(), compare(run).exit_code()) == (1, 0)


def test_a_compile_error_is_told_once_with_the_projects_own_path(tmp_path):
    assert comment_on(broken_build(), tmp_path).count("does not compile") == 1
    log = "/a cache/builds/1f/src/csrc/a.cu(5): error\n/opt/buildmatrix/variant/src/csrc/a.cu(5): error"
    assert _with_the_projects_paths(log, Path("/a cache/builds/1f")) == "csrc/a.cu(5): error\ncsrc/a.cu(5): error"


def test_five_causes_are_in_sight_and_those_that_fail_beyond_them_are_counted(tmp_path):
    base = {f"test_{number}": 1e-3 for number in range(7)} | {"test_gpu": NO_GPU}
    head = {name: Cell("error", f"error {name}") for name in base} | {"test_gpu": NO_GPU}
    lines = in_sight(comment_on(timed(gate(), base, head), tmp_path))
    assert ["Not checked" in line for line in lines if line.startswith("- ")] == [False] * 5 + [True]
    assert lines[-1] == "The details have 2 more findings, 2 of them failing."


@pytest.mark.parametrize("live", ["org/repo#3", "GH-7", "gh-7", "ada.l+x@example.org", "org/repo@5cdb7ac", "repo#12"])
def test_what_github_would_make_a_link_of_stays_text(live):
    assert to_markdown([Bullets([f"see {live}, or gcc@12"])]) == f"- see `{live}`, or gcc@12\n"


def matrix(times, noise=()):
    """Return a run like the example's, given a runtime for each compiler and standard library."""
    axes = {key: {"cuda": "13.0", "compiler": key.split("-")[0], "stdlib": key.split("-")[1]} for key in times}
    entries = [Entry(key=f"13.0-{key}", id=f"13.0-{key}", label=key, axes=axes[key]) for key in times]
    baseline, *others = (entry.key for entry in entries)
    run = made_run("run", entries=entries, pairs=[(baseline, key) for key in others], baseline=baseline)
    for key, seconds in times.items():
        measure(run, f"13.0-{key}", {TEST: seconds}, blocks=10)
    for process in (process for process in run.processes if process.variant.removeprefix("13.0-") in noise):
        cell = process.cells[TEST]
        process.cells = {TEST: replace(cell, runtime=cell.runtime * 1.4 ** (1 if process.block % 2 else -1))}
    return run


@pytest.mark.parametrize(
    ("clang", "noise", "axes"),
    [(1.0, [], ["stdlib"]), (1.32, [], ["compiler"]), (1.15, [], ["compiler", "stdlib"]),
     (1.28, ["clang-libstdc++"], ["compiler", "stdlib"])],
)  # fmt: skip
def test_an_axis_is_blamed_alone_only_if_the_other_is_cleared(clang, noise, axes):
    comparison = compare(matrix({"gcc-libstdc++": 1.0, "clang-libstdc++": clang, "clang-libc++": 1.33}, noise))
    assert comparison.pairs[1].delta("runtime", TEST).axes == axes


def test_a_matrix_opens_with_what_each_label_costs_and_calls_variants_by_their_differences(tmp_path):
    lines = in_sight(comment_on(matrix({"gcc-libstdc++": 1.0, "clang-libstdc++": 1.2, "clang-libc++": 6.0}), tmp_path))
    assert [line.split(" | ")[::4] for line in lines if line.startswith("| `")] == [
        ["| `clang`", "**1 slower (+20%)** |"],
        ["| `libc++`", "**1 slower (5.0x)** |"],
    ]
    assert "13.0" not in "".join(lines)
    assert "![The trade-off](trade-off.svg)" in in_sight((tmp_path / "report.md").read_text())
    assert ">clang-libc++, built in 10.0 s<" in (tmp_path / "trade-off.svg").read_text()


@pytest.mark.parametrize(
    ("ratio", "before", "after", "named"),
    [
        (1.065, {"hash": 0.8, "0x7f": 0.2}, {"hash": 0.8, "at::empty": 0.17, "0x7f": 0.03}, []),
        (1.065, {"hash": 0.5, "sort": 0.5}, {"hash": 0.55, "sort": 0.45}, []),
        (1.3, {"insert": 1.0}, {"emplace": 1.0}, []),
        (2.0, {"hash": 0.5, "sort": 0.5}, {"hash": 0.75, "sort": 0.25}, ["hash"]),
    ],
)
def test_a_function_is_named_only_if_the_samples_show_it(ratio, before, after, named):
    run = measure(measure(made_run(), "base/v", {TEST: 1.0}), "v", {TEST: ratio})
    run.profiles = [
        Profile(variant=key, benchmark=TEST, functions=own) for key, own in (("base/v", before), ("v", after))
    ]
    assert [gain.name for gain in gains_of(run, compare(run).pairs[0], TEST)] == named


@pytest.mark.parametrize(("compiler", "kinds"), [("gcc 12", ["exported_symbols"]), ("clang 20", [])])
def test_the_few_more_symbols_that_another_compiler_exports_are_no_finding(compiler, kinds):
    library = RunFolder(RELEASE / "gate").read().builds["all"].artifacts[0]
    run = gate()
    for key, tool, exports, private in (("base/v", "gcc 12", 4, 50), ("v", compiler, 13, 40)):
        run.builds[key].tools = {"compiler": tool}
        run.builds[key].artifacts = [replace(library, exports=exports, traits=Traits(private_symbols=private))]
    assert [hazard.kind for hazard in compare(run).pairs[0].hazards] == kinds


def test_the_options_offered_for_a_broken_test_leave_nothing_unchecked(tmp_path):
    run = gate()
    run.manifest.budgets = budgets_of(Gate(answer="0%"))
    timed(run, {"test_f": 1e-3}, {"test_f": Cell("error", "no such symbol", is_benchmark=True)})
    options = comment_on(run, tmp_path).partition("gate with `")[2].partition("`")[0].split()
    run.manifest.accepted = options[1::2]
    assert (options[1::2], compare(run).verdict) == (["runtime:test_f", "answer:test_f"], "pass")


def test_what_was_accepted_is_not_called_over_budget(tmp_path):
    run = one_flag()
    run.manifest.accepted = ["runtime", "size"]
    assert "over budget:" not in "".join(in_sight(comment_on(run, tmp_path))).lower()


def test_a_choice_whose_flags_reached_no_compile_is_not_shown_as_free(tmp_path):
    run = matrix({"gcc-libstdc++": 1.0, "clang-libstdc++": 1.0})
    run.builds["13.0-clang-libstdc++"].idle_flags = ["-Os"]
    assert "| `clang` (`-Os` **had no effect**) |" in comment_on(run, tmp_path)


def test_the_chart_says_whose_runtime_is_undecided(tmp_path):
    comment_on(matrix({"gcc-libstdc++": 1.0, "clang-libstdc++": 1.0}, noise=["clang-libstdc++"]), tmp_path)
    assert ">clang (runtime unclear), built" in (tmp_path / "trade-off.svg").read_text()


def test_the_error_shown_is_the_shells_and_not_makes():
    cause = "/bin/sh: 1: ./gen.sh: Permission denied"
    assert first_error(f"./gen.sh\n{cause}\nmake: *** [Makefile:2: libs.so] Error 126") == cause


def test_a_change_that_one_label_explains_is_not_told_under_another():
    times = {"gcc-libstdc++": 1.0, "gcc-libc++": 2.0, "clang-libc++": 2.0}
    comparison = compare(matrix(times))
    pair = comparison.pairs[1]
    doubtful = pair.delta("runtime", TEST)._replace(axes=["compiler", "stdlib"], low=1.5, high=2.5)
    assert cause_of_delta(comparison, pair, doubtful) == (("stdlib", "libc++"),)


def test_a_gate_calls_a_replaced_variant_by_what_was_replaced(tmp_path):
    run = harmless_change()
    for entry, stdlib in zip(run.manifest.entries, ("libstdc++", "libc++"), strict=True):
        entry.axes = {"cuda": "13.0", "stdlib": stdlib, "archs": "wide"}
        entry.id = entry.label = "-".join(entry.axes.values())
    assert "| `wide (libstdc++ → libc++)` | ok |" in comment_on(run, tmp_path)


def test_an_axis_is_not_cleared_by_a_much_smaller_change_without_it():
    comparison = compare(matrix({"gcc-libstdc++": 1.0, "clang-libstdc++": 1.3, "clang-libc++": 1.7}))
    pair = comparison.pairs[1]
    others = {tuple(each.head.entry.axes.values()): each.delta("runtime", TEST) for each in comparison.pairs}
    assert _with_uncleared_axes(pair, pair.delta("runtime", TEST), ["compiler"], others) == ["compiler", "stdlib"]


def test_the_table_of_advice_is_headed_in_plain_words():
    blocks = advice_blocks(answer_for(RELEASE / "gate", ["A100"], None))
    assert "| Option | Size | A100 |" in to_markdown(blocks)


@pytest.mark.parametrize(
    ("verdict", "head", "words"),
    [(Verdict.CHANGED, "jit", "changed on H100"), (Verdict.NOT_MEASURED, None, "not measured on H100")],
)
def test_cover_that_is_not_shown_to_be_the_same_is_not_called_so(verdict, head, words):
    comparison = compare(matrix({"gcc-libstdc++": 1.0, "clang-libstdc++": 1.0}))
    (pair,) = comparison.pairs
    fields = {"metric": "coverage", "name": "H100", "base": "native", "head": head, "verdict": verdict}
    pair.deltas.append(pair.delta("runtime", TEST)._replace(**fields))
    assert axis_table(comparison)[0].rows[0][-1] == words


def test_a_comment_says_which_side_is_broken(tmp_path):
    run = broken_build()
    assert "**Failed on head:**" in comment_on(run, tmp_path)
    run.builds["base/v"] = run.builds["v"].model_copy(update={"variant": "base/v"})
    assert "**Failed on both sides:**" in comment_on(run, tmp_path)
    run.builds["v"] = compiled("v")
    assert "Head builds, but the base has no working build. On the base: csrc/norm.cu" in comment_on(run, tmp_path)


def test_a_changed_answer_is_not_told_as_part_of_another_benchmarks_slowdown(tmp_path):
    def answering(answer):
        return Cell("ok", runtime=1e-3, is_benchmark=True, answer=answer)

    run = timed(gate(), {"test_f": 1e-3, "test_g": answering("a")}, {"test_f": 3e-3, "test_g": answering("b")})
    slower, changed = (line for line in in_sight(comment_on(run, tmp_path)) if line.startswith("- "))
    assert "test_g" not in slower and changed.startswith("- `test_g` gives another answer")


@pytest.mark.parametrize(("samples", "named"), [(300, ["hash"]), (20, [])])
def test_a_profile_of_few_samples_names_no_function(samples, named):
    run = measure(measure(made_run(), "base/v", {TEST: 1.0}), "v", {TEST: 1.4})
    shares = {"base/v": {"hash": 0.5, "sort": 0.5}, "v": {"hash": 0.9, "sort": 0.5}}
    run.profiles = [Profile(variant=key, benchmark=TEST, functions=shares[key], samples=samples) for key in shares]
    assert [gain.name for gain in gains_of(run, compare(run).pairs[0], TEST)] == named
