"""From what a command was asked for to the experiment that answers it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from buildmatrix.command_line import command_line
from buildmatrix.execute import git
from buildmatrix.execute.experiments.experiment import Experiment, matrix_experiment
from buildmatrix.execute.experiments.gate import gate_experiment, repository_for
from buildmatrix.execute.experiments.workspace import Workspace, open_workspace
from buildmatrix.execute.host import THIS_MACHINE
from buildmatrix.execute.planning import load_plan
from buildmatrix.matrix.plan import Plan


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
    commit = None if request.base is None else git.resolve(repository_for(plan.file), request.base)
    with open_workspace(plan.file, request.backend, request.out) as workspace:
        if commit is None:
            command = command_line("run", request.recipe, only=request.only, backend=workspace.backend.name)
            yield Opened(plan, workspace, matrix_experiment(workspace, plan, command))
        else:
            yield Opened(plan, workspace, _gate(request, plan, workspace, commit))


def _gate(request: Request, plan: Plan, workspace: Workspace, commit: str) -> Experiment:
    command = command_line(
        "gate",
        request.recipe,
        base=commit,
        accept=request.accept,
        head_suite=request.head_suite,
        only=request.only,
        backend=workspace.backend.name,
    )
    return gate_experiment(
        workspace,
        plan,
        commit,
        THIS_MACHINE,
        only=request.only,
        accepted=request.accept,
        head_suite=request.head_suite,
        command=command,
    )
