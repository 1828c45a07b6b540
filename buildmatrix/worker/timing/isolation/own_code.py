"""Makes a Python process import its variant's own code, whatever else offers the project.

The checkout can be offered by PYTHONPATH, a .pth file, an editable install's finder or the suite itself, and an older
copy may be installed. Every Python that a suite starts loads this module, so it imports little.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import FrozenImporter, ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location

_INSTALL_FOLDERS = ("site-packages", "dist-packages")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_ADVICE = "Keep it inside project.source or bench.suite, and reach it by import or through $BUILDMATRIX_ARTIFACTS"


def is_inside(path: str, folder: str) -> bool:
    """Tell whether a path is a folder or lies under it. Both are absolute and normal."""
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


class OwnCode:
    """Knows whose code a file is, and serves as the first finder of `sys.meta_path`. All paths are real paths.

    `own` are the view and the home. `source` is the source's place in the view, and `checkout_source` its place in
    the `checkout`. `packages` maps the project's top-level names to the folders of the view that hold them, or to ""
    if this side's tree has none.
    """

    def __init__(
        self, own: list[str], source: str, checkout: str | None, checkout_source: str | None, packages: dict[str, str]
    ) -> None:
        self._own = own
        self._source = source
        self._checkout = checkout
        self._checkout_source = checkout_source
        self._packages = packages
        self._owners: dict[str, str] = {}
        self._asking: set[str] = set()

    def install(self) -> None:
        """Take over this process's imports, and run the `sitecustomize` that ours stands in front of."""
        sys.meta_path.insert(0, self)
        ours = os.path.dirname(sys.modules["sitecustomize"].__file__ or "")
        spec = PathFinder.find_spec("sitecustomize", [folder for folder in sys.path if folder != ours])
        if spec and spec.loader:
            spec.loader.exec_module(module_from_spec(spec))

    def owner(self, folder: str) -> str:
        """Return whose files a folder holds: "own", "checkout", "other build", "installed" or "nobody"."""
        if folder not in self._owners:
            self._owners[folder] = self._find_owner(os.path.realpath(folder))
        return self._owners[folder]

    def _find_owner(self, folder: str) -> str:
        if any(is_inside(folder, own) for own in self._own):
            return "own"
        if any(part in _INSTALL_FOLDERS for part in folder.split(os.sep)):
            return "installed"
        if is_inside(folder, os.path.realpath(os.path.dirname(os.__file__))):
            return "nobody"
        while folder != os.sep:
            if folder == self._checkout:
                return "checkout"
            try:
                names = os.listdir(folder)
            except OSError:
                names = []
            if "spec.json" in names and os.path.isdir(os.path.join(folder, "worker", "buildmatrix_worker")):
                return "other build"
            is_below_checkout = self._checkout is not None and is_inside(folder, self._checkout)
            is_environment = any(name in _ENVIRONMENT_MARKS for name in names)
            if is_below_checkout and (is_environment or self._is_install_target(folder, names)):
                return "installed"
            folder = os.path.dirname(folder)
        return "nobody"

    def _is_install_target(self, folder: str, names: list[str]) -> bool:
        """Tell whether a folder of the checkout is one that only `pip install --target` filled."""
        has_distribution = any(name.endswith(".dist-info") for name in names)
        return has_distribution and self._mirrored(folder) is None

    def counterpart(self, path: str) -> str | None:
        """Return this side's own copy of a file or folder of the checkout, if it is one and there is a copy."""
        real = os.path.realpath(path)
        folder = real if os.path.isdir(real) else os.path.dirname(real)
        return self._mirrored(real) if self.owner(folder) == "checkout" else None

    def _mirrored(self, path: str) -> str | None:
        place = os.path.normpath(os.path.join(self._source, os.path.relpath(path, self._checkout_source)))
        return place if os.path.exists(place) and any(is_inside(place, own) for own in self._own) else None

    def objection(self, name: str, file: str) -> str | None:
        """Return why a module from this file is not this variant's to run, or None if it is."""
        owner = self.owner(os.path.dirname(file))
        if owner == "checkout":
            return f"{name} comes from the checkout ({file}), and not from this build. {_ADVICE}"
        if owner == "other build":
            return f"{name} comes from another build ({file}), and not from this one. {_ADVICE}"
        if owner == "installed" and name.partition(".")[0] in self._packages:
            return f"{name} comes from an installed copy ({file}), and not from this build. Uninstall that copy"
        return None

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Return what the other finders find, or this side's own copy of it. Code that is not ours is refused."""
        if name in self._asking:  # one of the others asks all finders in its turn
            return None
        if spec := self._own_spec(name, path):
            return spec
        self._asking.add(name)
        try:
            spec = self._ask_others(name, path, target)
        finally:
            self._asking.discard(name)
        if not (spec and spec.has_location and spec.origin):
            return spec
        objection = self.objection(name, spec.origin)
        if objection is None:
            return spec
        if copy := self.counterpart(spec.origin):
            return spec_from_file_location(name, copy)
        folder = self._packages.get(name)
        if folder and (spec := PathFinder.find_spec(name, [folder])):
            return spec
        raise ModuleNotFoundError(objection, name=name)

    def _own_spec(self, name: str, path: object) -> ModuleSpec | None:
        """Look for a module of the project before any editable install is asked, since some rebuild when they are."""
        is_pythons = name in sys.builtin_module_names or FrozenImporter.find_spec(name)
        if is_pythons or name.partition(".")[0] not in self._packages:
            return None
        spec = PathFinder.find_spec(name, path)  # type: ignore[arg-type]
        return spec if spec and spec.origin and self.owner(os.path.dirname(spec.origin)) == "own" else None

    def _ask_others(self, name: str, path: object, target: object) -> ModuleSpec | None:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):  # type: ignore[arg-type]
                return spec
        return None
