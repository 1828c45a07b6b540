"""What the hooks are asked to do, as it travels in a process's environment."""

from __future__ import annotations

import json
import os
from typing import TypedDict

_VARIABLE = "BUILDMATRIX_HOOKS"
_SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


class Hooks(TypedDict, total=False):
    """Each key turns one hook on."""

    gpus: dict[str, int]  # to show, by name
    capability_marker: str  # the file to create when the project asks what kind of GPU there is
    extensions_folder: str  # where extensions that are compiled at import are to be built
    built_extensions: dict[str, str]  # those that were, each with its folder
    stubs_under: str  # in a probe: the folder whose libraries are empty


def with_hooks(env: dict[str, str], hooks: Hooks) -> dict[str, str]:
    """Return the variables with which each Python starts these hooks."""
    if not hooks:
        return env
    search_path = os.pathsep.join(filter(None, [_SITE, env.get("PYTHONPATH")]))
    return {**env, "PYTHONPATH": search_path, _VARIABLE: json.dumps(hooks)}


def asked_for() -> Hooks:
    """Return the hooks that this process is to start."""
    hooks: Hooks = json.loads(os.environ.get(_VARIABLE, "{}"))
    return hooks
