"""A comparison's report in each form, made once, and the files derived from a run folder's records."""

from functools import cached_property
from pathlib import Path

from buildmatrix.atomic import write_atomically
from buildmatrix.judge.comparison import Comparison
from buildmatrix.report.render.document import Block, Folded, Picture
from buildmatrix.report.render.json_text import json_lines
from buildmatrix.report.render.markdown import to_comment, to_markdown
from buildmatrix.report.views.as_json import Json, comparison_json
from buildmatrix.report.views.charts import charts
from buildmatrix.report.views.summary import report_blocks


class Report:
    """A comparison's report. Each form is made when it is first asked for."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison

    @cached_property
    def blocks(self) -> list[Block]:
        """Return the report as blocks, for markdown or the terminal."""
        return report_blocks(self._comparison)

    @cached_property
    def data(self) -> Json:
        """Return the report as JSON data."""
        return comparison_json(self._comparison)

    def write(self, folder: Path) -> None:
        """Write report.md with its charts, comment.md and report.json into the folder."""
        drawn, blocks = charts(self._comparison), self.blocks
        for chart in drawn:
            write_atomically(folder / chart.file, chart.svg)
        detail = next(index for index, block in enumerate(blocks) if isinstance(block, Folded))
        pictures = [Picture(chart.title, chart.file) for chart in drawn]
        write_atomically(folder / "report.md", to_markdown([*blocks[:detail], *pictures, *blocks[detail:]]))
        write_atomically(folder / "comment.md", to_comment(blocks))
        write_atomically(folder / "report.json", json_lines(self.data))
