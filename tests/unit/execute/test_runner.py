"""The runner's stages, with a builder that compiles nothing."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
from runs import build

from buildmatrix.errors import InputError, UnavailableError
from buildmatrix.execute.building.builder import Built
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.experiments.experiment import matrix_experiment
from buildmatrix.execute.experiments.runner import Runner
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.planning import load_plan
from buildmatrix.results.folder import RunFolder
from buildmatrix.worker.protocol import CudaAnswer

FLAGS = '[matrix.flags]\none = {}\ntwo = { cxx = "-DTWO" }\n[baseline]\nflags = "two"\n'


class FakeBuilder:
    """Notes each build that is asked for. `outcomes` has the fields of a variant's record, or an error to raise."""

    command_id = "now"

    def __init__(self):
        self.asked, self.outcomes = [], {}

    def what_outdates(self, job, title, record):
        return None

    def obtain(self, job, title, cold=True, needs_its_tag=False):
        outcome = self.outcomes.get(job.variant.id, {})
        if isinstance(outcome, BaseException):
            raise outcome
        self.asked.append(job.variant.id)
        return Built(build("", timed_by=self.command_id, **outcome), f"log of {job.variant.id}", None)


@pytest.fixture
def builder():
    return FakeBuilder()


@pytest.fixture
def runner(project, builder, tmp_path):
    backend = SimpleNamespace(
        name="local", ask_cuda=lambda job: CudaAnswer([]), provenance=lambda job: {"a.lock": "pins"}
    )
    workspace = Workspace(Cache(), tmp_path, backend, builder, project.out)
    project.host(FLAGS)

    def make(kind="run"):
        experiment = matrix_experiment(workspace, load_plan(str(project.path)), "buildmatrix run")
        experiment = replace(experiment, manifest=experiment.manifest.model_copy(update={"kind": kind}))
        return Runner(workspace, experiment, project.out)

    return make


def test_the_baseline_is_built_first_and_all_is_stored(runner, builder, project):
    run = runner().complete()
    assert builder.asked == ["two", "one"]
    assert RunFolder(project.out).read() == run
    assert (project.out / run.builds.get("one").log).read_text() == "log of one"
    assert (project.out / "variants/one/a.lock").read_text() == "pins"


def test_an_interrupted_run_builds_only_what_is_missing(runner, builder):
    builder.outcomes["one"] = KeyboardInterrupt()
    with pytest.raises(KeyboardInterrupt):
        runner().complete()
    builder.outcomes.clear()
    assert runner().complete().good_build("one")
    assert builder.asked == ["two", "one"]


@pytest.mark.parametrize(
    ("fault", "tries"),
    [({}, 1), ({"tool_missing": True}, 2), ({"job_lost": True}, 2), ({"status": "timeout"}, 2), ({"status": "oom"}, 2)],
)
def test_a_failure_is_tried_again_only_if_it_says_nothing_of_the_variant(runner, builder, fault, tries):
    builder.outcomes["one"] = {"status": "failed"} | fault
    runner().complete()
    runner().complete()
    assert builder.asked.count("one") == tries


def test_a_folder_resumes_with_new_budgets_and_not_with_a_new_source(runner, project):
    runner().complete()
    project.host(FLAGS + '[gate]\nsize = "50%"')
    assert runner().run.manifest.budgets[-1].limit == 0.5
    project.write({"work.cpp": "int changed;"})
    with pytest.raises(InputError, match="has changed"):
        runner()


def test_a_required_gpu_is_missed_before_anything_is_built_except_in_a_shard(runner, builder, project):
    project.write({"s/test_a.py": ""}).host(FLAGS + '[bench]\nsuite = "s"\nrequire_gpu = true')
    with pytest.raises(UnavailableError, match="requires a GPU"):
        runner().build()
    assert builder.asked == []
    runner().build(["one"])
    assert builder.asked == ["one"]
