"""A comparison's report in each form, made once, and the files derived from a run folder's records."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

from buildmatrix.atomic import write_atomically
from buildmatrix.judge.comparison import Comparison
from buildmatrix.report.render.document import Block, Bullets, Folded, Heading, Picture, folded
from buildmatrix.report.render.json_text import json_lines
from buildmatrix.report.render.markdown import to_comment, to_markdown
from buildmatrix.report.views.as_json import Json, comparison_json
from buildmatrix.report.views.charts import charts
from buildmatrix.report.views.summary import is_unchanged, report_blocks
from buildmatrix.report.views.trade_off import trade_off


class Report:
    """A comparison's report. Each form is made when it is first asked for."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison

    @cached_property
    def _whole(self) -> list[Block]:
        return report_blocks(self._comparison)

    @cached_property
    def blocks(self) -> list[Block]:
        """Return the report for a comment or a terminal. If nothing changed, that is its first line."""
        in_sight = to_markdown([block for block in self._whole if not isinstance(block, Folded)])
        is_one_line = is_unchanged(self._comparison) and len(in_sight.splitlines()) == 1
        return self._whole[:1] if is_one_line else self._whole

    @cached_property
    def data(self) -> Json:
        """Return the report as JSON data."""
        return comparison_json(self._comparison)

    def write(self, folder: Path) -> None:
        """Write report.md with its charts, comment.md and report.json into the folder."""
        leading, others = trade_off(self._comparison), charts(self._comparison)
        for chart in (*leading, *others):
            write_atomically(folder / chart.file, chart.svg)
        blocks = list(self._whole)
        detail = next(index for index, block in enumerate(blocks) if isinstance(block, Folded))
        blocks[detail + 1 : detail + 1] = folded("Charts", [Picture(chart.title, chart.file) for chart in others])
        news = next(index for index, block in enumerate(blocks) if isinstance(block, Bullets))
        blocks[news:news] = [Picture(chart.title, chart.file) for chart in leading]
        write_atomically(folder / "report.md", to_markdown(blocks))
        title, *body = self.blocks
        small_title = replace(title, level=3) if isinstance(title, Heading) else title
        write_atomically(folder / "comment.md", to_comment([small_title, *body]))
        write_atomically(folder / "report.json", json_lines(self.data))
