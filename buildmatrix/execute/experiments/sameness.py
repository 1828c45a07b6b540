"""Tells when a change cannot reach a build, or a suite. In doubt it says that it can.

Only two kinds of file are ever set aside: documents, and C++ that the build compiled. Either counts as data as soon as
the suite, the project's Python or a built file shows a sign of reading it.
"""

import json
import mmap
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from pydantic import TypeAdapter

from buildmatrix.execute.job import Job
from buildmatrix.execute.source import differing_files
from buildmatrix.execute.timing.suite import Suite
from buildmatrix.execute.trees.listing import walk
from buildmatrix.worker.build_result import Footprint
from buildmatrix.worker.compiler_command import SOURCE_SUFFIXES
from buildmatrix.worker.spec import Home

_DOCUMENT = re.compile(
    r"""
      (.*/)?(readme|changelog|changes|contributing|authors|code_of_conduct|licen[cs]e)([-_]\w+)?\.(md|rst)
    | (readme|changelog|changes|contributing|authors|licen[cs]e|copying|notice)(\.txt)?
    | [^/]+\.(md|rst)
    | docs?/.+\.(md|rst|png|svg|jpg|gif)
    | \.github/.+\.(md|ya?ml)
    | \.gitlab-ci\.yml | \.pre-commit-config\.yaml | \.clang-format | CITATION\.cff
    """,
    re.IGNORECASE | re.VERBOSE,
)
_CXX_SUFFIXES = (*SOURCE_SUFFIXES, ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl")
_BUILD_SCRIPTS = ("setup.py", "docs/conf.py", "doc/conf.py", "docs/source/conf.py")
_SCRIPT_SUFFIXES = (".py", ".sh")
_COMPILES_AS_IT_RUNS = re.compile(rb"(?i:nvrtc)|cpp_extension|\bnvcc\b|jitify|RawModule|RawKernel|SourceModule|cppyy")
_LISTS_FOLDERS = re.compile(rb"\b(r?glob|iglob|walk|listdir|scandir|iterdir|copytree|make_archive)\b")


@dataclass
class Change:
    """What differs between the sources of two jobs that one suite runs on, if there is a suite."""

    base: Job
    head: Job
    suite: Suite | None

    @cached_property
    def _files(self) -> list[str]:
        return differing_files(self.base.source, self.head.source)

    @property
    def may_be_beside_the_build(self) -> bool:
        """Return whether the jobs differ, and in nothing but documents."""
        is_one_recipe = replace(self.head, source=self.base.source).identity == self.base.identity
        # git reads a file's content from its own objects, out of the watcher's sight.
        if not is_one_recipe or self.base.spec.git_tag or not self._have_the_same_packages:
            return False
        return bool(self._files) and all(map(_DOCUMENT.fullmatch, self._files))

    @property
    def _have_the_same_packages(self) -> bool:
        old, new = (job.environment.model_copy(update={"pip": _packages(job)}) for job in (self.base, self.head))
        return old == new

    def is_beside_the_build(self, base_home: Path) -> bool:
        """Return whether head's build would be the base's, given that it `may_be_beside_the_build`."""
        footprint = _footprint(base_home)
        if footprint is None or footprint.touched is None or set(self._files) & set(footprint.touched):
            return False
        for name in self._files:
            is_added_or_removed = not all((job.source.path / name).is_file() for job in (self.base, self.head))
            if is_added_or_removed and any(str(folder) in footprint.listed for folder in PurePosixPath(name).parents):
                return False
        return not self._may_be_read(base_home)

    def is_beside_the_suite(self, base_home: Path, head_home: Path) -> bool:
        """Return whether a suite finds the same on both sides, given that their tools are the same."""
        old, new = _footprint(base_home), _footprint(head_home)
        settings = [(job.spec.env, job.spec.load, job.spec.system) for job in (self.base, self.head)]
        if not (old and new and old.written == new.written and settings[0] == settings[1]):
            return False
        compiled = {name for name in [*(old.touched or []), *(new.touched or [])] if name.endswith(_CXX_SUFFIXES)}
        is_set_aside = all(name in compiled or _DOCUMENT.fullmatch(name) for name in self._files)
        return is_set_aside and self._have_the_same_packages and not self._may_be_read(head_home)

    def _may_be_read(self, home: Path) -> bool:
        """Return whether anything that runs shows a sign of reading one of the changed files."""
        if not self._files:
            return False
        suite_texts = list(self.suite.files.values()) if self.suite else []
        if self.suite and self.suite.settings.command:
            suite_texts.append(os.fsencode(f'"{self.suite.settings.command}"'.replace(" ", '" "')))
        if any(map(_LISTS_FOLDERS.search, suite_texts)):
            return True
        source = self.head.source.path
        scripts = [name for name in walk(source) if name.endswith(_SCRIPT_SUFFIXES) and name not in _BUILD_SCRIPTS]
        texts = [*suite_texts, *(_content(source / name) for name in scripts)]
        texts += [os.fsencode(f'"{value}"') for value in self.head.spec.env.values()]
        is_cxx_changed = any(name.endswith(_CXX_SUFFIXES) for name in self._files)
        if is_cxx_changed and any(map(_COMPILES_AS_IT_RUNS.search, texts)):
            return True
        mention = _mention_of(self._files)
        return any(map(mention.search, texts)) or self._is_named_in_an_artifact(home, is_cxx_changed)

    def _is_named_in_an_artifact(self, home: Path, is_cxx_changed: bool) -> bool:
        # Symbol tables and assertions name every C++ file. Only a compiler could make use of one.
        signs = {os.fsencode(PurePosixPath(name).name) + b"\0" for name in self._files if _DOCUMENT.fullmatch(name)}
        signs |= {b"nvrtc"} if is_cxx_changed else set()
        for path in (Home(home).out / "artifacts").rglob("*"):
            if path.is_file() and path.suffix != ".whl" and _holds_any(path, signs):
                return True
        return False


def _packages(job: Job) -> list[str]:
    """Return the pip requirements, each local one by its content."""
    keys = {copy.text: copy.key for copy in job.source.requirements.values()}
    return [keys.get(text, text) for text in job.environment.pip]


def _mention_of(files: list[str]) -> re.Pattern[bytes]:
    """Return a pattern for a path in quotes or in a shell that may lead to one of these files."""
    paths = list(map(PurePosixPath, files))
    names = {re.escape(path.name) for path in paths}
    suffixes = {re.escape(path.suffix) for path in paths if path.suffix}
    folders = {re.escape(path.parts[0]) for path in paths if len(path.parts) > 1}
    forms = [rf"""(?:^|["'/=<])(?:{"|".join(names)})(?:["';)]|$)"""]
    forms += [rf"""["'*}}](?:{"|".join(suffixes)})["']"""] if suffixes else []
    forms += [rf"""["'](?:\./)?(?:{"|".join(folders)})["'/]"""] if folders else []
    return re.compile(os.fsencode("|".join(forms)), re.MULTILINE)


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _holds_any(path: Path, signs: set[bytes]) -> bool:
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(sign) >= 0 for sign in signs)


def _footprint(home: Path) -> Footprint | None:
    try:
        return TypeAdapter(Footprint).validate_python(json.loads(Home(home).footprint.read_bytes()))
    except (OSError, ValueError):
        return None
