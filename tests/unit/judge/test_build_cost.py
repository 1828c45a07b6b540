"""Build time and memory, on a simulated machine whose speed drifts."""

import random

import pytest
from runs import MACHINE, build, command, made_run

from buildmatrix.binary.facts import Binary
from buildmatrix.judge.budgets import budgets_of
from buildmatrix.judge.comparison import compare
from buildmatrix.judge.costs.build_cost import BuildCosts, arch_seconds
from buildmatrix.judge.costs.next_pairs import next_pairs
from buildmatrix.judge.costs.time_causes import causes_of
from buildmatrix.judge.sides import joined
from buildmatrix.matrix.recipe import Gate
from buildmatrix.report.render.markdown import to_markdown
from buildmatrix.report.views.as_json import comparison_json
from buildmatrix.report.views.summary import report_blocks
from buildmatrix.results.records import Outside, PairedTime

MB = 10**6


def studied(old, new, seed=0, kind="gate", budget="25%", speeds=(1, 1), outside=(0.05, 0.05), same=(), **fields):
    """Return a run whose files truly take these times. Those in `same` are unchanged, and each side has its speed."""
    chance, run = random.Random(seed), made_run(kind, {"build_time": budget})
    for key, times, speed, around in zip(("base/v", "v"), (old, new), speeds, outside, strict=True):
        occasion = "now" if kind == "run" else key
        commands = [
            command(f"{n}.cu", time * speed * chance.lognormvariate(0, 0.04), f"{n}" if n in same else f"{key}{n}",
                    timed_by=occasion, **fields)
            for n, time in enumerate(times)
        ]  # fmt: skip
        run.builds[key] = build(key, seconds=around * speed, commands=commands, timed_by=occasion)
    study = run.studies["base/v", "v"] = run.study_of("base/v", "v")
    costs = BuildCosts(run, "base/v", "v")
    while numbers := next_pairs(costs, 2, kind == "gate"):
        for number in numbers:
            partner, speed = costs.matching.partners[number], chance.uniform(0.8, 1.5)
            seconds = {
                "base_seconds": old[partner] * speed,
                "head_seconds": new[number] * speed * chance.gauss(1, 0.007),
            }
            study.times.append(PairedTime(base=partner, head=number, **seconds))
    return run


def cost(run, metric="build_time"):
    return next(delta for delta in compare(run).deltas if delta.metric == metric)


def spent(run):
    return sum(time.base_seconds + time.head_seconds for time in run.studies["base/v", "v"].times)


@pytest.mark.parametrize("times", [[3], [1, 2, 8], [2] * 12])
@pytest.mark.parametrize("speeds", [(1, 1), (1.6, 1), (1, 1.6)])
def test_equal_work_passes_a_tight_budget_whichever_side_was_slowed(times, speeds):
    deltas = [cost(studied(times, times, seed, budget="5%", speeds=speeds)) for seed in range(10)]
    assert {delta.verdict for delta in deltas} == {"same"}
    assert all(delta.low <= 1.01 and delta.high <= 1.05 for delta in deltas)


@pytest.mark.parametrize(("old", "new"), [([3], [3.3]), ([2] * 10, [2.2] * 10), ([2] * 10, [2] * 9 + [4])])
@pytest.mark.parametrize("speeds", [(1, 1), (1.6, 1)])
def test_a_tenth_more_work_fails_a_tight_budget(old, new, speeds):
    deltas = [cost(studied(old, new, seed, budget="5%", speeds=speeds)) for seed in range(10)]
    assert all(delta.over_budget and delta.low < 1.1 < delta.high + 0.01 for delta in deltas)


def test_many_tiny_files_show_their_true_factor():
    delta = cost(studied([0.02] * 31, [0.056] * 31, outside=(0.01, 0.01)))
    assert delta.over_budget and delta.ratio == pytest.approx(2.8, rel=0.08)


@pytest.mark.parametrize("files", [20, 300])
def test_a_change_to_one_file_of_many_needs_no_pair(files):
    run = studied([2] * files, [2] * files, same=range(1, files), speeds=(1.5, 1))
    assert (cost(run).verdict, spent(run)) == ("same", 0)


def test_a_change_to_every_file_is_judged_by_a_sample():
    run = studied([3] * 100, [3] * 100, speeds=(1, 1.4))
    assert cost(run).verdict == "same" and spent(run) < 0.2 * 300


def test_a_new_file_is_timed_beside_any_other():
    delta = cost(studied([4], [4, 2], same=[0], speeds=(1, 2)))
    assert delta.over_budget and delta.ratio == pytest.approx(1.5, rel=0.03)


def test_commands_that_both_sides_have_count_the_same_in_every_table():
    run = studied([5, 5], [5, 5], same=[0, 1], speeds=(1, 1.3))
    data, delta = comparison_json(compare(run)), cost(run)
    assert (delta.ratio, delta.basis) == (1, "identical")
    assert data["variants"][0]["build_time"] == delta.head == pytest.approx(data["base_variants"][0]["build_time"])
    assert data["variants"][0]["sources"] == data["base_variants"][0]["sources"]


def test_what_cannot_be_paired_neither_passes_nor_fails_on_a_stale_time():
    for speeds in ((1, 1), (1.8, 1)):
        delta = cost(studied([5], [7], speeds=speeds, is_replayable=False))
        assert (delta.verdict, delta.reason) == ("inconclusive", "not_paired")


