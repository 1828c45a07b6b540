"""The few shapes that the charts are made of. Written directly: they do not justify matplotlib in every install."""

from html import escape
from typing import NamedTuple

from buildmatrix.report.render.document import plain

CHARACTER = 7.0  # about the width of one, in pixels


class Chart(NamedTuple):
    """A picture, with the name of its file in the run folder."""

    file: str
    title: str
    svg: str


def text(x: float, y: float, words: str, style: str = "") -> str:
    """Return a line of text, with further attributes in `style`."""
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(plain(words))}</text>'


def box(x: float, y: float, width: float, height: float, colour: str) -> str:
    """Return a filled rectangle."""
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" fill="{colour}"/>'


def chart(file: str, title: str, width: float, height: float, shapes: list[str]) -> Chart:
    """Return a whole picture, with a white ground and its title."""
    size = f'width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#222">'
    heading = text(12, 24, title, 'font-size="15" font-weight="bold"')
    return Chart(file, title, "\n".join([opening, box(0, 0, width, height, "#fff"), heading, *shapes, "</svg>\n"]))
