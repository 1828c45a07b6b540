"""Checks that a build loads, in a process of its own.

It starts during the build, at the lowest priority, so that importing torch adds nothing to the wait.
The request arrives on standard input once the artifacts exist.
"""

import ctypes
import importlib
import json
import os
import sys

_LOWEST_PRIORITY = 19


def main() -> None:
    """Load what the request names, and reply with the fields of `build_result.Loading`."""
    os.nice(_LOWEST_PRIORITY)
    # This folder's modules must not shadow the project's.
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(os.path.realpath(__file__))]
    # What the project prints goes to the log, and not into the reply.
    reply = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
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
    """Open each library, alone at first, since two builds of one operator cannot be loaded together."""
    stubborn = [library for library in libraries if not _opens_alone(library)]
    if stubborn:
        for other in (library for library in libraries if library not in stubborn):
            ctypes.CDLL(other, mode=os.RTLD_GLOBAL)  # one artifact may need another
    for library in stubborn:
        ctypes.CDLL(library, mode=os.RTLD_GLOBAL)


def _opens_alone(library: str) -> bool:
    if (child := os.fork()) == 0:
        try:
            ctypes.CDLL(library)
        except OSError:
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


if __name__ == "__main__":
    main()
