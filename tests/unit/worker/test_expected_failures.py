"""How a test that is marked to fail ends."""

from types import SimpleNamespace

import pytest

from buildmatrix.worker.timing.session import _expected_failure, _is_unexpected_pass


@pytest.mark.parametrize(("text", "has_passed"), [("[XPASS(strict)] a bug", True), ("E  assert 1 == 2", False)])
def test_a_strict_xfail_that_passes_is_told_from_a_failure(text, has_passed):
    assert _is_unexpected_pass(pytest.TestReport("t", ("t", 0, "t"), {}, "failed", text, "call")) == has_passed


def test_an_xfail_shows_what_failed():
    reason = _expected_failure(SimpleNamespace(wasxfail="on ARM"), AssertionError("assert 1 == 2"))
    assert reason == "expected to fail on ARM (AssertionError: assert 1 == 2)"
