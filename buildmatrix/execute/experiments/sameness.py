"""Tells when a change cannot reach a build, or a suite. In doubt it says that it can.

Only two kinds of file are ever set aside: documents, and C++ that the build compiled. Either counts as data as soon as
the suite, the project's code or a built file shows a sign of reading it.
"""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from buildmatrix.execute.building.interpretation import footprint_of
from buildmatrix.execute.experiments.signs_of_reading import may_be_read
from buildmatrix.execute.job import Job
from buildmatrix.execute.source import differing_files
from buildmatrix.execute.timing.suite import Suite
from buildmatrix.worker.build_result import Footprint
from buildmatrix.worker.compiler_command import CXX_SUFFIXES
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
        return self.base.packages == self.head.packages

    def is_beside_the_build(self, base_home: Path) -> bool:
        """Return whether head's build would be the base's, given that it `may_be_beside_the_build`."""
        footprint = footprint_of(base_home)
        if footprint is None or footprint.touched is None or set(self._files) & set(footprint.touched):
            return False
        for name in self._files:
            is_added_or_removed = not all((job.source.path / name).is_file() for job in (self.base, self.head))
            if is_added_or_removed and any(str(folder) in footprint.listed for folder in PurePosixPath(name).parents):
                return False
        return not self._may_be_read(base_home, footprint)

    def is_beside_the_suite(self, base_home: Path, head_home: Path) -> bool:
        """Return whether a suite finds the same on both sides, given that their tools are the same."""
        old, new = footprint_of(base_home), footprint_of(head_home)
        settings = [(job.spec.env, job.spec.load, job.spec.system) for job in (self.base, self.head)]
        if not (old and new and old.written == new.written and settings[0] == settings[1]):
            return False
        compiled = {name for name in [*(old.touched or []), *(new.touched or [])] if name.endswith(CXX_SUFFIXES)}
        is_set_aside = all(name in compiled or _DOCUMENT.fullmatch(name) for name in self._files)
        return is_set_aside and self._have_the_same_packages and not self._may_be_read(head_home, new)

    def _may_be_read(self, home: Path, footprint: Footprint) -> bool:
        built = Home(home).out / "artifacts"
        return bool(self._files) and may_be_read(self._files, self.head, self.suite, footprint.touched, built)
