import re
from xml.etree import ElementTree

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from runs import TEST, build, made_run, measure

from buildmatrix.judge.comparison import compare
from buildmatrix.report.findings.ranking import findings
from buildmatrix.report.render.document import Bullets, Table, Verbatim, code, plain
from buildmatrix.report.render.markdown import to_comment, to_markdown
from buildmatrix.report.views.charts import charts
from buildmatrix.report.views.summary import report_blocks
from buildmatrix.results.records import Cell, Entry

NASTY = st.lists(
    st.sampled_from([*"|\\`*_\n a", "```", "<script>", "</details>", "[a](b)", "![", "**", "~~", "\n\n# ", "&lt;"]),
    max_size=8,
).map(lambda pieces: "x" + "".join(pieces) + "x")  # fmt: skip


def tags(markdown):
    return re.findall(r"<(\w+)", MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


@given(NASTY)
def test_users_text_stays_text(text):
    def document(words):
        return to_markdown([Bullets([words, code(words)]), Table(["a", "b"], [[words, code(words)]]), Verbatim(words)])

    assert tags(document(text)) == tags(document("plain"))


def test_nobody_is_mentioned():
    assert (
        to_markdown([Bullets(["ask @someone about #12, not gcc@12"])]) == "- ask `@someone` about `#12`, not gcc@12\n"
    )


def test_findings_come_first_and_what_was_not_measured_says_so():
    skipped = {"t.py::test_gpu": Cell(status="skipped", reason="no GPU")}
    run = measure(measure(made_run(), "base/v", {TEST: 0.001} | skipped), "v", {TEST: 0.006} | skipped)
    text = to_markdown(report_blocks(compare(run)))
    assert text.startswith("# Gate of p: fails")
    assert text.index("`test_one` is slower on head: **6.0x** (1.00 ms → 6.00 ms") < text.index("| Variant |")
    assert text.index("Not checked") < text.index("<details>") < text.index("| all | not measured: no GPU |")


def test_a_build_past_max_size_is_reported_though_the_base_did_not_build():
    run = made_run(gate={"max_size": "500 B"})
    run.builds["base/v"] = build("base/v", status="failed", reason="It broke.")
    assert "the build is past max_size, 500 B on head" in to_markdown(report_blocks(compare(run)))


def test_a_huge_report_fits_in_a_comment_and_keeps_its_verdict():
    entries = [Entry(key=f"v{n}", id=f"v{n}", label=f"variant-{n}-{'x' * 60}") for n in range(600)]
    run = made_run("run", entries=entries, pairs=[("v0", entry.key) for entry in entries[1:]], baseline="v0")
    run.builds["v7"] = build("v7", status="failed", reason="It broke.")
    blocks = report_blocks(compare(run))
    comment = to_comment(blocks)
    assert len(comment) < 65_000 < len(to_markdown(blocks))
    assert "It broke." in comment
    assert "Shortened" in comment
    assert comment.count("<details>") == comment.count("</details>")


def test_charts_are_well_formed_whatever_the_names():
    name = "t.py::test[<a & b>\x00]"
    drawn = charts(compare(measure(measure(made_run(), "base/v", {name: 1.0}), "v", {name: 2.0})))
    texts = {chart.file: list(ElementTree.fromstring(chart.svg).itertext()) for chart in drawn}
    assert "test[<a & b> ]" in texts["runtime.svg"]
    assert "1.00 kB" in texts["size.svg"]


def test_a_matrix_names_a_variant_that_is_past_max_size_and_fails_nothing():
    comparison = compare(made_run("run", gate={"max_size": 900}))
    assert comparison.exit_code() == 0
    assert "v is 1.00 kB, past max_size, 900 B." in [plain(finding.text) for finding in findings(comparison)]
