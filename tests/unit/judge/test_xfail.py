"""A plain test that is expected to fail is no comparison."""

import pytest
from runs import TEST, made_run, measure

from buildmatrix.judge.comparison import compare
from buildmatrix.report.render.markdown import to_markdown
from buildmatrix.report.views.summary import report_blocks
from buildmatrix.results.records import Cell

XFAILED = Cell("skipped", "expected to fail (AssertionError: wrong sum)", skip="expected failure")


@pytest.mark.parametrize(("base", "head"), [(XFAILED, Cell("ok")), (Cell("ok"), XFAILED)])
def test_an_xfail_on_one_side_is_shown_and_not_counted(base, head):
    run = made_run(has_suite=True)
    for key, cell in (("base/v", base), ("v", head)):
        measure(run, key, {TEST: 1.0, "test_b.py::test_plain": cell}, 20)
    comparison = compare(run)
    assert comparison.account.allows_a_pass
    assert "wrong sum" in to_markdown(report_blocks(comparison))
