"""Tells when a change cannot reach a build or a suite, by what each was seen to read. In doubt it says that it can."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from buildmatrix.execute.building.interpretation import footprint_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.source import differing_files
from buildmatrix.execute.timing.watched_run import WatchedRun

# Prose and the settings of other tools. Even these count as data as soon as something is seen to read them.
_DOCUMENT = re.compile(
    r"""
      (.*/)?(readme|changelog|changes|contributing|authors|code_of_conduct|licen[cs]e)([-_]\w+)?\.(md|rst)
    | (readme|changelog|changes|contributing|authors|licen[cs]e|copying|notice)(\.txt)?
    | [^/]+\.(md|rst)
    | docs?/.+\.(md|rst)
    | \.github/.+\.(md|ya?ml)
    | \.gitlab-ci\.yml | \.pre-commit-config\.yaml | \.clang-format | CITATION\.cff
    """,
    re.IGNORECASE | re.VERBOSE,
)


@dataclass
class SourceChange:
    """What differs between the sources of two jobs."""

    base: Job
    head: Job

    @cached_property
    def files(self) -> list[str]:
        """Return the files and links that differ."""
        return differing_files(self.base.source, self.head.source)

    @cached_property
    def _added_or_removed(self) -> set[str]:
        """Return the files and folders that only one side has."""
        names = {str(each) for name in self.files for each in (name, *PurePosixPath(name).parents)}
        old, new = (
            {name for name in names if name in job.source.files or name in job.source.folders}
            for job in (self.base, self.head)
        )
        return old ^ new | {name for name in names if self._is_a_link(name)}

    def _is_a_link(self, name: str) -> bool:
        return any((file := job.source.files.get(name)) and file.kind == "link" for job in (self.base, self.head))

    @property
    def is_only_in_documents(self) -> bool:
        """Return whether the jobs differ, and in nothing but documents."""
        # git reads a file's content from its own objects, out of the watcher's sight.
        is_one_recipe = self.head.differs_only_in_source_from(self.base) and not self.base.spec.git_tag
        return is_one_recipe and bool(self.files) and all(map(_DOCUMENT.fullmatch, self.files))

    def is_unread_by_the_build(self, base_home: Path) -> bool:
        """Return whether the base's build looked at nothing that differs."""
        footprint = footprint_of(base_home)
        return footprint is not None and footprint.is_blind_to(self.files, self._added_or_removed)

    def builds_the_same_files(self, base_home: Path, head_home: Path) -> bool:
        """Return whether both builds wrote the same, and a suite gets the same packages and variables beside each."""
        old, new = footprint_of(base_home), footprint_of(head_home)
        before, after = (
            (job.spec.env, job.spec.pass_env, job.spec.load, job.spec.system, job.packages)
            for job in (self.base, self.head)
        )
        return bool(old and new and old.written == new.written and before == after)

    def is_unread_by(self, suite: WatchedRun) -> bool:
        """Return whether the base's suite read nothing that differs. A changed link counts as read."""
        return not any(map(self._is_a_link, self.files)) and is_unread(suite, self.files, self._added_or_removed)


def is_unread(suite: WatchedRun, edited: list[str], added_or_removed: set[str]) -> bool:
    """Return whether a suite reads none of these files. Tests that did not run may read anything but documents."""
    are_documents = all(_DOCUMENT.fullmatch(name.lstrip("./") if "../" in name else name) for name in edited)
    can_tell = suite.is_whole or are_documents
    return (
        can_tell
        and set(edited).isdisjoint(suite.opened_in_the_checkout)
        and suite.footprint.is_blind_to(edited, added_or_removed)
    )
