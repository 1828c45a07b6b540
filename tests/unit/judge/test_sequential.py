import math
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from buildmatrix.judge.delta import Reason
from buildmatrix.judge.rules.sequential import Series, decide, first_verdicts
from buildmatrix.judge.rules.unpaired import decide_unpaired

BLOCKS = 60


def noisy_series(chance, count, slowdown):
    """Two processes a block, in random order, on a machine that drifts and now and then stalls one of them."""
    shape = (count, BLOCKS, 2)
    noise = chance.choice([0.005, 0.02, 0.05], (count, 1, 1))
    drift = chance.normal(0.01, 0.01, (count, BLOCKS * 2)).cumsum(axis=1).reshape(shape)
    stalls = np.where(chance.random(shape) < 0.08, chance.exponential(0.5, shape), 0)
    times = chance.permuted(drift + chance.normal(0, noise, shape) + stalls, axis=2)
    ratios = times[:, :, 1] - times[:, :, 0] + math.log1p(slowdown)
    return [Series(row, 0.05) for row in ratios.tolist()]


@pytest.mark.parametrize(("comparisons", "gates"), [(8, 500), (200, 100)])
def test_identical_code_fails_at_most_one_gate_in_a_hundred(comparisons, gates):
    chance = np.random.default_rng(1)

    def gate_fails():
        verdicts = first_verdicts(noisy_series(chance, comparisons, 0), comparisons)
        return any(verdict == "worse" for verdict, _ in verdicts)

    assert sum(gate_fails() for _ in range(gates)) <= gates / 100


def test_ten_percent_is_caught_among_200_comparisons():
    verdicts = [verdict for verdict, _ in first_verdicts(noisy_series(np.random.default_rng(2), 400, 0.10), 200)]
    assert verdicts.count("worse") >= 380
    assert "better" not in verdicts


@given(st.floats(-0.3, 0.3), st.floats(0, 0.2), st.integers(1, 40), st.integers(1, 200), st.randoms())
def test_the_interval_agrees_with_the_verdict(shift, noise, blocks, comparisons, chance):
    ratios = [shift + chance.uniform(-noise, noise) for _ in range(blocks)]
    verdict, _, ratio, low, high, reason = decide([Series(ratios, 0.05)], comparisons)[0]
    assert (reason is not None) == (verdict == "inconclusive")
    if verdict == "worse":
        assert low > 1 and ratio > 1.05
    elif verdict == "better":
        assert high < 1 and ratio < 1 / 1.05
    elif verdict == "same":
        assert low > 1 / 1.0501 and high < 1.0501
    elif low is not None:
        assert low <= 1.0501 and high >= 1 / 1.0501 and not (low > 1 / 1.0499 and high < 1.0499)
    assert (low is None) == (reason is Reason.TOO_FEW_PROCESSES)
    assert min(ratios) - 1e-9 <= math.log(ratio) <= max(ratios) + 1e-9
    assert (low or ratio) <= ratio <= (high or ratio)


def test_more_comparisons_need_more_evidence_and_a_verdict_is_final():
    assert [first_verdicts([Series([0.1] * 50, 0.05)], m)[0] for m in (8, 200)] == [("worse", 6), ("worse", 7)]
    assert first_verdicts([Series([0.0] * 7 + [1.0] * 50, 0.05)], 8) == [("same", 4)]
    assert decide([Series([0.5] * 3, 0.05)], 8)[0].verdict == "inconclusive"


@settings(max_examples=30)
@given(st.lists(st.lists(st.floats(-0.3, 0.3), min_size=1, max_size=25), min_size=2, max_size=4))
def test_a_series_is_judged_the_same_among_others_of_any_length(rows):
    series = [Series(row, 0.05) for row in rows]
    assert decide(series, 4) == [pytest.approx(decide([one], 4)[0]) for one in series]


def unpaired(chance, processes, slowdown, comparisons=8):
    def side(shift):
        stalls = (chance.expovariate(2) * (chance.random() < 0.05) for _ in range(processes))
        return [shift + chance.gauss(0, 0.02) + stall for stall in stalls]

    return decide_unpaired(side(0), side(math.log1p(slowdown)), 0.05, comparisons)


@pytest.mark.parametrize("processes", [2, 3, 5, 20])
def test_unpaired_processes_of_identical_code_fail_at_most_one_comparison_of_files_in_a_hundred(processes):
    chance = random.Random(3)
    assert sum(any(unpaired(chance, processes, 0).verdict == "worse" for _ in range(8)) for _ in range(500)) <= 5


def test_twenty_unpaired_processes_show_ten_percent_and_show_sameness():
    chance = random.Random(4)
    for slowdown, verdict in ((0.10, "worse"), (0, "same"), (-0.10, "better")):
        assert sum(unpaired(chance, 20, slowdown).verdict == verdict for _ in range(200)) >= 190
