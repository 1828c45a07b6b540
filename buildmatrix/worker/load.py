"""Checks that a build loads, in a process of its own.

It starts during the build, at the lowest priority, so that importing torch adds nothing to the wait.
The request arrives on standard input once the artifacts exist.
"""

import ctypes
import importlib
import json
import os
import sys


def main() -> None:
    os.nice(19)
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    answer = {}
    try:
        if "--torch" in sys.argv:
            answer["torch"] = str(importlib.import_module("torch").__version__)
        request = json.loads(sys.stdin.readline())
        sys.path[:0] = request["path"]
        os.environ["BUILDMATRIX_ARTIFACTS"] = os.getcwd()
        importlib.invalidate_caches()
        if request["module"]:
            importlib.import_module(request["module"])
        else:
            _open_libraries(request["libraries"])
    except Exception as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        answer["error"] = f"{type(error).__name__}: {error}{cause}"
    reply.write(json.dumps(answer))
    reply.close()
    os._exit(0)


def _open_libraries(libraries: list[str]) -> None:
    """One artifact may need another, so those that fail are tried again after the rest."""
    while libraries:
        errors = {}
        for library in libraries:
            try:
                ctypes.CDLL(library, mode=os.RTLD_NOW | os.RTLD_GLOBAL)
            except OSError as error:
                errors[library] = error
        if len(errors) == len(libraries):
            raise errors[libraries[0]]
        libraries = list(errors)


if __name__ == "__main__":
    main()
