"""The two kinds of bisection, from a command's arguments to what was found.

Each yields its result and its folder while that folder is still claimed, so that the caller can write the report.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from buildmatrix.command_line import command_line
from buildmatrix.execute import git
from buildmatrix.execute.bisect.ancestry import line_of_descent
from buildmatrix.execute.bisect.commits import CommitSearch
from buildmatrix.execute.bisect.settings import SettingSearch, named_variant
from buildmatrix.execute.bisect.steps import Stepper
from buildmatrix.execute.experiments.commit_recipe import repository_for
from buildmatrix.execute.experiments.request import Request
from buildmatrix.execute.experiments.workspace import open_workspace
from buildmatrix.execute.host import THIS_MACHINE
from buildmatrix.execute.planning import load_plan
from buildmatrix.judge.bisect.culprits import Bisection


@contextmanager
def bisect_commits(request: Request, metrics: Sequence[str], good: str, bad: str) -> Iterator[tuple[Bisection, Path]]:
    """Find the commits after `good`, up to `bad`, that moved one of the metrics; with none given, any metric."""
    plan = load_plan(request.recipe, request.only)
    plan.require_buildable()
    repository = repository_for(plan.file)
    line = line_of_descent(repository, git.resolve(repository, good), git.resolve(repository, bad))
    command = command_line("bisect", request.recipe, good=line[0], bad=line[-1], metric=metrics, only=request.only)
    result = Bisection(plan.file.name, command, (line[0], line[-1]))
    with open_workspace(plan.file, request.backend, request.out) as workspace:
        stepper = Stepper(workspace, plan.file, result, metrics)
        CommitSearch(workspace, plan, THIS_MACHINE, stepper, result).run(line)
        yield result, workspace.out


@contextmanager
def bisect_settings(request: Request, metrics: Sequence[str], variant: str) -> Iterator[tuple[Bisection, Path]]:
    """Find the settings of a variant that move one of the metrics against the baseline."""
    plan = load_plan(request.recipe)
    baseline = plan.require_buildable()
    head = named_variant(plan, THIS_MACHINE, variant)
    command = command_line("bisect", request.recipe, variant=head.id, metric=metrics)
    result = Bisection(plan.file.name, command, (baseline.id, head.id))
    with open_workspace(plan.file, request.backend, request.out) as workspace:
        stepper = Stepper(workspace, plan.file, result, metrics)
        SettingSearch(workspace, plan, THIS_MACHINE, stepper, result, head).run()
        yield result, workspace.out
