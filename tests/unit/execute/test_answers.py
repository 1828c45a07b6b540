"""What a call returned is taken, compared and judged."""

import array
import math
from dataclasses import dataclass

import numpy
import pytest
from runs import TEST, made_run, measure

from buildmatrix.execute.timing.differences import Answer, difference_between
from buildmatrix.judge.comparison import compare
from buildmatrix.results.records import Cell, Difference, Survey, SurveyedTest
from buildmatrix.worker.protocol import UNREADABLE_ANSWER
from buildmatrix.worker.timing.sampling.answers import digest_of, take_answer


@dataclass
class Fit:
    loss: float


@pytest.fixture
def difference(tmp_path):
    def answer(value, name):
        return Answer(take_answer(value, tmp_path / name)[1], tmp_path / name)

    return lambda old, new: difference_between(answer(old, "old"), answer(new, "new"))


@pytest.mark.parametrize(
    "holding",
    [
        lambda x: x,
        lambda x: [0.0, x],
        lambda x: {"name": "fit", "parts": (1, Fit(x))},
        lambda x: numpy.array([[x, math.nan], [1, math.inf]], dtype="float16").T,
        lambda x: array.array("f", [x]),
        lambda x: complex(0, x),
    ],
)
def test_a_number_that_moves_is_found_wherever_it_is(difference, holding):
    assert digest_of(holding(4.0)) == digest_of(holding(4.0)) != digest_of(holding(4.5))
    found = difference(holding(4.0), holding(4.5))
    assert (found.absolute, found.relative, found.differing) == (0.5, 0.125, 1)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ([1.0], [1.0, 2.0], "shape"),
        (1.0, math.nan, "NaN"),
        (1e308, -1e308, "more than a float"),
        ("a", "b", "no number"),
        ({"a": 1}, {"b": 1}, "other parts"),
    ],
)
def test_answers_may_be_unlike_in_more_than_numbers(difference, old, new, words):
    found = difference(old, new)
    assert (found.relative, words in found.unlike) == (None, True)


@pytest.mark.parametrize("large", [numpy.finfo("float32").min, numpy.float16(-65504), 500_000])
def test_a_mask_or_an_index_does_not_hide_a_change_beside_it(difference, large):
    old, new = (numpy.array([large, value], dtype=type(large)) for value in (1, 2))
    assert difference(old, new).relative == 1


def test_what_is_kept_beside_the_numbers_is_part_of_the_answer():
    def fit(extra):
        made = Fit(1.0)
        made.extra = extra
        return made

    assert digest_of(fit(1)) != digest_of(fit(2))
    assert digest_of(numpy.ma.array([1.0], mask=[0])) != digest_of(numpy.ma.array([1.0], mask=[1]))


def test_the_padding_of_a_long_double_is_not():
    clean, dirty = numpy.ones(1, numpy.longdouble), numpy.ones(1, numpy.longdouble)
    dirty.view("u1")[-1] ^= 1
    assert digest_of(clean) == digest_of(dirty)


def test_large_integers_keep_their_last_digit(difference):
    assert difference(1 << 60, (1 << 60) + 1).absolute == 1


def test_nothing_and_an_opaque_object_are_no_answers():
    assert (digest_of(None), digest_of([object()])) == (None, UNREADABLE_ANSWER)


def judged(old, new, budget=None, relative=None, own=None):
    """Return the answer's verdict and the gate's. Each letter of a side is the digest of one more process."""
    run = made_run(gate={"answer": budget} if budget else None)
    for key, digests in (("base/v", old), ("v", new)):
        measure(run, key, {TEST: 1.0})
        for process in (process for process in run.processes if process.variant == key):
            process.cells = {TEST: Cell(status="ok", runtime=1.0, answer=digests[process.block % len(digests)])}
    if relative is not None:
        found = Difference(absolute=relative, relative=relative, differing=1, values=1, own=own)
        run.surveys["v"] = Survey(variant="v", tests={TEST: SurveyedTest(differences={"base/v": found})})
    comparison = compare(run)
    return next(delta.verdict for delta in comparison.deltas if delta.metric == "answer"), comparison.verdict


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        (("a", "a", "0%"), ("same", "pass")),
        (("a", "b", None, 0.5), ("changed", "pass")),
        (("a", "b", "1%", 0.001), ("changed", "pass")),
        (("a", "b", "1%", 0.5), ("changed", "fail")),
        (("a", "b", "0%", 0), ("changed", "fail")),
        (("a", "b", "1%"), ("changed", "inconclusive")),
        (("ab", "cd"), ("inconclusive", "pass")),
        (("ab", "cd", "1%", 0.5, 0.4), ("inconclusive", "inconclusive")),
        (("ab", "cd", "1%", 0.5, 0.001), ("changed", "fail")),
        (([None], [None], "1%"), ("not_measured", "inconclusive")),
    ],
)
def test_an_answer_fails_only_under_a_budget_and_only_if_the_change_is_to_blame(case, expected):
    assert judged(*case) == expected
