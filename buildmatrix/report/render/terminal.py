"""Plain text for a terminal. Laid out here because rich needs seconds for a plan of 10,000 rows."""

import textwrap
from collections.abc import Sequence
from itertools import zip_longest

from buildmatrix.report.render import document as doc

_BOLD = "\x1b[1m"
_RESET = "\x1b[0m"
_GAP = "  "  # between columns
_NARROWEST = 12  # no column is wrapped to less


def _wrap(text: str, width: int, first: str = "") -> list[str]:
    lines = textwrap.wrap(
        text,
        width,
        initial_indent=first,
        subsequent_indent=" " * len(first),
        break_on_hyphens=False,
        break_long_words=False,
    )
    return lines or [""]


def _column_widths(columns: list[set[str]], width: int) -> list[int]:
    """Return widths for columns that hold these texts, which fit `width` if that breaks no word."""
    widths = [max(map(len, column)) for column in columns]
    floors = [max(_NARROWEST, *(len(word) for text in column for word in text.split(" "))) for column in columns]
    gaps = len(_GAP) * (len(columns) - 1)
    # The column with the most to spare gives way, until the table fits.
    while sum(widths) + gaps > width:
        spare = [size - floor for size, floor in zip(widths, floors, strict=True)]
        if max(spare) <= 0:
            break
        widths[spare.index(max(spare))] -= 1
    return widths


def _table(table: doc.Table, width: int) -> list[str]:
    rows = [[doc.plain(text) for text in row] for row in (table.header, *table.rows)]
    # A long table repeats its texts, so each is measured and wrapped once.
    columns = [set(column) for column in zip(*rows, strict=True)]
    widths = _column_widths(columns, width)
    wrapped = [
        {text: [text] if len(text) <= size else _wrap(text, size) for text in column}
        for column, size in zip(columns, widths, strict=True)
    ]
    lines = []
    for number, row in enumerate(rows):
        texts = [wrapped[index][text] for index, text in enumerate(row)]
        for pieces in zip_longest(*texts, fillvalue=""):
            lines.append(_GAP.join(piece.ljust(size) for piece, size in zip(pieces, widths, strict=True)).rstrip())
        if number == 0:
            lines.append(_GAP.join("-" * size for size in widths))
    return lines


def _block(block: doc.Block, width: int, styled: bool) -> list[str]:
    match block:
        case doc.Heading(text, _):
            return [f"{_BOLD}{doc.plain(text)}{_RESET}" if styled else doc.plain(text)]
        case doc.Paragraph(text):
            return _wrap(doc.plain(text), width) if text else []
        case doc.Bullets(items):
            return [line for item in items for line in _wrap(doc.plain(item), width, "- ")]
        case doc.Table():
            return _table(block, width)
        case doc.Verbatim(text):
            return [f"    {line}" for line in doc.printable(text).splitlines()]
        case doc.Folded(_, blocks, True):
            return to_terminal(blocks, width, styled).splitlines()
        case _:
            return []


def to_terminal(blocks: Sequence[doc.Block], width: int = 120, styled: bool = False) -> str:
    """Return the blocks as text, with bold headings if `styled`. Folded detail is left to the markdown."""
    return "\n\n".join("\n".join(lines) for block in blocks if (lines := _block(block, width, styled))) + "\n"


def unfolded(blocks: Sequence[doc.Block]) -> list[doc.Block]:
    """Return the blocks with each folded section opened under a heading, so that a terminal shows it."""
    opened: list[doc.Block] = []
    for block in blocks:
        if isinstance(block, doc.Folded):
            opened += [doc.Heading(block.title), *block.blocks]
        else:
            opened.append(block)
    return opened
