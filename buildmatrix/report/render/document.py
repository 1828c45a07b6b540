"""A report as blocks of plain text, so that each format escapes users' words in exactly one place."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
# Styled text stands between two control characters, which users' own text is cleared of.
_CODE_START, _CODE_END = "\x02", "\x03"
_STRONG_START, _STRONG_END = "\x04", "\x05"
_MARKED = re.compile("(\x02[^\x02\x03]*\x03|\x04[^\x04\x05]*\x05)")


@dataclass(frozen=True)
class Heading:
    """A title. Level 1 is the report's own."""

    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    """Running text, in which `code` and `strong` may mark words."""

    text: str


@dataclass(frozen=True)
class Bullets:
    """A list, with one item to a bullet."""

    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    """Rows of text under a header, each as long as the header."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Verbatim:
    """Text that keeps its lines, such as a compiler's error."""

    text: str


@dataclass(frozen=True)
class Picture:
    """A chart, by its path from the report. A terminal leaves it out."""

    title: str
    path: str


@dataclass(frozen=True)
class Folded:
    """Detail that markdown shows on a click, and a terminal leaves out unless it `is_for_terminals` too."""

    title: str
    blocks: Sequence["Block"]
    is_for_terminals: bool = False


Block = Heading | Paragraph | Bullets | Table | Verbatim | Picture | Folded


def code(text: object) -> str:
    """Return the text marked as code, for use inside any block's text."""
    return _CODE_START + _CONTROL.sub(" ", str(text)) + _CODE_END


def strong(text: str) -> str:
    """Return the text marked as bold, for use inside any block's text."""
    return _STRONG_START + _CONTROL.sub(" ", text) + _STRONG_END


def spans(text: str) -> Iterable[tuple[str, str]]:
    """Yield pairs of a style ("code", "strong" or "") and its text, with control characters gone."""
    for index, piece in enumerate(_MARKED.split(text)):
        if index % 2 == 1:  # split puts what matched between the other pieces
            style = "code" if piece.startswith(_CODE_START) else "strong"
            yield style, _CONTROL.sub(" ", piece[1:-1])
        elif piece:
            yield "", _CONTROL.sub(" ", piece)


def plain(text: str) -> str:
    """Return the text without its styles or any control character."""
    return "".join(piece for _, piece in spans(text))


def printable(text: str) -> str:
    """Return a program's output with its lines kept, and without colours or other control characters."""
    return "\n".join(_CONTROL.sub(" ", re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", line)) for line in text.splitlines())


def listing(items: Sequence[str], most: int = 4) -> str:
    """Return items in the form "a, b and c", or "a, b and 7 more" if there are more than `most`."""
    shown = list(items)
    if len(shown) > most:
        named = most - 1  # the count of the others takes the last place
        shown[named:] = [f"{len(items) - named} more"]
    all_but_last = ", ".join(shown[:-1])
    return " and ".join(filter(None, [all_but_last, *shown[-1:]]))


def counted(count: int, noun: str) -> str:
    """Return a number with its noun, in the plural where it needs one: "2 kernels"."""
    if count != 1:
        noun += "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}"


def folded(title: str, blocks: Iterable[Block]) -> list[Block]:
    """Return a folded section without its empty tables, or nothing if nothing is left to show."""
    content = [block for block in blocks if not (isinstance(block, Table) and not block.rows)]
    return [Folded(title, content)] if content else []


def capped(rows: list[list[str]], most: int, total: int | None = None) -> list[list[str]]:
    """Return the first `most` rows, and one that says how many are left out.

    `total` is the whole number of rows, for a caller that made only the first ones.
    """
    left_out = (total or len(rows)) - most
    if left_out <= 0:
        return rows
    other_columns = ["" for _ in rows[0][1:]]
    return [*rows[:most], [f"… {left_out:,} more in the JSON", *other_columns]]
