"""GitHub-flavoured markdown, in which users' text stays text."""

import html
import re
from collections.abc import Sequence
from dataclasses import replace

from buildmatrix.report.render import document as doc

# GitHub refuses a comment of more than 65,536 characters.
COMMENT_LIMIT = 60_000
_SHORTEST_FENCE = 3
_BETWEEN_BLOCKS = "\n\n"
# What markdown would take for a style, a link, a column, a heading or a list. An underscore inside a word is safe.
_SPECIAL = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[#+-](?= )|(?<=^\d)\.(?= )|(?<=^\d\d)\.(?= )")
# A mention, an issue reference or a bare link would notify or lead somewhere. In a code span it does neither.
_LIVE = re.compile(
    r"""(
      \b(?:(?:https?|ftp)://|www\.)\S+
    | (?<![\w./+-])[\w./+-]+ (?: \#\d+ | @[\w-]+(?:\.[\w-]+)+ | @[0-9a-f]{7,40}\b )  # org/repo#3, or an address
    | (?<!\w)[@\#][\w/-]+
    | \bGH-\d+
    )""",
    re.VERBOSE | re.IGNORECASE,
)


def _fence(text: str, shortest: int) -> str:
    """Return a run of backticks that is longer than any in the text."""
    longest = max(map(len, re.findall("`+", text)), default=0)
    return "`" * max(shortest, longest + 1)


def _code(text: str, in_table: bool) -> str:
    fence = _fence(text, shortest=1)
    pad = " " if "`" in text else ""
    escaped = re.sub(r"(\\*)\|", r"\1\1\\|", text) if in_table else text
    return f"{fence}{pad}{escaped}{pad}{fence}" if text else ""


def _prose(text: str, in_table: bool) -> str:
    pieces = []
    for index, piece in enumerate(_LIVE.split(text)):
        if index % 2 == 1:  # split puts what matched between the other pieces
            pieces.append(_code(piece, in_table))
        else:
            pieces.append(html.escape(_SPECIAL.sub(r"\\\g<0>", piece), quote=False))
    return "".join(pieces)


def _inline(text: str, in_table: bool = False) -> str:
    pieces = []
    for style, piece in doc.spans(text):
        if style == "code":
            pieces.append(_code(piece, in_table))
        elif style == "strong":
            pieces.append(f"**{_prose(piece, in_table)}**")
        else:
            pieces.append(_prose(piece, in_table))
    return "".join(pieces)


def _block(block: doc.Block) -> str:
    match block:
        case doc.Heading(text, level):
            return f"{'#' * level} {_inline(text)}"
        case doc.Paragraph(text):
            return _inline(text)
        case doc.Bullets(items):
            return "\n".join(f"- {_inline(item)}" for item in items)
        case doc.Table(header, rows):
            lines = ["| " + " | ".join(_inline(cell, in_table=True) for cell in row) + " |" for row in (header, *rows)]
            return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
        case doc.Verbatim(text):
            fence = _fence(text, _SHORTEST_FENCE)
            return f"{fence}text\n{doc.printable(text)}\n{fence}"
        case doc.Picture(title, path):
            return f"![{_inline(title)}]({path})"
        case doc.Folded(title, blocks):
            return f"<details><summary>{html.escape(doc.plain(title))}</summary>\n\n{to_markdown(blocks)}\n</details>"


def to_markdown(blocks: Sequence[doc.Block]) -> str:
    """Return the blocks as markdown."""
    return _BETWEEN_BLOCKS.join(filter(None, map(_block, blocks))) + "\n"


def _size(block: doc.Block) -> int:
    return len(_block(block).encode(errors="replace")) + len(_BETWEEN_BLOCKS)


def to_comment(blocks: Sequence[doc.Block]) -> str:
    """Return the blocks as markdown that fits a GitHub comment.

    The largest folded sections go first, and then rows and bullets. No block is cut in its middle.
    """
    kept = list(blocks)
    sizes = [_size(block) for block in kept]
    notice: list[doc.Block] = []
    while sum(sizes) > COMMENT_LIMIT:
        notice = [doc.Paragraph("Shortened to fit a comment. The run folder has the whole report.")]
        index = max(range(len(kept)), key=lambda i: (isinstance(kept[i], doc.Folded), sizes[i]))
        largest = kept[index]
        if isinstance(largest, doc.Table) and len(largest.rows) > 1:
            kept[index] = replace(largest, rows=largest.rows[: len(largest.rows) // 2])
        elif isinstance(largest, doc.Bullets) and len(largest.items) > 1:
            kept[index] = replace(largest, items=largest.items[: len(largest.items) // 2])
        else:
            kept[index] = doc.Paragraph("")
        sizes[index] = _size(kept[index])
    return to_markdown([*kept, *notice])
