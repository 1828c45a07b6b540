"""A report as blocks of plain text, so that each format escapes users' words in exactly one place."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MARKED = re.compile("(\x02[^\x02\x03]*\x03|\x04[^\x04\x05]*\x05)")


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Verbatim:
    text: str


@dataclass(frozen=True)
class Picture:
    title: str
    path: str


@dataclass(frozen=True)
class Folded:
    title: str
    blocks: Sequence["Block"]


Block = Heading | Paragraph | Bullets | Table | Verbatim | Picture | Folded


def code(text: object) -> str:
    return f"\x02{_CONTROL.sub(' ', str(text))}\x03"


def strong(text: str) -> str:
    return f"\x04{_CONTROL.sub(' ', text)}\x05"


def spans(text: str) -> Iterable[tuple[str, str]]:
    """Pairs of a style ("code", "strong" or "") and its text, with control characters gone."""
    for index, piece in enumerate(_MARKED.split(text)):
        if index % 2:
            yield "code" if piece[0] == "\x02" else "strong", _CONTROL.sub(" ", piece[1:-1])
        elif piece:
            yield "", _CONTROL.sub(" ", piece)


def plain(text: str) -> str:
    return "".join(piece for _, piece in spans(text))


def printable(text: str) -> str:
    return "\n".join(_CONTROL.sub(" ", re.sub(r"\x1b\[[\d;]*[A-Za-z]", "", line)) for line in text.splitlines())


def listing(items: Sequence[str], most: int = 4) -> str:
    """The form "a, b and c", or "a, b and 7 more"."""
    shown = list(items) if len(items) <= most else [*items[: most - 1], f"{len(items) - most + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def folded(title: str, blocks: Iterable[Block]) -> list[Block]:
    """Nothing, when there is nothing to show."""
    content = [block for block in blocks if not (isinstance(block, Table) and not block.rows)]
    return [Folded(title, content)] if content else []


def capped(rows: list[list[str]], most: int, total: int | None = None) -> list[list[str]]:
    """`total` counts rows that the caller did not trouble to make."""
    left_out = (total or len(rows)) - most
    return rows if left_out <= 0 else [*rows[:most], [f"… {left_out:,} more in the JSON", *[""] * (len(rows[0]) - 1)]]