@pytest.mark.parametrize(("seconds", "verdict"), [(10.5, "same"), (18, "inconclusive"), (40, "worse")])
def test_time_outside_the_compilers_is_judged_as_roughly_as_it_is_known(seconds, verdict):
    assert cost(studied([1], [1], same=[0], outside=(10, seconds))).verdict == verdict


def test_a_build_that_waits_takes_longer():
    run = studied([2], [2], same=[0])
    run.builds["v"].outside = Outside(cpu=0.05, idle=3)
    assert cost(run).over_budget
    assert "Outside the compilers, +3" in to_markdown(report_blocks(compare(run)))


def test_a_matrix_shows_no_change_that_it_has_not_proved():
    for seed in range(20):
        run = studied([20, 5], [20, 5], seed, "run", speeds=(1.15, 1))
        row = to_markdown(report_blocks(compare(run))).partition("| ok | ")[2].partition("|")[0]
        assert not cost(run).is_worse_or_better and cost(run).low < 1 < cost(run).high and "%" not in row


def test_a_matrix_proves_more_targets_slower_though_the_first_build_was_slowed():
    run = studied([20, 1], [20, 5], kind="run", same=[0], speeds=(1.2, 1))
    assert cost(run).verdict == "worse" and spent(run) < 0.3 * 25


@pytest.mark.parametrize(("new", "verdict"), [(10.3, "same"), (14, "inconclusive"), (30, "worse")])
def test_two_separate_runs(new, verdict):
    runs = [made_run("run"), made_run("run")]
    for run, seconds in zip(runs, (10, new), strict=True):
        run.builds["v"] = build("v", seconds=0.1, commands=[command("a.cu", seconds, timed_by=str(seconds))])
    assert cost(joined(*runs, budgets_of(Gate()), [], "")).verdict == verdict


def test_a_wall_time_of_an_earlier_release_is_not_compared_with_work():
    run = made_run("compare")
    run.builds["base/v"].outside = None
    assert [cost(run, metric).verdict for metric in ("build_time", "build_memory")] == ["not_measured"] * 2


def test_another_machine_gives_no_verdict_without_a_pair():
    run = studied([5], [20], kind="run", is_replayable=False)
    run.builds["v"].machine = MACHINE.model_copy(update={"identity": "elsewhere"})
    assert cost(run).reason == "different_machines"


def test_threads_count_in_memory():
    run = made_run(gate={"build_memory": "30%"})
    run.builds["base/v"] = build("base/v", commands=[command("a.cu", 5, memory=282 * MB)])
    run.builds["v"] = build("v", commands=[command("a.cu", 5, memory=691 * MB, largest_process=270 * MB)])
    delta = cost(run, "build_memory")
    assert delta.over_budget and delta.low < 2.45 < delta.high


def test_no_time_goes_to_a_target_that_the_build_lacks():
    commands = [command("a.cu", 6, arch_seconds={"80": 2, "86": 3, "host": 1}), command("", 1, arch_seconds={"75": 1})]
    made = build("v", commands=commands, artifacts=[Binary("a.so", 1, {}, targets={"sm_86": 1})])
    assert arch_seconds(made) == {"sm_86": 5, "host": 2}


def test_a_tiny_file_that_grows_large_is_timed_beside_a_large_one():
    assert cost(studied([1.6, 0.018], [1.6, 0.75], same=[0])).over_budget


def test_a_renamed_file_is_blamed_only_for_what_it_gained():
    run = studied([2], [3])
    run.builds["v"].commands[0].sources = ["renamed.cu"]
    (cause,) = cost(run).causes
    assert (cause.name, cause.seconds) == ("renamed.cu", pytest.approx(1, rel=0.15))


def test_a_base_from_a_much_slower_machine_does_not_make_head_quicker():
    runs = [studied([1] * 8, [1] * 8, seed, speeds=(2.5, 1), same=range(1, 8), reused=True) for seed in range(10)]
    deltas = list(map(cost, runs))
    assert {delta.verdict for delta in deltas} == {"same"} and all(delta.low <= 1 <= delta.high for delta in deltas)


def test_a_short_commands_noise_is_no_cause():
    base = build("base/v", commands=[command("a.cpp", 0.8, "old"), command("b.cpp", 0.03, "old b")])
    head = build("v", commands=[command("a.cpp", 0.97, "new"), command("b.cpp", 0.05, "new b")])
    assert [cause.name for cause in causes_of(base, head, [])] == ["a.cpp"]


@pytest.mark.parametrize(("seconds", "verdict"), [(9, "same"), (13.5, "inconclusive"), (30, "worse"), (3, "better")])
def test_compiles_that_no_wrapper_saw_get_no_benefit_of_the_doubt(seconds, verdict):
    run = studied([], [], outside=(10, seconds))
    run.builds["v"].outside.unwrapped = seconds
    delta = cost(run)
    assert (delta.verdict, delta.head) == (verdict, pytest.approx(seconds))
    assert delta.low < seconds / 10 < delta.high
    assert ("by a fixed path" in to_markdown(report_blocks(compare(run)))) == (verdict == "inconclusive")


@pytest.mark.parametrize("factor", [1.0, 1.03, 1.045, 1.06, 1 / 1.045])
def test_a_matrix_decides_a_short_build_even_at_the_threshold(factor):
    old = [2.2, 1.7, 2.1]
    for seed in range(10):
        delta = cost(studied(old, [time * factor for time in old], seed, "run"))
        assert delta.verdict in ("same", "worse" if factor > 1 else "better" if factor < 1 else "same")
        assert delta.ratio == pytest.approx(factor, abs=0.015)
