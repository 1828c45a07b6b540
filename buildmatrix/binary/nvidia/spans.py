"""Labelled ranges of a file's bytes."""

from collections.abc import Iterable
from typing import NamedTuple

from buildmatrix.binary.nvidia.fatbin import Image

OTHER = "headers and padding"


class Span(NamedTuple):
    """A range of a file's bytes, and the part of the file that it counts towards."""

    offset: int
    size: int
    part: str
    target: str | None = None  # it is there only because the file was built for this
    image: Image | None = None
    is_strippable: bool = False


def tiled(spans: Iterable[Span], size: int) -> list[Span]:
    """Return the spans, cut and filled so that they cover each of `size` bytes once.

    The parts then sum to the file's size, whatever its headers claim.
    """
    tiles = []
    position = 0
    for span in sorted(spans, key=lambda span: (span.offset, span.size)):
        start = max(span.offset, position)
        end = min(span.offset + span.size, size)
        if start < end:
            if position < start:
                tiles.append(Span(position, start - position, OTHER))
            tiles.append(span._replace(offset=start, size=end - start))
            position = end
    if position < size:
        tiles.append(Span(position, size - position, OTHER))
    return tiles
