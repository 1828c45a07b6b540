"""Notes how a fresh benchmark process came by torch, which decides whether a fork can stand in for it."""

import contextlib
import hashlib
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from types import ModuleType

from ...hooks.start import after_import
from ..isolation.origins import file_of, mapped_libraries
from ..isolation.own_code import is_inside

OBSERVED_FILE = "start.json"  # in the agent's scratch folder
LIBRARY_PATH = "LD_LIBRARY_PATH"
_BOOKKEEPING = ("BUILDMATRIX_", "PYTEST_")  # variables that neither torch nor its libraries read
_INSTALLED = re.compile(r"/(site|dist)-packages/")


@dataclass(frozen=True)
class ObservedStart:
    """What a fresh process began with, and what it had imported once its suite was collected."""

    search_path: list[str]
    modules: dict[str, str]

    @classmethod
    def read(cls, scratch: Path) -> "ObservedStart":
        """Read what the variant's latest fresh process noted."""
        return cls(**json.loads((scratch / OBSERVED_FILE).read_text()))


class StartWatch:
    """Watches this process from its making until the suite is collected. `own` are the view and the home."""

    def __init__(self, own: list[str]) -> None:
        self._own = own
        self._search_path = list(sys.path)
        self._variables = dict(os.environ)
        self._conditions = _conditions()
        self._is_undisturbed = False
        self._loaded: list[str] = []
        after_import("torch", self._note_what_is_loaded)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        """Find nothing, but note whether the suite has set anything up for torch before importing it."""
        if name == "torch":
            self._is_undisturbed = _conditions() == self._conditions

    def _note_what_is_loaded(self, _torch: ModuleType) -> None:
        """Note the libraries, and the installed modules. Two containers may have different files at one path."""
        installed = [file for file in real_files(list(sys.modules)).values() if _INSTALLED.search(file)]
        shared = {file for file in installed if not any(is_inside(file, folder) for folder in self._own)}
        self._loaded = sorted(map(_stamp, mapped_libraries() | shared))

    def finish(self, scratch: Path) -> str | None:
        """Return a key that the variants have in common that can share a parent, or None if this one needs none."""
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
        if not (self._loaded and self._is_undisturbed):
            return None
        observed = ObservedStart(self._search_path, real_files(list(sys.modules)))
        (scratch / OBSERVED_FILE).write_text(json.dumps(asdict(observed)))
        # A library of the build's own that was loaded before torch makes the key this variant's alone.
        slots = ["own"] * len(own_library_folders(self._variables, self._own))
        variables = sorted(parents_variables(self._variables, self._own, slots).items())
        facts = [sys.executable, observed.modules["torch"], self._loaded, variables]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def _stamp(file: str) -> str:
    with contextlib.suppress(OSError):
        status = os.stat(file)
        return f"{file} {status.st_size} {status.st_mtime_ns}"
    return file


def _conditions() -> tuple[dict[str, str], set[int], int]:
    """Return what torch and its libraries read of a process as they load."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_BOOKKEEPING)}
    return variables, os.sched_getaffinity(0), sys.getdlopenflags()


def real_files(names: Iterable[str]) -> dict[str, str]:
    """Return the files that these imported modules came from, for those that have one."""
    real_folder = cache(os.path.realpath)
    files = {name: file_of(sys.modules.get(name)) for name in names}
    return {
        name: os.path.join(real_folder(os.path.dirname(file)), os.path.basename(file))
        for name, file in files.items()
        if file
    }


def own_library_folders(variables: Mapping[str, str], own: list[str]) -> list[str]:
    """Return the variant's own folders among those in which libraries are looked for."""
    parts = variables.get(LIBRARY_PATH, "").split(os.pathsep)
    return [part for part in parts if _is_own(part, own) and os.path.isdir(part)]


def parents_variables(variables: Mapping[str, str], own: list[str], slots: list[str]) -> dict[str, str]:
    """Return a process's variables with no path of its variant's. `slots` stand for its own library folders."""
    slot_of = dict(zip(own_library_folders(variables, own), slots, strict=True))
    shared = {}
    for name, value in variables.items():
        stand_ins = slot_of if name == LIBRARY_PATH else {}
        parts = [part for part in value.split(os.pathsep) if part in stand_ins or not _is_own(part, own)]
        kept = [stand_ins.get(part, part) for part in parts]
        if kept and not name.startswith(_BOOKKEEPING):
            shared[name] = os.pathsep.join(kept)
    return shared


def _is_own(text: str, own: list[str]) -> bool:
    # A link of the variant's may lead out of its folders, and a link to the cache leads into them.
    spellings = (text, os.path.realpath(text)) if os.path.isabs(text) else ()
    return any(is_inside(spelling, folder) for spelling in spellings for folder in own)
