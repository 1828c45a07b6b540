import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from buildmatrix.judge.sequential import decide, first_verdict

BLOCKS = 60


def noisy_log_ratios(chance, slowdown):
    """Two processes a block, in random order, on a machine that drifts and now and then stalls one of them."""
    noise, level, ratios = chance.choice([0.005, 0.02, 0.05]), 0.0, []
    for _ in range(BLOCKS):
        times = []
        for _ in range(2):
            level += chance.gauss(0.01, 0.01)
            times.append(level + chance.gauss(0, noise) + (chance.expovariate(2) if chance.random() < 0.08 else 0))
        chance.shuffle(times)
        ratios.append(times[1] - times[0] + math.log1p(slowdown))
    return ratios


@pytest.mark.parametrize(("comparisons", "gates"), [(8, 500), (200, 100)])
def test_identical_code_fails_at_most_one_gate_in_a_hundred(comparisons, gates):
    chance = random.Random(1)

    def gate_fails():
        return any(
            first_verdict(noisy_log_ratios(chance, 0), 0.05, comparisons)[0] == "worse" for _ in range(comparisons)
        )

    assert sum(gate_fails() for _ in range(gates)) <= gates / 100


def test_ten_percent_is_caught_among_200_comparisons():
    chance = random.Random(2)
    verdicts = [first_verdict(noisy_log_ratios(chance, 0.10), 0.05, 200)[0] for _ in range(400)]
    assert verdicts.count("worse") >= 380
    assert "better" not in verdicts


@given(st.floats(-0.3, 0.3), st.floats(0, 0.2), st.integers(1, 40), st.integers(1, 200), st.randoms())
def test_the_interval_agrees_with_the_verdict(shift, noise, blocks, comparisons, chance):
    ratios = [shift + chance.uniform(-noise, noise) for _ in range(blocks)]
    verdict, _, ratio, low, high = decide(ratios, 0.05, comparisons)
    if verdict == "worse":
        assert low > 1 and ratio > 1.05
    elif verdict == "better":
        assert high < 1 and ratio < 1 / 1.05
    elif verdict == "same":
        assert low > 1 / 1.0501 and high < 1.0501
    elif low is not None:
        assert low <= 1.0501 and high >= 1 / 1.0501 and not (low > 1 / 1.0499 and high < 1.0499)
    assert low is None or low <= ratio <= high


def test_more_comparisons_need_more_evidence_and_a_verdict_is_final():
    assert [first_verdict([1.0] * 50, 0.05, m) for m in (8, 200)] == [("worse", 12), ("worse", 18)]
    assert first_verdict([0.0] * 7 + [1.0] * 50, 0.05, 8) == ("same", 7)
    assert decide([1.0] * 3, 0.05, 8).verdict == "inconclusive"
