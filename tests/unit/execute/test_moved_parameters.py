"""A name such as test[cfg0] is not compared once it stands for unlike parameters."""

from types import SimpleNamespace

import pytest
from fake_channel import Lab, Script
from fake_timing import measure

from buildmatrix.judge.comparison import compare
from buildmatrix.judge.delta import Reason
from buildmatrix.worker.timing.parameters import positional_digests

BASE, HEAD = "base/v", "v"
MS = 1e-3
FIRST = "t.py::test[cfg0]"


def run_of(old, new):
    def tests(digests, seconds):
        return {f"t.py::test[cfg{place}]": Script(seconds, parameters=each) for place, each in enumerate(digests)}

    return measure(Lab({BASE: tests(old, MS), HEAD: tests(new, 5 * MS)}))


def first_delta(run):
    return next(delta for delta in compare(run).pairs[0].of("runtime") if delta.name == FIRST)


@pytest.mark.parametrize(("old", "new"), [("a", "xa"), ("ab", "b"), ("ab", "ba")])
def test_parameters_that_moved_are_unchecked(old, new):
    delta = first_delta(run_of(old, new))
    assert (delta.verdict, delta.reason, delta.basis) == ("not_measured", Reason.PARAMETERS_MOVED, None)


@pytest.mark.parametrize(("old", "new"), [("a", "ax"), ("ab", "xb"), ("aa", "aa")])
def test_parameters_that_stayed_in_place_are_compared(old, new):
    assert first_delta(run_of(old, new)).verdict == "worse"


def test_a_repr_that_differs_between_processes_changes_nothing():
    run = run_of("a", "xa")
    next(process for process in run.processes if process.variant == BASE).cells[FIRST].parameters = "other"
    assert first_delta(run).verdict == "worse"


class Item:
    def __init__(self, name, size):
        self.callspec = SimpleNamespace(id=name, params={"cfg": Config(size)})


class Config:
    def __init__(self, size):
        self.size = size
        self.function = lambda: size


def test_a_digest_follows_the_contents_and_not_the_address():
    first, alike, other, named = items = [Item("cfg0", 1), Item("8-cfg1", 1), Item("cfg2", 2), Item("small", 1)]
    digests = positional_digests(items)
    assert digests[first] == digests[alike] != digests[other]
    assert named not in digests
