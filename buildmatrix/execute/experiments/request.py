"""From what a command was asked for to the experiment that answers it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from buildmatrix.command_line import command_line
from buildmatrix.execute.experiments.commit_recipe import repository_for, require_comparable
from buildmatrix.execute.experiments.experiment import Experiment, matrix_experiment
from buildmatrix.execute.experiments.gate import gate_experiment
from buildmatrix.execute.experiments.workspace import Workspace, open_workspace
from buildmatrix.execute.planning import load_plan
from buildmatrix.execute.timing.suites.suite import require_tests
from buildmatrix.execute.trees.caveats import caveats_of
from buildmatrix.execute.trees.merge_base import Base, find_base
from buildmatrix.matrix.plan import Plan
from buildmatrix.matrix.recipe_file import RecipeFile


@dataclass(frozen=True)
class Request:
    """The arguments that `run`, `gate` and `build` share. It asks for a gate if it has a base, and else for a run."""

    recipe: str
    only: Sequence[str] = ()
    backend: str = "auto"
    out: Path | None = None
    base: str | None = None
    accept: Sequence[str] = ()
    head_suite: bool = False


@dataclass(frozen=True)
class Opened:
    """A request that was found sound, with its run folder claimed."""

    plan: Plan
    workspace: Workspace
    experiment: Experiment


@contextmanager
def open_request(request: Request) -> Iterator[Opened]:
    """Check the recipe and the base, then claim the run folder and set the experiment up. Nothing is built yet."""
    # A gate pairs the whole of both matrices before it chooses among them.
    plan = load_plan(request.recipe, request.only if request.base is None else ())
    plan.require_buildable()
    base = None if request.base is None else _base_for(plan.file, request.base)
    with open_workspace(plan.file, request.backend, request.out) as workspace:
        if base is None:
            command = command_line("run", request.recipe, only=request.only, backend=workspace.backend.name)
            experiment = matrix_experiment(workspace, plan, command)
        else:
            experiment = _gate(request, plan, workspace, base)
        require_tests(plan.file, experiment.suite)
        yield Opened(plan, workspace, experiment)


def _base_for(file: RecipeFile, ref: str) -> Base:
    """Return the commit to compare with, having checked that the checkout can be compared with any."""
    require_comparable(file)
    repository = repository_for(file)
    base = find_base(repository, ref)
    return Base(base.commit, [*base.notes, *caveats_of(repository, file.source, base.commit)])


def _gate(request: Request, plan: Plan, workspace: Workspace, base: Base) -> Experiment:
    command = command_line(
        "gate",
        request.recipe,
        base=base.commit,
        accept=request.accept,
        head_suite=request.head_suite,
        only=request.only,
        backend=workspace.backend.name,
    )
    return gate_experiment(
        workspace,
        plan,
        base,
        only=request.only,
        accepted=request.accept,
        head_suite=request.head_suite,
        command=command,
    )
