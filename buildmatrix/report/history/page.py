"""Writes a history's page, which is one file with its style, scripts and data inside, and a page for each report."""

from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from buildmatrix.atomic import write_atomically
from buildmatrix.judge.tracking.trends import Trends
from buildmatrix.report.findings.evidence import commit_phrase
from buildmatrix.report.history.events import events_of, state_of, what_is_still_worse
from buildmatrix.report.history.page_data import page_data
from buildmatrix.report.render.document import counted, spans
from buildmatrix.results.history import History, report_file, report_page

_ASSETS = Path(__file__).with_name("assets")


def write_page(history: History) -> None:
    """Write the page of a history that has at least one night."""
    trends = Trends(history.read())
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"styled": _styled, "counted": counted, "report_page": report_page}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    _write_reports(history, trends, environment)
    last, events = trends.nights[-1], events_of(trends)
    page = environment.get_template("page.html").generate(
        nights=trends.nights,
        last_commit=commit_phrase(last.commit),
        state=state_of(last),
        still_worse=what_is_still_worse(events),
        events=events,
        data=page_data(trends),
        plotly=Markup(get_plotlyjs()),
    )
    write_atomically(history.page, page)


def _write_reports(history: History, trends: Trends, environment: jinja2.Environment) -> None:
    """Make a page of each stored report. They are markdown, in which any HTML counts as text."""
    markdown = MarkdownIt("js-default")
    for night in (night for night in trends.nights if night.has_report):
        stored = history.path / report_file(night)
        text = stored.read_text("utf-8", "replace") if stored.is_file() else "This night's report has been deleted."
        page = environment.get_template("report.html").generate(night=night, report=Markup(markdown.render(text)))
        write_atomically(history.path / report_page(night), page)


def _styled(text: str) -> Markup:
    """Return a report's text as HTML. Only its marks become tags."""
    return Markup().join(Markup("<{0}>{1}</{0}>").format(tag, piece) if tag else piece for tag, piece in spans(text))
