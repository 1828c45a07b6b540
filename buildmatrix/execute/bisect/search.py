"""The two kinds of bisection, from a command's arguments to what was found.

Each yields its result and its folder while that folder is still claimed, so that the caller can write the report.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from buildmatrix.command_line import command_line
from buildmatrix.execute import git
from buildmatrix.execute.bisect.commits import search_commits
from buildmatrix.execute.bisect.settings import SettingSearch, named_variant
from buildmatrix.execute.commits.ancestry import line_of_descent
from buildmatrix.execute.commits.measurer import Measurer
from buildmatrix.execute.experiments.commit_pair import Terms
from buildmatrix.execute.experiments.commit_recipe import repository_for, require_comparable
from buildmatrix.execute.experiments.request import Request
from buildmatrix.execute.experiments.workspace import open_workspace
from buildmatrix.execute.own_settings.own_variants import OwnVariants
from buildmatrix.execute.planning import load_plan
from buildmatrix.execute.timing.suites.suite import Suite, suite_of
from buildmatrix.judge.search.culprits import Bisection
from buildmatrix.matrix.plan import Plan
from buildmatrix.metrics import measured_per_benchmark


@contextmanager
def bisect_commits(request: Request, metrics: Sequence[str], good: str, bad: str) -> Iterator[tuple[Bisection, Path]]:
    """Find the commits after `good`, up to `bad`, that moved one of the metrics; with none given, any metric."""
    plan, chosen = load_plan(request.recipe), load_plan(request.recipe, request.only)
    chosen.require_buildable()
    require_comparable(plan.file)
    repository = repository_for(plan.file)
    line = line_of_descent(repository, git.resolve(repository, good), git.resolve(repository, bad))
    command = command_line("bisect", request.recipe, good=line[0], bad=line[-1], metric=metrics, only=request.only)
    result = Bisection(plan.file.name, command, (line[0], line[-1]))
    with open_workspace(plan.file, request.backend, request.out) as workspace:
        gate = plan.file.recipe.gate
        terms = Terms(plan.file, gate, _suite_for(plan, metrics), command, OwnVariants(workspace.builder, gate.gpus))
        only = [variant.id for variant in chosen.buildable] if request.only else []
        search_commits(Measurer(workspace, plan, terms, metrics, only), metrics, result)
        result.builds = workspace.builder.compiled
        yield result, workspace.out


@contextmanager
def bisect_settings(request: Request, metrics: Sequence[str], variant: str) -> Iterator[tuple[Bisection, Path]]:
    """Find the settings of a variant that move one of the metrics against the baseline."""
    plan = load_plan(request.recipe)
    baseline = plan.require_buildable()
    head = named_variant(plan, variant)
    command = command_line("bisect", request.recipe, variant=head.id, metric=metrics)
    result = Bisection(plan.file.name, command, (baseline.id, head.id))
    with open_workspace(plan.file, request.backend, request.out) as workspace:
        SettingSearch(workspace, plan, _suite_for(plan, metrics), head, result).run(metrics)
        result.builds = workspace.builder.compiled
        yield result, workspace.out


def _suite_for(plan: Plan, metrics: Sequence[str]) -> Suite | None:
    """Return the one suite of every step, without which a change to a benchmark would pass for a change to the code."""
    return suite_of(plan.file) if not metrics or set(metrics) & set(measured_per_benchmark()) else None
