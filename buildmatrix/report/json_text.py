"""JSON as text, for people and for `grep`."""

import json
from collections.abc import Iterator
from typing import Any


def json_lines(data: dict[str, Any]) -> Iterator[str]:
    """A line for each item of a list. json's own indenting is ten times slower."""
    for number, (key, value) in enumerate(data.items()):
        yield f'{"," if number else "{"}\n "{key}": '
        if isinstance(value, list) and value:
            yield from (f"{',' if index else '['}\n  {json.dumps(item)}" for index, item in enumerate(value))
            yield "\n ]"
        else:
            yield json.dumps(value)
    yield "\n}\n"
