"""Both verdict rules decide a large change on few processes, and say why when they can't decide."""

import math
import random

import numpy as np
import pytest

from buildmatrix.judge.delta import Reason
from buildmatrix.judge.rules.sequential import Series, decide, first_verdicts
from buildmatrix.judge.rules.unpaired import decide_unpaired, usual_spread


def logs(ratios):
    return [math.log(ratio) for ratio in ratios]


def paired(ratios, comparisons=8):
    return decide([Series(logs(ratios), 0.05)], comparisons)[0]


def verdicts_of(rows, comparisons=8):
    return first_verdicts([Series(row, 0.05) for row in rows.tolist()], comparisons)


@pytest.mark.parametrize("ratios", [[40, 40, 40], [20, 60, 35], [40, 3, 40], [400, 40, 40]])
@pytest.mark.parametrize("comparisons", [1, 8, 900])
def test_forty_times_takes_three_blocks_and_has_an_interval(ratios, comparisons):
    slower = paired(ratios, comparisons)
    assert (slower.verdict, slower.blocks) == ("worse", 3)
    assert 1.05 < slower.low < slower.ratio < slower.high
    assert paired([1 / ratio for ratio in ratios], comparisons).verdict == "better"


@pytest.mark.parametrize("blocks", range(4, 15))
def test_a_block_that_reads_the_same_hides_nothing(blocks):
    assert paired([45, 1.0, *[30, 60] * 7][:blocks], 200).verdict == "worse"


def test_two_stalls_decide_nothing():
    assert paired([100, 100], 1).verdict == paired([100, 100, 1.0], 1).verdict == "inconclusive"


def test_twice_as_slow_takes_five_blocks_on_a_busy_machine():
    found = verdicts_of(np.random.default_rng(1).normal(math.log(2), 0.1, (200, 20)))
    assert {verdict for verdict, _ in found} == {"worse"}
    assert np.median([blocks for _, blocks in found]) <= 5


def test_quiet_blocks_are_the_same_within_five_and_ten_percent_does_not_get_through():
    chance = np.random.default_rng(2)
    assert np.median([blocks for _, blocks in verdicts_of(chance.normal(0, 0.005, (200, 10)))]) <= 5
    slower = chance.normal(math.log(1.1), chance.choice([0.01, 0.05, 0.1], (2000, 1)), (2000, 7))
    assert [verdict for verdict, _ in verdicts_of(slower)].count("same") <= 2


@pytest.mark.parametrize(("factor", "share"), [(1.3, 0.5), (2, 0.2), (3, 0.1), (20, 0.03)])
def test_processes_that_are_now_and_then_slow_fail_at_most_one_gate_in_a_hundred(factor, share):
    chance = np.random.default_rng(3)
    gates = 500
    times = np.where(chance.random((2, gates * 8, 16)) < share, math.log(factor), 0)
    found = verdicts_of(times[1] - times[0] + chance.normal(0, 0.02, times[0].shape))
    assert [verdict for verdict, _ in found].count("worse") <= gates / 100


def test_later_blocks_narrow_an_interval_unless_they_contradict_the_verdict():
    early, late = paired([40, 41, 39]), paired([40, 41, 39] * 4)
    assert late.blocks == 3
    assert early.low < late.low < late.high < early.high
    assert paired([40, 41, 39] + [1.0] * 20) == pytest.approx(early)


@pytest.mark.parametrize(
    ("ratios", "reason"),
    [
        ([3.0], Reason.TOO_FEW_PROCESSES),
        ([1.0, 1.01, 0.99], Reason.TOO_FEW_PROCESSES),
        ([1.1, 1.12, 1.09, 1.1, 1.08], Reason.TOO_FEW_PROCESSES),
        ([1.035, 1.06] * 8, Reason.NEAR_THRESHOLD),
        ([0.7, 1.4] * 8, Reason.NOISE),
    ],
)
def test_an_inconclusive_series_says_why(ratios, reason):
    assert (paired(ratios).verdict, paired(ratios).reason) == ("inconclusive", reason)


@pytest.mark.parametrize(
    ("base", "head"),
    [
        ([1, 1.05], [2, 2.1]),
        ([1], [2, 2.08]),
        ([1, 1.08], [2]),
        ([1, 1.05], [2, 2.1, 1.9]),
        ([1, 1.02, 1.04], [2, 2.05, 9]),
    ],
)
@pytest.mark.parametrize("comparisons", [1, 1000])
def test_a_few_files_twice_apart_are_decided(base, head, comparisons):
    slower = decide_unpaired(logs(base), logs(head), 0.05, comparisons, usual=0.04)
    assert slower.verdict == "worse"
    assert 1.05 < slower.low < slower.ratio < slower.high
    assert decide_unpaired(logs(head), logs(base), 0.05, comparisons, usual=0.04).verdict == "better"


@pytest.mark.parametrize("spread", [0.05, 0.3])
@pytest.mark.parametrize("counts", [(1, 2), (2, 2), (2, 3)])
def test_a_few_noisy_files_of_identical_code_fail_at_most_one_time_in_a_hundred(counts, spread):
    chance = random.Random(5)

    def fails():
        benchmarks = [[[chance.gauss(0, spread) for _ in range(count)] for count in counts] for _ in range(8)]
        usual = usual_spread(side for sides in benchmarks for side in sides)
        return any(decide_unpaired(*sides, 0.05, 8, usual).verdict == "worse" for sides in benchmarks)

    assert sum(fails() for _ in range(300)) <= 3


@pytest.mark.parametrize(
    ("base", "head", "reason"),
    [
        ([1, 1.1], [1.05, 1.2], Reason.TOO_FEW_PROCESSES),
        ([1, 1.01, 0.99] * 2, [1.05, 1.06, 1.04] * 2, Reason.NEAR_THRESHOLD),
        ([1, 1.5, 0.7] * 2, [1.1, 1.6, 0.6] * 2, Reason.NOISE),
    ],
)
def test_inconclusive_files_say_why(base, head, reason):
    assert decide_unpaired(logs(base), logs(head), 0.05, 8).reason is reason
