"""Tells the watcher when Python lists a folder only to find modules, so that a new document there stays unread."""

import importlib.metadata
import os
from collections.abc import Callable
from importlib.machinery import FileFinder
from typing import Any

from ..building.watching import SEARCHING_VARIABLE


def mark_searches() -> None:
    """End the search with which this process started, and mark each later one."""
    del os.environ[SEARCHING_VARIABLE]
    for owner, name in ((FileFinder, "_fill_cache"), (vars(importlib.metadata)["FastPath"], "children")):
        setattr(owner, name, _marked(getattr(owner, name)))


def _marked(search: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def marked(finder: Any) -> Any:
        before = os.environ.get(SEARCHING_VARIABLE)
        os.environ[SEARCHING_VARIABLE] = "1"
        try:
            return search(finder)
        finally:
            if not before:
                os.environ.pop(SEARCHING_VARIABLE, None)

    return marked
