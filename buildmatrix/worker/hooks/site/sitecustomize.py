"""Starts buildmatrix's hooks, and then the `sitecustomize` that this one stands in front of."""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import PathFinder


def _start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    worker_parent, worker = os.path.split(os.path.dirname(os.path.dirname(here)))
    sys.path.append(worker_parent)
    try:
        importlib.import_module(f"{worker}.hooks.start").start()
    finally:
        sys.path.pop()
    later = sys.path[sys.path.index(here) + 1 :] if here in sys.path else []
    spec = PathFinder.find_spec("sitecustomize", [folder for folder in later if folder != here])
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_start()
