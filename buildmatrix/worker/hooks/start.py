"""Starts the hooks that the environment asks for, each once the module that it changes has been imported."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

from . import extensions, stand_ins, torch_gpus
from .settings import asked_for


def start() -> None:
    """Start this process's hooks."""
    hooks = asked_for()
    if "gpus" in hooks:
        after_import("torch", lambda torch: torch_gpus.show(torch, hooks["gpus"], hooks["capability_marker"]))
    if "stubs_under" in hooks:
        stand_ins.install(hooks["stubs_under"])
    if "extensions_folder" in hooks:
        after_import(extensions.HELPER, lambda helper: extensions.build_in(helper, hooks["extensions_folder"]))
    if "built_extensions" in hooks:
        after_import(extensions.HELPER, lambda helper: extensions.reuse(helper, hooks["built_extensions"]))


def after_import(name: str, change: Callable[[ModuleType], None]) -> None:
    """Have `change` called with a module as soon as that has been imported. In a fork, it may already be."""
    if name in sys.modules:
        change(sys.modules[name])
    sys.meta_path.insert(0, _AfterImport(name, change))


class _AfterImport:
    """A finder that lets the others find one module, and changes that module once it has run."""

    def __init__(self, name: str, change: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._change = change
        self._is_asking = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Return the module's usual spec, with a loader that makes the change."""
        if name != self._name or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_change(module: ModuleType) -> None:
                execute(module)
                self._change(module)

            spec.loader.exec_module = execute_and_change  # type: ignore[method-assign]
        return spec
