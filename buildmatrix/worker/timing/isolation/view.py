"""A variant's private view of its project: its own built tree, with the shared suite laid over it.

pytest runs there, so a path from `__file__` or from the working folder leads to this variant's files. The home, which
other runs share, is only read.
"""

import base64
import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from ...environment import import_roots
from ...protocol import StoreSuite
from ...spec import Home
from .own_code import is_inside

_MOST_COPIED_BYTES = 1 << 20
_ELF_MAGIC = b"\x7fELF"
_ONLY_COMPILERS_READ = (".h", ".hh", ".hpp", ".cuh", ".inl", ".c", ".cc", ".cpp", ".cxx", ".cu", ".o", ".d", ".a")
_LEFT_OUT = ("__pycache__", "CMakeFiles")
_USUAL_IMPORT_ROOTS = (".", "src", "python", "lib")


class View:
    """The view of one home, which is written under `scratch` when this is made."""

    def __init__(self, home: Home, suite: StoreSuite, scratch: Path) -> None:
        self.home = home
        self.scratch = scratch
        self.root = scratch / "suite"
        self.source = scratch / "built" if suite.source is None else self.root / suite.source
        self.suite = self.root / suite.name
        self.folder = self.suite.parent if suite.name in suite.files else self.suite
        self.rootdir = self.folder if suite.rootdir is None else self.root / suite.rootdir
        self.start = self.root / suite.start
        self.shared = {self.root / name for name in suite.files}
        self.artifacts = _listed(home.out / "artifacts.json")
        self._checkout = suite.checkout_source
        self._whole = [self.root / name for name in suite.whole]
        self._built = {self.source / name for name in (*self.artifacts, *_listed(home.out / "written.json"))}

        # Whatever takes a place first keeps it.
        for folder in (self.source, self.folder, self.start):
            folder.mkdir(parents=True, exist_ok=True)
        self._write_suite(suite.files)
        self._wheel_packages: list[Path] = []
        if home.unpacked_wheels.is_dir():
            self.import_roots = self._add_wheels()
        else:
            roots = import_roots(home, [home.source / name for name in self.artifacts])
            self.import_roots = [self.source / root.relative_to(home.source) for root in roots]
        for origin, place in _pairs(home.source, self.source):
            if not self._is_hidden(origin, place):
                _add(origin, place)
        self._remove_folders_that_the_wheels_lack()

    def lost_artifacts(self) -> list[str]:
        """Return the artifacts that the build made and that its home no longer has."""
        return [name for name in self.artifacts if not (self.home.source / name).exists()]

    def names_of(self, path: str) -> list[str]:
        """Return a path's names from the source, as typed and at the end of its links. It has none if it is outside."""
        trees = [(self.root, self.source), (self.source, self.source), (self.home.source, self.home.source)]
        spellings = os.path.normpath(path), os.path.realpath(path)
        return [os.path.relpath(each, start) for each in spellings for top, start in trees if is_inside(each, str(top))]

    def names_in_the_checkout(self, path: str) -> list[str]:
        """Return a path's name from the user's own source folder, or none if it is outside that."""
        real, source = os.path.realpath(path), self._checkout and os.path.realpath(self._checkout)
        return [os.path.relpath(real, source)] if source and is_inside(real, source) else []

    def _write_suite(self, files: dict[str, str]) -> None:
        for name, content in files.items():
            place = self.root / name
            if place in self._built and place.suffix != ".py":
                continue  # the checkout has a leftover of a build by hand here
            place.parent.mkdir(parents=True, exist_ok=True)
            data = base64.b64decode(content)
            place.write_bytes(data)
            if data.startswith((b"#!", _ELF_MAGIC)):
                place.chmod(0o755)

    def _add_wheels(self) -> list[Path]:
        """Put the unpacked wheels in the place of their unbuilt source, and return the folders that they went into.

        So no entry that pytest or the suite adds to `sys.path` can lead to the unbuilt package.
        """
        names = [path.name for path in self.home.unpacked_wheels.iterdir()]
        source = self.home.source
        folders = [source / name for name in _USUAL_IMPORT_ROOTS]
        holders = [folder for folder in folders if any((folder / name).exists() for name in names)]
        holders = holders or [path.parent.parent for name in names for path in source.glob(f"*/{name}/__init__.py")]
        roots = [self.source / folder.relative_to(source) for folder in dict.fromkeys(holders or [source])]
        for root in roots:
            self._wheel_packages += [root / name for name in names]
            for origin, place in _pairs(self.home.unpacked_wheels, root):
                if not self._is_suites_place(place):
                    _add(origin, place)
        return roots

    def _remove_folders_that_the_wheels_lack(self) -> None:
        """Remove the empty folders in the wheels' packages, which Python would import as packages."""
        for package in self._wheel_packages:
            for folder, _, _ in os.walk(package, topdown=False):
                with contextlib.suppress(OSError):
                    os.rmdir(folder)

    def _is_suites_place(self, place: Path) -> bool:
        """Tell whether only the shared suite may have a Python file here."""
        if place.name == "conftest.py":
            return place.is_relative_to(self.folder) or self.folder.is_relative_to(place.parent)
        return place.suffix == ".py" and any(map(place.is_relative_to, self._whole))

    def _is_hidden(self, origin: Path, place: Path) -> bool:
        """Tell whether a file of the home belongs to this side's own suite, or to the source of its wheel."""
        if any(map(place.is_relative_to, self._wheel_packages)):
            leads_to_suite = place.name == "__init__.py" and any(place.parent in path.parents for path in self.shared)
            return not leads_to_suite
        if place in self._built or origin.is_symlink():
            return False
        if self.home.prebuilt.exists():  # nothing says which of its files the build wrote
            return self._is_suites_place(place)
        return self._is_suites_place(place) or any(map(place.is_relative_to, self._whole))


def _listed(path: Path) -> list[str]:
    return list(json.loads(path.read_text())) if path.exists() else []


def _pairs(tree: Path, destination: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each file and link of a tree with its place under `destination`, having made the folder for it."""
    for folder, subfolders, names in os.walk(tree):
        mirror = destination / os.path.relpath(folder, tree)
        if mirror.is_symlink() or mirror.is_file():
            subfolders.clear()
            continue
        mirror.mkdir(parents=True, exist_ok=True)
        subfolders[:] = [name for name in subfolders if name not in _LEFT_OUT]
        links = [name for name in subfolders if os.path.islink(os.path.join(folder, name))]
        for name in names + links:
            yield Path(folder, name), mirror / name


def _add(origin: Path, place: Path) -> None:
    """Fill a free place. Small files are copied, so that a test may write to them, and the rest are linked."""
    if os.path.lexists(place):
        return
    if origin.is_symlink():
        place.symlink_to(os.readlink(origin))
    elif _is_worth_copying(origin):
        shutil.copy2(origin, place)
    else:
        place.symlink_to(origin)


def _is_worth_copying(file: Path) -> bool:
    if file.suffix in _ONLY_COMPILERS_READ or not file.is_file():
        return False
    if file.stat().st_size > _MOST_COPIED_BYTES:
        return False
    with contextlib.suppress(PermissionError), file.open("rb") as opened:
        # A copy of a library could be loaded beside the original, to which a RUNPATH leads.
        return opened.read(len(_ELF_MAGIC)) != _ELF_MAGIC
    return False
