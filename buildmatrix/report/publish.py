"""Writes the files that are derived from a run folder's records."""

import json
from pathlib import Path

from buildmatrix.judge.comparison import Comparison
from buildmatrix.report.as_json import comparison_json
from buildmatrix.report.charts import charts
from buildmatrix.report.document import Picture
from buildmatrix.report.markdown import to_comment, to_markdown
from buildmatrix.report.summary import report_blocks
from buildmatrix.results.folder import write_atomically


def write_reports(comparison: Comparison, folder: Path) -> None:
    drawn = charts(comparison)
    for chart in drawn:
        write_atomically(folder / chart.file, chart.svg)
    blocks = report_blocks(comparison, [Picture(chart.title, chart.file) for chart in drawn])
    write_atomically(folder / "report.md", to_markdown(blocks))
    write_atomically(folder / "comment.md", to_comment(blocks))
    write_atomically(folder / "report.json", json.dumps(comparison_json(comparison), indent=1) + "\n")
