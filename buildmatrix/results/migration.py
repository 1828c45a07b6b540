"""Brings the records of earlier releases up to date as they load, so that nothing above knows of them."""

from collections import defaultdict
from typing import Any

from pydantic import Field

from buildmatrix.results.records import Build, CostStudy, Manifest, Process
from buildmatrix.worker.protocol import SkipKind

_SKIPS_BY_THEIR_WORDS: dict[str, SkipKind] = {
    "expected to fail": "expected failure",
    "the machine's fault": "refused by CUDA",
}


class StoredBuild(Build):
    """A build's record with the fields of the releases that timed whole builds, and built them again to be sure."""

    repeat: int = 0
    wall: float | None = None
    steps: list[dict[str, Any]] = Field(default_factory=list)
    other_seconds: float = 0
    other_cpu: float = 0

    def as_of_today(self) -> Build:
        """Return the record without those fields. A wall time stands for its build time."""
        fields = {name: getattr(self, name) for name in Build.model_fields}
        fields["seconds"] = self.wall or self.seconds
        return Build.model_construct(**fields)


def first_builds(manifest: Manifest, stored: list[StoredBuild]) -> tuple[dict[str, Build], list[CostStudy]]:
    """Return each variant's build, and a study for each pair that was built more than once."""
    repeats = defaultdict(list)
    for build in sorted(stored, key=lambda build: build.repeat):
        repeats[build.variant].append(build)
    studies = []
    for base, head in manifest.pairs:
        # The first pair only raised the question.
        again = [
            (old.wall, new.wall)
            for command in dict.fromkeys(build.timed_by for build in repeats[head])
            for old, new in zip(*([b for b in repeats[k] if b.timed_by == command] for k in (base, head)), strict=False)
            if (old.repeat or new.repeat) and old.status == new.status == "ok" and old.wall and new.wall
        ]
        if again:
            ids = repeats[base][0].build_id, repeats[head][0].build_id
            studies.append(CostStudy(base=base, head=head, build_ids=ids, whole_builds=again))
    firsts = (build for build in stored if not build.repeat)
    return {build.variant: build.as_of_today() for build in firsts}, studies


def migrate(manifest: Manifest, builds: dict[str, Build], processes: list[Process]) -> None:
    """Fill in what an earlier release did not store, from what it did."""
    for entry in (entry for entry in manifest.entries if entry.axes and not entry.settings):
        entry.settings = entry.axes | {"archs": " ".join(sorted(entry.targets))}
    for base, head in manifest.pairs:
        if base in builds and head in builds:
            _name_a_shared_build(builds[base], builds[head])
    if not any(process.collected for process in processes):
        _list_the_tests(processes)
    for cell in (cell for process in processes for cell in process.cells.values() if cell.status == "skipped"):
        kinds = (kind for words, kind in _SKIPS_BY_THEIR_WORDS.items() if (cell.reason or "").startswith(words))
        cell.skip = cell.skip or next(kinds, None)


def _name_a_shared_build(base: Build, head: Build) -> None:
    """Give one id to two records of one build, which a time that is the same to the last digit shows."""
    has_ids = base.build_id or head.build_id
    if not has_ids and head.reused and base.seconds is not None and base.seconds == head.seconds:
        base.build_id = head.build_id = f"as {base.variant}"


def _list_the_tests(processes: list[Process]) -> None:
    """Take each variant's first process as the list of its tests, unless the record of an earlier block is lost."""
    blocks = {process.block for process in processes}
    for process in {process.variant: process for process in reversed(processes)}.values():
        if blocks.issuperset(range(1, process.block)):
            process.collected = list(process.cells)
