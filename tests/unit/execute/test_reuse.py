"""What is reused and what a resumed run keeps, with a backend that compiles nothing."""

import json
import shutil
from dataclasses import asdict, replace

import pytest
from runs import MACHINE

from buildmatrix.execute.building.builder import Builder
from buildmatrix.execute.building.inputs import inputs_of
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.experiments.experiment import matrix_experiment
from buildmatrix.execute.experiments.runner import Runner
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.job import Prebuilt
from buildmatrix.execute.planning import load_plan
from buildmatrix.results.folder import RunFolder
from buildmatrix.results.records import Process
from buildmatrix.worker.build_result import Attempt, BuildResult, Ending, Loading, MachineFacts, Products
from buildmatrix.worker.building.watching import PathEvent, ReadSet

FILES = ["spec.json", "worker/__main__.py", "src/work.cpp", "out/build.log", "out/artifacts.json", "out/artifacts/a"]
FLAGS = '[matrix.flags]\none = {}\ntwo = { env = { TWO = "1" } }\n'
LONG_AGO = 0
FAR_AHEAD = 1 << 62


class FakeBackend:
    name = "fake"
    is_hermetic = True

    def __init__(self):
        self.tools = "gcc"
        self.has_image = True
        self.ending = Ending(0, False, 10.0, 10.0, 1)
        self.homes = []

    def prepare(self, job):
        return self.tools

    def build(self, job, home, store=None, hear=None):
        self.homes.append(home)
        for name in FILES:
            (home / name).parent.mkdir(parents=True, exist_ok=True)
            (home / name).write_text("text")
        products = None if self.ending.exit_code else Products(["a"], {}, Loading())
        attempt = Attempt(self.ending, {"compiler": "gcc 12"}, 2, [], products)
        (home / "out/result.json").write_text(json.dumps(asdict(BuildResult(MachineFacts("cpu", 2, 1, ""), attempt))))

    def holds(self, home):
        return self.has_image

    def discard(self, home):
        pass

    def image_of(self, home):
        return None

    def provenance(self, job):
        return {}


@pytest.fixture
def backend():
    return FakeBackend()


@pytest.fixture
def command(project, backend, tmp_path):
    """Return a function that sets a command up anew, and gives its workspace and its experiment."""
    project.host()

    def start():
        workspace = Workspace(Cache(), tmp_path, backend, Builder(Cache(), backend), project.out)
        return workspace, matrix_experiment(workspace, load_plan(str(project.path)), "buildmatrix run")

    return start


@pytest.fixture
def job(command):
    return command()[1].jobs["default"]


@pytest.fixture
def run(command, project):
    def complete(kind="run", out=project.out):
        workspace, experiment = command()
        experiment.manifest.kind = kind
        return Runner(workspace, experiment, out).complete()

    return complete


def test_a_damaged_home_is_built_again(backend, job):
    def is_reused():
        return Builder(Cache(), backend).obtain(job, "it").record.reused

    assert [is_reused(), is_reused()] == [False, True]
    home = backend.homes[0]
    for name in [*FILES, "record.json", "seal.json"]:
        (home / name).unlink()
        assert not is_reused(), name
        (home / name).write_text("")
        assert not is_reused(), name
    (home / "src/__pycache__").mkdir()
    assert is_reused()
    (home / "src/added.py").touch()
    assert not is_reused()
    backend.has_image = False
    assert not is_reused()


def test_a_damaged_build_from_another_machine_is_set_up_again(backend, job, tmp_path):
    job = replace(job, prebuilt=Prebuilt(tmp_path, "digest", ["a"]))
    home = Builder(Cache(), backend).take_up(job, "it")
    Builder(Cache(), backend).take_up(job, "it")
    assert len(backend.homes) == 1
    (home / "out/artifacts/a").unlink()
    assert (Builder(Cache(), backend).take_up(job, "it") / "out/artifacts/a").exists()


