"""Runs the example twice over on this machine's GPU, with tests whose true time and memory are known."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from buildmatrix import bundle
from buildmatrix.errors import UnavailableError
from buildmatrix.execute.experiments.experiment import matrix_experiment
from buildmatrix.execute.experiments.runner import Runner
from buildmatrix.execute.experiments.workspace import open_workspace
from buildmatrix.execute.host import THIS_MACHINE
from buildmatrix.execute.planning import load_plan
from buildmatrix.execute.timing.suites.suite import Suite
from buildmatrix.results.folder import Run

RECIPE = bundle.ROOT / "recipes/gpu-check/gpu-check.toml"


@contextmanager
def gpu_check_run(out: Path | None) -> Iterator[tuple[Run, Path]]:
    """Measure what `check-gpu` judges, and yield the records and their folder."""
    if not THIS_MACHINE.gpu_capabilities():
        raise UnavailableError("There is no GPU here: nvidia-smi lists none. Run this on a machine with one.")
    plan = load_plan(str(RECIPE))
    with open_workspace(plan.file, "local", out) as workspace:
        experiment = matrix_experiment(workspace, plan, "buildmatrix check-gpu")
        assert experiment.suite is not None
        experiment = replace(experiment, suite=_with_instruments(experiment.suite))
        yield Runner(workspace, experiment, workspace.out).complete(), workspace.out


def _with_instruments(suite: Suite) -> Suite:
    """Swap the example's host tests for those that check the timer and the memory figures."""
    instruments = RECIPE.with_name("test_instruments.py")
    files = {name: content for name, content in suite.files.items() if not name.endswith("test_host.py")}
    files[f"{suite.name}/{instruments.name}"] = instruments.read_bytes()
    return replace(suite, files=files)
