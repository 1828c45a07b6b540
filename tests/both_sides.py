"""Sets a gate up without building anything, to see what each side would be given."""

import os
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from projects import Project

from buildmatrix.execute.experiments.request import Request, open_request
from buildmatrix.execute.job import Job
from buildmatrix.execute.trees.listing import walk
from buildmatrix.results.records import Manifest


@dataclass
class Sides:
    base: dict[str, str]
    head: dict[str, str]
    base_job: Job
    head_job: Job
    manifest: Manifest

    @property
    def notes(self):
        return "\n".join(self.manifest.notes)

    @property
    def are_alike(self):
        return self.base == self.head and self.base_job.source.digest == self.head_job.source.digest


def contents(folder):
    def read(path):
        return f"-> {os.readlink(path)}" if path.is_symlink() else path.read_bytes().decode()

    return {name: read(folder / name) for name in walk(folder) if Path(name).name != "unique.txt"}


@contextmanager
def opened_sides(project, ref="main", recipe="."):
    with open_request(Request(str(project.path / recipe), backend="local", out=project.out, base=ref)) as opened:
        base, head = opened.experiment.jobs.values()
        yield Sides(
            contents(base.source.as_folder()), contents(head.source.as_folder()), base, head, opened.experiment.manifest
        )


def sides_of(project, ref="main", recipe="."):
    with opened_sides(project, ref, recipe) as sides:
        return sides


def clone(project, *options):
    path = project.path.with_name("clone")
    project.git("clone", "--quiet", *options, project.path.as_uri(), str(path))
    copy = Project(path)
    (path / "unique.txt").unlink()
    copy.git("checkout", "--quiet", "--", ".")
    return copy
