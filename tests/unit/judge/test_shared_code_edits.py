"""A change to code that both sides share earns no pass."""

from runs import TEST, made_run, measure

from buildmatrix.judge.comparison import compare
from buildmatrix.judge.delta import Reason
from buildmatrix.report.render.markdown import to_markdown
from buildmatrix.report.views.summary import report_blocks


def test_runtimes_are_unchecked_and_the_module_is_named():
    run = made_run(has_suite=True, edited_shared_code=["pkg/core.py"])
    comparison = compare(measure(measure(run, "base/v", {TEST: 1.0}, 20), "v", {TEST: 1.0}, 20))
    assert not comparison.account.allows_a_pass
    assert [(delta.name, delta.reason) for delta in comparison.account.unchecked] == [(TEST, Reason.SHARED_CODE_EDITED)]
    assert "timed with one copy of `pkg/core.py`" in to_markdown(report_blocks(comparison))
    assert (comparison.exit_code(), comparison.pairs[0].delta("runtime", TEST).verdict) == (5, "not_measured")
    run.manifest.accepted = ["runtime"]
    assert compare(run).exit_code() == 0
