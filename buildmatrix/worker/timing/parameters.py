"""Digests the parameters that pytest names by position, so that the host can tell when a name changes its meaning."""

import hashlib
import re
import reprlib
from collections.abc import Iterable
from typing import Any

import pytest

_ADDRESS = re.compile(r"\b0x[0-9a-fA-F]{6,}")
_DIGEST_BYTES = 6
_MOST_LEVELS = 3
_MOST_MEMBERS = 16
_MOST_CHARACTERS = 2000


class _ShortRepr(reprlib.Repr):
    """A repr of limited depth and length, which shows the attributes of an object that has no repr of its own."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = _MOST_LEVELS
        self.maxtuple = self.maxlist = self.maxdict = self.maxset = self.maxfrozenset = _MOST_MEMBERS
        self.maxstring = self.maxother = _MOST_CHARACTERS

    def repr_instance(self, value: Any, level: int) -> str:
        """Return the text for anything but a built-in container, text or integer."""
        kind: Any = type(value)
        if isinstance(value, bytes | bytearray):
            return f"{len(value)} {value[:_MOST_CHARACTERS]!r}"
        if kind.__repr__ is object.__repr__:
            return type(value).__name__ + self.repr1(getattr(value, "__dict__", {}), level)
        return super().repr_instance(value, level)


def positional_digests(items: Iterable[pytest.Item]) -> dict[pytest.Item, str]:
    """Return a digest for each test with a parameter that its id gives as a name and a number, such as cfg0."""
    texts: dict[int, str] = {}  # by the object's id, since many tests may share one
    digests = {}
    for item in items:
        if values := _positional_values(item):
            for value in values:
                if id(value) not in texts:
                    texts[id(value)] = _text_of(value)
            text = "\n".join(texts[id(value)] for value in values)
            digests[item] = hashlib.blake2b(text.encode(errors="replace"), digest_size=_DIGEST_BYTES).hexdigest()
    return digests


def _positional_values(item: pytest.Item) -> list[Any]:
    call = getattr(item, "callspec", None)
    if call is None:
        return []
    return [value for name, value in call.params.items() if re.search(rf"(^|-){re.escape(name)}\d+(-|$)", call.id)]


def _text_of(value: Any) -> str:
    try:
        return _ADDRESS.sub("", _ShortRepr().repr(value))
    except Exception:  # the suite's own objects may raise anything
        return type(value).__name__
