"""Plain text for a terminal. Laid out here because rich needs seconds for a plan of 10,000 rows."""

import textwrap
from collections.abc import Sequence

from buildmatrix.report import document as doc

_BOLD, _RESET = "\x1b[1m", "\x1b[0m"
_GAP = 2
_NARROWEST = 12


def _wrap(text: str, width: int, first: str = "") -> list[str]:
    options = {"initial_indent": first, "subsequent_indent": " " * len(first)}
    return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False, **options) or [""]  # type: ignore[arg-type]


def _table(table: doc.Table, width: int) -> list[str]:
    rows = [[doc.plain(cell) for cell in row] for row in (table.header, *table.rows)]
    columns = list(zip(*rows, strict=True))
    widths = [max(map(len, column)) for column in columns]
    floors = [max(_NARROWEST, *(len(word) for cell in set(column) for word in cell.split(" "))) for column in columns]
    # The widest column that can wrap gives way, until the table fits.
    while sum(widths) + _GAP * (len(widths) - 1) > width:
        spare = [index for index in range(len(widths)) if widths[index] > floors[index]]
        if not spare:
            break
        widths[max(spare, key=lambda index: widths[index] - floors[index])] -= 1
    wrapped = [
        {cell: [cell] if len(cell) <= size else _wrap(cell, size) for cell in set(column)}
        for column, size in zip(columns, widths, strict=True)
    ]
    lines = []
    for number, row in enumerate(rows):
        cells = [wrapped[index][cell] for index, cell in enumerate(row)]
        for depth in range(max(map(len, cells))):
            pieces = (
                (cell[depth] if depth < len(cell) else "").ljust(n) for cell, n in zip(cells, widths, strict=True)
            )
            lines.append((" " * _GAP).join(pieces).rstrip())
        if number == 0:
            lines.append((" " * _GAP).join("-" * size for size in widths))
    return lines


def _block(block: doc.Block, width: int, styled: bool) -> list[str]:
    match block:
        case doc.Heading(text, _):
            return [f"{_BOLD}{doc.plain(text)}{_RESET}" if styled else doc.plain(text)]
        case doc.Paragraph(text):
            return _wrap(doc.plain(text), width)
        case doc.Bullets(items):
            return [line for item in items for line in _wrap(doc.plain(item), width, "- ")]
        case doc.Table():
            return _table(block, width)
        case doc.Verbatim(text):
            return [f"    {line}" for line in doc.printable(text).splitlines()]
        case doc.Picture() | doc.Folded():
            return []


def to_terminal(blocks: Sequence[doc.Block], width: int = 120, styled: bool = False) -> str:
    """Folded detail is left to the markdown."""
    return "\n\n".join("\n".join(lines) for block in blocks if (lines := _block(block, width, styled))) + "\n"


def unfolded(blocks: Sequence[doc.Block]) -> list[doc.Block]:
    return [
        inner
        for block in blocks
        for inner in ([doc.Heading(block.title), *block.blocks] if isinstance(block, doc.Folded) else [block])
    ]
