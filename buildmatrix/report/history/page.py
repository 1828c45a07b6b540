"""Writes a history's page: one file, with its style, scripts and data inside."""

from pathlib import Path

import jinja2
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from buildmatrix.atomic import write_atomically
from buildmatrix.judge.tracking.trends import Trends
from buildmatrix.report.findings.evidence import commit_phrase
from buildmatrix.report.history.events import events_of, state_of
from buildmatrix.report.history.page_data import page_data
from buildmatrix.report.render.document import counted, spans
from buildmatrix.results.history import History, report_file

_ASSETS = Path(__file__).with_name("assets")


def write_page(history: History) -> None:
    """Write the page of a history that has at least one night."""
    trends = Trends(history.read())
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS), autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"styled": _styled, "counted": counted, "report_file": report_file}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    last = trends.nights[-1]
    page = environment.get_template("page.html").generate(
        nights=trends.nights,
        last_commit=commit_phrase(last.commit),
        state=state_of(last),
        events=events_of(trends),
        variants=trends.variants,
        data=page_data(trends),
        plotly=Markup(get_plotlyjs()),
    )
    write_atomically(history.page, page)


def _styled(text: str) -> Markup:
    """Return a report's text as HTML. Only its marks become tags."""
    return Markup().join(Markup("<{0}>{1}</{0}>").format(tag, piece) if tag else piece for tag, piece in spans(text))
