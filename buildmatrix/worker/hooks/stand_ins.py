"""Lets a probe import a project whose libraries are empty: they seem to have every function, and none does anything."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from types import ModuleType
from typing import Any

STAND_IN_USED = "buildmatrix: the probe compiled nothing, so a stand-in takes the place of"


def install(folder: str) -> None:
    """Stand in for the extension modules and the ctypes libraries under a folder."""
    import ctypes

    def is_stub(path: object) -> bool:
        return isinstance(path, (str, os.PathLike)) and os.path.realpath(path).startswith(folder + os.sep)

    create, execute, find_function = (
        ExtensionFileLoader.create_module,
        ExtensionFileLoader.exec_module,
        ctypes.CDLL.__getitem__,
    )

    def create_module(loader: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
        return _empty_module(spec.name) if is_stub(loader.path) else create(loader, spec)

    def exec_module(loader: ExtensionFileLoader, module: ModuleType) -> None:
        if not is_stub(loader.path):
            execute(loader, module)

    def function_of(library: ctypes.CDLL, name: str) -> Any:
        return _anything() if is_stub(library._name) else find_function(library, name)

    def note_opening(event: str, arguments: tuple[object, ...]) -> None:
        if event == "ctypes.dlopen" and is_stub(arguments[0]):
            print(STAND_IN_USED, arguments[0], file=sys.stderr)

    ExtensionFileLoader.create_module = create_module  # type: ignore[method-assign, assignment]
    ExtensionFileLoader.exec_module = exec_module  # type: ignore[method-assign, assignment]
    ctypes.CDLL.__getitem__ = function_of  # type: ignore[method-assign]
    sys.addaudithook(note_opening)


def _empty_module(name: str) -> ModuleType:
    print(STAND_IN_USED, name, file=sys.stderr)

    def attribute(wanted: str) -> Any:
        if wanted.startswith(("__", "pytest")):
            raise AttributeError(wanted)
        return _anything()

    module = ModuleType(name)
    vars(module)["__getattr__"] = attribute
    return module


def _anything() -> Any:
    from unittest.mock import MagicMock

    return MagicMock()
