"""Checks where the modules and libraries of a benchmark process came from.

`own_code` steers imports. This finds what went around it, such as a file that was loaded by its path.
"""

import filecmp
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from .launch import Launch
from .own_code import OwnCode

_MAPS_FIELDS_BEFORE_PATH = 5


class Origins:
    """Finds code in this process that is the project's, but not this variant's."""

    def __init__(self, launch: Launch) -> None:
        self._own_code = OwnCode(**launch.own_code)
        self._source = Path(launch.built_source)
        self._artifacts = {os.path.basename(name): self._source / name for name in launch.artifacts}
        self._cleared: set[str] = set()

    def objection(self, also: Iterable[object] = ()) -> str | None:
        """Return what is wrong with the first foreign module or library, or None if there is none.

        `also` are values that may be modules which were never entered in `sys.modules`.
        """
        for module in [*sys.modules.values(), *also]:
            if (file := file_of(module)) and file not in self._cleared:
                if objection := self._own_code.objection(str(_attributes(module).get("__name__")), file):
                    return objection
                self._cleared.add(file)
        for library in sorted(mapped_libraries() - self._cleared):
            if self._is_foreign(library):
                return (
                    f"{os.path.basename(library)} was loaded from {library}, and not from this build. "
                    "Open it under $BUILDMATRIX_ARTIFACTS"
                )
            self._cleared.add(library)
        return None

    def _is_foreign(self, library: str) -> bool:
        folder, name = os.path.split(library)
        owner = self._own_code.owner(folder)
        if owner == "own":
            return False
        own = self._artifacts.get(name) or self._own_code.counterpart(library)
        if own is None:
            return owner == "other build"
        # Python extensions of different packages often have one name, such as _C.so.
        is_projects = owner in ("checkout", "other build") or name.startswith("lib")
        is_equal = os.path.exists(own) and os.path.exists(library) and filecmp.cmp(own, library, shallow=False)
        return is_projects and not is_equal


def file_of(module: object) -> str | None:
    """Return the absolute path of a module's file, or None if it has none or is no module."""
    file = _attributes(module).get("__file__") if issubclass(type(module), ModuleType) else None
    return file if isinstance(file, str) and os.path.isabs(file) else None


def _attributes(module: object) -> dict[str, object]:
    attributes: dict[str, object] = object.__getattribute__(module, "__dict__")  # getattr would wake a lazy module
    return attributes


def mapped_libraries() -> set[str]:
    """Return the real paths of the programs and libraries in this process."""
    libraries = set()
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        _addresses, permissions, *_, path = line.split(maxsplit=_MAPS_FIELDS_BEFORE_PATH)
        if b"x" in permissions and path.startswith(b"/"):
            libraries.add(os.fsdecode(path))
    return libraries
