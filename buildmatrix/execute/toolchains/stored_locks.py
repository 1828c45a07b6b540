"""The cache's locks: the exact packages that a set of requirements was once resolved to."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import TypeAdapter, ValidationError

from buildmatrix.atomic import write_atomically
from buildmatrix.execute.cache import Cache

Packages = list[dict[str, Any]]
_PACKAGES = TypeAdapter(Packages)


def stored_lock(cache: Cache, name: str, title: str, resolve: Callable[[], Packages]) -> Packages:
    """Return the lock of this name. `resolve` makes it the first time, and again if its file is damaged."""
    path = cache.folder("locks") / f"{name}.json"
    with cache.locks.exclusive(path.name, f"another run to lock {title}"):
        try:
            packages = _PACKAGES.validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):
            packages = []
        if not packages:
            packages = resolve()
            write_atomically(path, json.dumps(packages))
    return packages
