"""Checks that a build loads, in a process of its own.

It starts during the build, at the lowest priority, so that importing torch adds nothing to the wait.
The request arrives on standard input once the artifacts exist.
"""

import ctypes
import importlib
import json
import mmap
import os
import re
import site
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

_LOWEST_PRIORITY = 19
_EXTENSION_MODULE = re.compile(r"(\w+)\.(?:abi3|cpython-[\w-]+)\.so", re.ASCII)
_PLACE_OF_PATH = {"import": 1, "ctypes.dlopen": 0}  # among the arguments of an audit event
_ENTRY_POINT = re.compile(rb"PyInit_\w")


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
            _import_own(request["module"], request["path"])
        else:
            _open_libraries(request["libraries"])
    except Exception as error:
        cause = f" ({error.__cause__})" if error.__cause__ else ""
        answer["error"] = f"{type(error).__name__}: {error}{cause}"
    reply.write(json.dumps(answer))
    reply.close()
    os._exit(0)


class _OwnCopy:
    """Finds one top-level package in the build's folders, ahead of any editable install's finder."""

    def __init__(self, package: str, folders: list[str]) -> None:
        self._package = package
        self._folders = folders

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        """Return the build's own copy of a module of the package, or None for any other module."""
        if name.partition(".")[0] != self._package:
            return None
        return PathFinder.find_spec(name, self._folders if path is None else path)


def _import_own(name: str, roots: list[str]) -> None:
    """Import a module, and raise ImportError if any part of its package is not the build's. The source is the cwd."""
    package = name.partition(".")[0]
    source = Path.cwd()
    deeper = [str(path.parent.parent) for path in sorted(source.glob(f"*/{package}/__init__.py"))]
    folders = [*roots, *deeper]
    spec = PathFinder.find_spec(package, folders)
    is_own_package = bool(spec and spec.origin)  # a namespace has none, and others may add to it
    if is_own_package:
        sys.meta_path.insert(0, _OwnCopy(package, folders))
    tried = _note_libraries_tried()
    importlib.import_module(name)
    _raise_hidden_failure([path for path in tried if path.is_file() and path.resolve().is_relative_to(source.parent)])
    for loaded, module in list(sys.modules.items()):
        is_checked = loaded == name or (is_own_package and loaded.partition(".")[0] == package)
        file = vars(module).get("__file__") if is_checked and module else None
        if not file or Path(file).resolve().is_relative_to(source.parent):
            continue
        # What the build doesn't have may be a dependency that loads the artifacts.
        installed = (sys.prefix, sys.base_prefix, site.getusersitepackages())
        is_dependency = spec is None and any(map(Path(file).is_relative_to, installed))
        if not is_dependency:
            raise ImportError(f"{loaded} comes from {file}, and not from this build. Check project.load.")


def _note_libraries_tried() -> list[Path]:
    """Return a list that gains each library that this process tries to load from now on."""
    tried: list[Path] = []

    def note(event: str, arguments: tuple[object, ...]) -> None:
        place = _PLACE_OF_PATH.get(event)
        if place is not None and isinstance(path := arguments[place], (str, Path)):
            tried.append(Path(path).absolute())

    sys.addaudithook(note)
    return tried


def _raise_hidden_failure(libraries: list[Path]) -> None:
    """Raise the error of a broken library, which the package may have caught. A missing dependency may be optional."""
    for library in libraries:
        try:
            ctypes.CDLL(str(library))
        except OSError as error:
            if "undefined symbol" in str(error):
                raise


def _open_libraries(libraries: list[str]) -> None:
    """Open each library, alone at first, since two builds of one operator cannot be loaded together."""
    stubborn = [library for library in libraries if not _opens_alone(library)]
    if stubborn:
        for other in (library for library in libraries if library not in stubborn):
            ctypes.CDLL(other, mode=os.RTLD_GLOBAL)  # one artifact may need another
    for library in stubborn:
        _open(library, os.RTLD_GLOBAL)


def _open(library: str, mode: int = os.RTLD_LOCAL) -> None:
    """Open a library. Raise ImportError if it is meant to be a Python module, and Python could not import it."""
    opened = ctypes.CDLL(library, mode=mode)
    module = _EXTENSION_MODULE.fullmatch(Path(library).name)
    if not module or hasattr(opened, f"PyInit_{module[1]}"):
        return
    # One with no entry point of any name is for torch.ops.load_library or ctypes.
    with open(library, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if _ENTRY_POINT.search(content):
            raise ImportError(f"{Path(library).name} does not define module export function (PyInit_{module[1]})")


def _opens_alone(library: str) -> bool:
    if (child := os.fork()) == 0:
        try:
            _open(library)
        except (OSError, ImportError):
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


if __name__ == "__main__":
    main()