@pytest.mark.parametrize("change", ["compiler", "cache"])
def test_a_resumed_run_drops_the_records_and_timings_of_an_outdated_build(run, backend, project, change):
    first = run().builds.get("default")
    folder = RunFolder(project.out)
    folder.add_process(Process(variant="default", block=1, block_seconds=1, cells={}, machine=MACHINE))
    assert (run().builds.get("default"), len(folder.read().processes)) == (first, 1)
    if change == "compiler":
        backend.tools = "another gcc"
    else:
        shutil.rmtree(backend.homes[0] / "out")
    resumed = run()
    assert resumed.builds.get("default").build_id != first.build_id
    assert (resumed.processes, folder.read()) == ([], resumed)


def test_a_failure_stands_until_its_tools_change(run, backend):
    backend.ending = replace(backend.ending, exit_code=1)
    run()
    backend.ending = replace(backend.ending, exit_code=0)
    assert run().builds.get("default").status == "failed"
    backend.tools = "another gcc"
    assert run().builds.get("default").status == "ok"


@pytest.mark.parametrize("cure", ["timeout = 900\n", "jobs = 1\n"])
def test_a_build_that_met_a_limit_is_tried_again_in_the_same_folder(run, backend, project, cure):
    project.host(FLAGS)
    run()
    backend.ending = replace(backend.ending, exit_code=-9, timed_out=True)
    shutil.rmtree(backend.homes[-1])
    assert [build.status for build in run().builds.values()].count("timeout") == 1
    backend.ending = replace(backend.ending, exit_code=0, timed_out=False)
    project.host(cure + FLAGS)
    assert [build.status for build in run().builds.values()] == ["ok", "ok"]


@pytest.fixture
def outside(tmp_path):
    for name in ("home", "outside"):
        (tmp_path / name).mkdir()
    (tmp_path / "outside/a.h").write_text("old")
    return tmp_path / "outside"


def inputs(outside, events, started=FAR_AHEAD):
    named = [(event, str(outside / name)) for event, name in events]
    return inputs_of(ReadSet(named), outside.with_name("home"), outside.with_name("tools"), started)


@pytest.mark.parametrize(
    ("event", "read", "written"),
    [(PathEvent.FOUND, "a.h", "a.h"), (PathEvent.ABSENT, "b.h", "b.h"), (PathEvent.LISTED, "", "c.h")],
)
def test_a_change_to_what_was_read_missed_or_listed_is_seen(outside, event, read, written):
    known = inputs(outside, [(event, read)])
    (outside / "__pycache__").mkdir()
    assert (known.unknown, known.first_change(outside / "tools")) == (None, None)
    (outside / written).write_text("newer")
    assert known.first_change(outside / "tools") == str(outside / read)


def test_a_path_through_a_link_in_the_home_is_an_input(outside):
    link = outside.with_name("home") / "include"
    link.symlink_to(outside)
    assert list(inputs(outside, [(PathEvent.ABSENT, link / "b.h")]).paths) == [str(outside / "b.h")]


@pytest.mark.parametrize(
    "event", [(PathEvent.FOUND, "a.h"), (PathEvent.FOUND, "gone.h"), (PathEvent.ABSENT, "a.h"), (PathEvent.LISTED, "")]
)
def test_what_changed_during_the_build_is_not_known(outside, event):
    assert "changed while it ran" in inputs(outside, [event], started=LONG_AGO).unknown


def test_the_builds_own_temporary_files_are_no_inputs(outside):
    events = [(PathEvent.CREATED, "tmp"), (PathEvent.FOUND, "tmp/x.s"), (PathEvent.FOUND, "/proc/self/maps")]
    (outside / "mtab").symlink_to("/proc/self/mounts")
    events.append((PathEvent.FOUND, "mtab"))
    found = inputs(outside, events, started=LONG_AGO)
    assert (found.paths, found.unknown) == ({}, None)
