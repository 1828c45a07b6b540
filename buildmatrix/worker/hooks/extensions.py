"""Extensions that `torch.utils.cpp_extension.load` compiles: built once, in the build, and only loaded afterwards."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

HELPER = "torch.utils.cpp_extension"
_FLAG_LISTS = ("extra_cflags", "extra_cuda_cflags", "extra_ldflags")

_Arguments = dict[str, Any]


def build_in(helper: Any, folder: str) -> None:
    """Keep what is compiled inside the project's copy, where it is found and measured. `folder` lies directly in it."""

    def compile_inside(compile_it: Callable[..., Any], arguments: _Arguments) -> Any:
        if not os.path.abspath(arguments["build_directory"]).startswith(os.path.dirname(folder) + os.sep):
            arguments["build_directory"] = os.path.join(folder, arguments["name"])
            os.makedirs(arguments["build_directory"], exist_ok=True)
        return compile_it(**arguments)

    _around_compiling(helper, compile_inside)


def reuse(helper: Any, built: dict[str, str]) -> None:
    """Load the variant's own build of an extension in place of compiling it. Any other is compiled as usual."""
    editions: dict[str, list[str]] = {}

    def load_built(compile_it: Callable[..., Any], arguments: _Arguments) -> Any:
        name = arguments["name"]
        # torch numbers an extension that one process loads again from other sources or with other flags.
        edition = repr([arguments["sources"], *(arguments.get(flags) for flags in _FLAG_LISTS)])
        known = editions.setdefault(name, [])
        if edition not in known:
            known.append(edition)
        numbered = f"{name}_v{known.index(edition)}" if known.index(edition) else name
        if numbered not in built:
            return compile_it(**arguments)
        return helper._import_module_from_library(numbered, built[numbered], arguments["is_python_module"])

    _around_compiling(helper, load_built)


def _around_compiling(helper: Any, replacement: Callable[[Callable[..., Any], _Arguments], Any]) -> None:
    """Put a function in the place of the one that `load` and `load_inline` both end in."""
    import inspect

    original = helper._jit_compile

    def replaced(*arguments: Any, **options: Any) -> Any:
        return replacement(original, dict(inspect.signature(original).bind(*arguments, **options).arguments))

    helper._jit_compile = replaced
