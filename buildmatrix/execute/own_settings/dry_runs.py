"""Runs a job's build system with compilers that return at once, to see its commands. The cache keeps the result."""

from dataclasses import replace

from buildmatrix.execute.building.builder import Builder
from buildmatrix.execute.building.interpretation import footprint_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.own_settings.requests import Requests
from buildmatrix.execute.source import differing_files
from buildmatrix.worker.compiler_command import CXX_SUFFIXES

ALL_COMPILERS = ["host", "nvcc", "other"]


class DryRuns:
    """The dry runs of one command."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._done: dict[tuple[str, str], Requests] = {}

    def of(self, job: Job, side: str) -> Requests:
        """Return what a job asks for. If it fails after running a program of its own, only nvcc is stood in for."""
        key = job.identity, job.tools_key
        if key not in self._done:
            self._done[key] = self._run(job, side, ALL_COMPILERS)
            if (build := self._done[key].build).ran_a_stub and build.status != "ok":
                self._done[key] = self._run(job, side, ["nvcc"])
        return self._done[key]

    def of_both(self, base: Job, head: Job) -> tuple[Requests, Requests]:
        """Return what each side asks for. Head is not run if nothing that the base's run read has changed."""
        before = self.of(base, "the base")
        return before, before if _would_ask_the_same(base, head, before) else self.of(head, "head")

    def _run(self, job: Job, side: str, stubbed: list[str]) -> Requests:
        spec = replace(job.spec, stubbed=stubbed, is_dry_run=True, writes_metadata=False)
        built = self._builder.obtain(replace(job, spec=spec), f"the build settings of {side}", cold=False)
        return Requests(built.record, footprint_of(built.home) if built.home else None, job.spec.compiler)


def _would_ask_the_same(base: Job, head: Job, before: Requests) -> bool:
    footprint = before.footprint
    if not (footprint and footprint.touched is not None and head.differs_only_in_source_from(base)):
        return False
    changed = differing_files(base.source, head.source)
    if any(name not in job.source.files for name in changed for job in (base, head)):
        return False  # a folder's listing, or a file's absence, may decide
    # A build system looks at the time of each source, which decides only that it is compiled.
    read = {*footprint.opened, *(name for name in footprint.touched if not name.endswith(CXX_SUFFIXES))}
    return read.isdisjoint(changed)
