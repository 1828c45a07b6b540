"""Short digests, by which device code is compared without being stored."""

import hashlib
from collections.abc import Iterable

_HEX_DIGITS = 16
_LENGTH_BYTES = 8


def digest(pieces: Iterable[bytes | memoryview]) -> str:
    """Return a short digest of the pieces. Their lengths count, so that "ab", "c" differs from "a", "bc"."""
    state = hashlib.sha1(usedforsecurity=False)
    for piece in pieces:
        state.update(len(piece).to_bytes(_LENGTH_BYTES, "little"))
        state.update(piece)
    return state.hexdigest()[:_HEX_DIGITS]
