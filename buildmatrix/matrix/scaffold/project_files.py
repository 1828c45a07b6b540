"""The text of a project's own files. What it has vendored, or has as a submodule, is left out."""

import os
import posixpath
import re
import tomllib
from collections.abc import Collection
from fnmatch import translate
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from buildmatrix.decoding import read_text
from buildmatrix.errors import InputError

_NOT_ITS_OWN = re.compile(
    r"\..+|venv|site-packages|node_modules|(third|3rd)[-_]?party|extern(al)?|vendor|cutlass|build|buildmatrix-.*", re.I
)
_BUILD_FILES = ("setup.py", "setup.cfg", "pyproject.toml", "CMakeLists.txt", "*.cmake", "*[Mm]akefile", "*.mk",
                "meson.build", "configure", "*build*.sh", "*version*.sh", "*build*.py", "*setup*.py")  # fmt: skip
_LARGEST_FILE = 2_000_000  # bytes; anything larger is generated
_SCRIPT = re.compile(r"[\w./-]{1,100}\.(?:sh|bash|py|pl|inc|mak)\b")  # that a build file runs or includes
_ASKS_GIT = re.compile(
    r"""\bgit\b["',\s]+(?:-\S+\s+\S+\s+)?["']?(?:describe|rev-parse|rev-list|log|show|tag|branch|status|diff)\b"""
    r"|setuptools[-_](?:scm|git.versioning)|use_scm_version|versioneer|versioningit|hatch-vcs|dunamai|GIT_EXECUTABLE"
)


class ProjectFiles:
    """The files under one folder. Names are relative to it, and the shallowest come first.

    With `among`, only the files of those names count, and the folder is not searched.
    """

    def __init__(self, folder: Path, below_the_top: str = ".", among: Collection[str] | None = None) -> None:
        self._among = among
        self.folder = folder
        self._below_the_top = below_the_top

    def cited(self, name: str) -> str:
        """Return a file's name from the top of the project."""
        return posixpath.normpath(posixpath.join(self._below_the_top, name))

    def text(self, name: str) -> str:
        """Return a file's text without the lines that are # comments, or "" if there is no such file."""
        text = self.source_text(name)
        return re.sub(r"^[ \t]*#.*", "", text, flags=re.MULTILINE)

    def source_text(self, name: str) -> str:
        """Return a file's whole text, or "" if there is no such file."""
        path = self.folder / name
        counts = self._among is None or posixpath.normpath(name) in self._among
        return read_text(path) if counts and path.is_file() and path.stat().st_size <= _LARGEST_FILE else ""

    def named(self, *patterns: str) -> list[str]:
        """Return the files whose own name matches one of the patterns."""
        matches = re.compile("|".join(map(translate, patterns))).match
        return [name for name in self._names if matches(name.rpartition("/")[2])]

    @cached_property
    def automation(self) -> list[str]:
        """Return the files in the hidden folders of CI services, which `named` leaves out."""
        paths = [path for folder in (".github", ".ci", ".circleci") for path in (self.folder / folder).rglob("*")]
        return sorted(str(path.relative_to(self.folder)) for path in paths)

    @cached_property
    def _names(self) -> list[str]:
        submodules = {posixpath.normpath(path) for path in self.submodules}

        @cache
        def is_own(folder: str) -> bool:
            above, _, name = folder.rpartition("/")
            return not folder or (is_own(above) and folder not in submodules and not _NOT_ITS_OWN.fullmatch(name))

        names = [name for name in self._among or [] if is_own(name.rpartition("/")[0])]
        for folder, subfolders, files in os.walk(self.folder) if self._among is None else []:
            prefix = "".join(f"{part}/" for part in Path(folder).relative_to(self.folder).parts)
            subfolders[:] = [name for name in subfolders if is_own(prefix + name)]
            names += [prefix + name for name in files]
        return sorted(names, key=lambda name: (name.count("/"), name))

    @cached_property
    def submodules(self) -> list[str]:
        """Return the paths that .gitmodules lists."""
        return re.findall(r"^\s*path\s*=\s*(.*\S)", self.text(".gitmodules"), re.MULTILINE)

    @property
    def empty_submodules(self) -> list[str]:
        """Return the submodules that are not checked out, and those of the ones that are."""
        empty = []
        for path in self.submodules:
            if any((self.folder / path).glob("*")):
                is_below = (self.folder / path).resolve() != self.folder.resolve() and ".." not in path
                inner = ProjectFiles(self.folder / path).empty_submodules if is_below else []
                empty += [f"{path}/{name}" for name in inner]
            else:
                empty.append(path)
        return empty

    @cached_property
    def has_cuda(self) -> bool:
        """Return whether there is a .cu file, in a submodule or anywhere else."""
        return any(self.folder.rglob("*.cu"))

    @cached_property
    def pyproject(self) -> dict[str, Any]:
        """Return the tables of pyproject.toml. Raises InputError if it is not TOML."""
        try:
            return tomllib.loads(self.source_text("pyproject.toml"))
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"{self.folder / 'pyproject.toml'}: not valid TOML: {error}. Correct it first.") from None

    @cached_property
    def setup_files(self) -> list[str]:
        """Return setup.py, and the project's modules that it imports for its own use."""
        modules = re.findall(r"^\s*(?:from|import) ([\w.]+)(?: import ([\w, ]+))?", self.text("setup.py"), re.M)
        paths = [f"{module}.{inner}" for module, names in modules for inner in ("", *re.findall(r"\w+", names))]
        names = ["setup.py", *(path.strip(".").replace(".", "/") + ".py" for path in paths)]
        return [name for name in dict.fromkeys(names) if (self.folder / name).is_file()]

    @cached_property
    def setup(self) -> str:
        """Return those files as one text."""
        return "\n".join(map(self.text, self.setup_files))

    @cached_property
    def build_text(self) -> str:
        """Return every file that may be part of a build, as one text."""
        return "\n".join([self.setup, *map(self.text, self.named(*_BUILD_FILES))])

    def asks_git(self, command: str | None) -> bool:
        """Return whether the build, which may be this shell command, seems to ask git for a version."""
        # A package in a subfolder has a build of its own, which only a command would run.
        others = set() if command else {name for name in self.named("setup.*", "pyproject.toml") if "/" in name}
        names = [name for name in self.named(*_BUILD_FILES) if name not in others]
        text = "\n".join([command or "", self.setup, *map(self.text, names)])
        scripts = {name.lstrip("./") for name in _SCRIPT.findall(text)}
        return any(map(_ASKS_GIT.search, [text, *map(self.text, scripts)]))
