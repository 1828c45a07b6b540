"""Runs the example twice over on this machine's GPU, with tests whose true time and memory are known."""

from dataclasses import replace

from buildmatrix import bundle
from buildmatrix.execute.experiments.runner import Experiment, matrix_experiment
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.matrix.plan import Plan

RECIPE = bundle.ROOT / "recipes/gpu-check/gpu-check.toml"


def gpu_check_experiment(workspace: Workspace, plan: Plan) -> Experiment:
    experiment = matrix_experiment(workspace, plan, "buildmatrix check-gpu")
    assert experiment.suite is not None
    instruments = RECIPE.with_name("test_instruments.py")
    files = {name: content for name, content in experiment.suite.files.items() if not name.endswith("test_host.py")}
    files[f"{experiment.suite.name}/{instruments.name}"] = instruments.read_bytes()
    return replace(experiment, suite=replace(experiment.suite, files=files))
