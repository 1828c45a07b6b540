"""Turns bytes into text, however an editor, a shell or another system saved them."""

import math
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes

# The encodings that are tried, each with its rank: the lowest that fits is taken. The library's own order goes by how
# much a reading looks like prose, which takes UTF-8 that opens with a row of "#" for Chinese in UTF-16.
_RANKS = {
    "ascii": 0,
    "utf_8": 0,
    "utf_16": 0,  # these two only with a byte order mark
    "utf_32": 0,
    "cp1252": 1,
    "latin_1": 2,  # has the five bytes that Windows-1252 leaves undefined, so that every file has a reading
    "utf_16_le": 3,
    "utf_16_be": 3,
}
# The library scores only this much of the start, which keeps a large file quick.
_SCORED_BYTES = 128


def decode(raw: bytes) -> str:
    """Return the text that the bytes hold, without its byte order mark. Line ends stay as they are."""
    matches = from_bytes(
        raw,
        steps=1,
        chunk_size=_SCORED_BYTES,
        threshold=math.inf,  # code and data are chaotic beside prose, and are text all the same
        cp_isolation=list(_RANKS),
        preemptive_behaviour=False,  # a declared encoding is no longer true once the file is saved another way
    )
    # The library files a reading under another one that has the same hash, even if their texts differ.
    readings = [reading for match in matches for reading in (match, *match.submatch)]
    return str(min(readings, key=_preference))


def read_text(path: Path) -> str:
    """Return a file's text, with each line ending in a line feed, as `Path.read_text` does."""
    return decode(path.read_bytes()).replace("\r\n", "\n").replace("\r", "\n")


def _preference(reading: CharsetMatch) -> tuple[bool, int, bool]:
    """Return the key that sorts the best reading first.

    No text opens with a NUL. Between the byte orders of UTF-16, which rank alike, the one that opens with ASCII wins.
    """
    opening = str(reading)[:2]
    return "\0" in opening, _RANKS[reading.encoding], not opening[:1].isascii()
