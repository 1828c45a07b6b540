"""Processes that need the same port or lock are run one at a time, and blamed only for what they do alone."""

import pytest
from fake_channel import Lab, Script
from fake_timing import measure, verdicts

from buildmatrix.execute.timing.processes.collisions import says_something_is_held
from buildmatrix.worker.protocol import Finished, Outcome, RunTest, StartProcess, TimedOut

BASE, HEAD = "base/v", "v"
SLOW, QUICK = "t.py::test_slow", "t.py::test_quick"
MS = 1e-3
IN_USE = Outcome("error", "OSError: [Errno 98] Address already in use", needs_new_process=True)


@pytest.mark.parametrize("refusal", [Finished(IN_USE), Finished(Outcome("skipped", "port 80 is in use")), TimedOut(1)])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "same"), (5, "worse")])
def test_sides_that_collide_get_their_verdict(refusal, factor, verdict, capsys):
    base, head = Script(MS, when_held=refusal), Script(factor * MS, when_held=refusal)
    lab = Lab({BASE: {QUICK: base, SLOW: base}, HEAD: {QUICK: head, SLOW: head}})
    run = measure(lab)
    assert verdicts(run) == {(HEAD, QUICK): verdict, (HEAD, SLOW): verdict}
    assert {cell.status for process in run.processes for cell in process.cells.values()} == {"ok"}
    assert [process.block for process in run.processes[:4]] == [1, 1, 2, 2]
    assert capsys.readouterr().err.count("thrown away") == 1
    starts = [key for key, request in lab.requests if isinstance(request, StartProcess)]
    assert starts[2:4] == starts[4:6][::-1]


@pytest.mark.parametrize("broken", [Script(outcome=IN_USE), Script(MS, hangs_in=RunTest)])
def test_a_failure_that_happens_alone_too_is_the_variants_own(broken, capsys):
    run = measure(Lab({BASE: {QUICK: MS, SLOW: MS}, HEAD: {QUICK: MS, SLOW: broken}}))
    assert verdicts(run) == {(HEAD, QUICK): "same", (HEAD, SLOW): "missing"}
    assert capsys.readouterr().err.count("go back to taking turns") == 1


@pytest.mark.parametrize(
    ("reason", "is_held"),
    [
        ("OperationalError: database is locked", True),
        ("BlockingIOError: [Errno 11] Resource temporarily unavailable", True),
        ("OSError: [Errno 16] Device or resource busy", True),
        ("Timeout: The file lock 'x.lock' could not be acquired.", True),
        ("FileExistsError: [Errno 17] File exists: 'x.lock'", True),
        ("ValueError: could not get the block size", False),
        ("AssertionError: assert 1 == 2", False),
    ],
)
def test_which_reasons_say_that_something_is_held(reason, is_held):
    assert says_something_is_held(reason) is is_held
