"""Commands that start from a recipe."""

from pathlib import Path

import click

from buildmatrix.cli import options
from buildmatrix.errors import Exit, InputError


@click.command()
@options.recipe
@options.only
@options.output_format
def plan(recipe: str, only: tuple[str, ...], style: str) -> None:
    """List and validate the variants. Builds and installs nothing."""
    from buildmatrix.report.plan_view import plan_blocks, plan_json

    planned = options.load_plan(recipe, only)
    options.emit(style, lambda: plan_blocks(planned), lambda: plan_json(planned))
    planned.require_buildable()


@click.command()
@options.recipe
@options.only
@click.option("--context", type=click.Path(path_type=Path), help="Also write all that `docker build` needs here.")
@options.output_format
def render(recipe: str, only: tuple[str, ...], context: Path | None, style: str) -> None:
    """Print a variant's Dockerfile: the baseline's, unless --only names another."""
    from buildmatrix.execute.image_context import dockerfile_of, write_context
    from buildmatrix.report.document import Verbatim

    planned = options.load_plan(recipe, only)
    variant = planned.require_buildable()
    if len(planned.buildable) > 1:
        click.echo(f"Showing {variant.id}, one of {len(planned.buildable)} variants. --only picks another.", err=True)
    text = dockerfile_of(planned.file, variant)
    if context:
        write_context(planned.file, variant, context)
    if style == "terminal":
        click.echo(text, nl=False)
    else:
        options.emit(style, lambda: [Verbatim(text)], lambda: {"schema": 1, "id": variant.id, "dockerfile": text})


@click.command()
@options.recipe
@options.only
@options.out
@options.backend
@options.output_format
def run(recipe: str, only: tuple[str, ...], out: Path | None, backend: str, style: str) -> Exit:
    """Build and benchmark every variant, and compare each with the baseline."""
    from buildmatrix.execute.runner import Runner, matrix_experiment
    from buildmatrix.execute.workspace import open_workspace
    from buildmatrix.judge.comparison import compare

    planned = options.load_plan(recipe, only)
    planned.require_buildable()
    with open_workspace(planned.file, backend, out) as workspace:
        command = options.command_line("run", recipe, only=only, backend=workspace.backend.name)
        comparison = compare(
            Runner(workspace, matrix_experiment(workspace, planned, command), workspace.out).complete()
        )
        options.emit_comparison(style, comparison, workspace.out)
    return comparison.exit_code()


@click.command()
@options.recipe
@click.option("--base", required=True, metavar="REF", help="The commit to compare the working tree with.")
@click.option("--accept", multiple=True, metavar="NAME", help="Let this metric, benchmark, GPU or variant regress.")
@click.option("--head-suite", is_flag=True, help="Run the working tree's suite in place of the base's.")
@options.strict
@options.only
@options.out
@options.backend
@options.output_format
def gate(
    recipe: str,
    base: str,
    accept: tuple[str, ...],
    head_suite: bool,
    strict: bool,
    only: tuple[str, ...],
    out: Path | None,
    backend: str,
    style: str,
) -> Exit:
    """Build the base and the working tree, and fail if the change is over budget."""
    from buildmatrix.execute import git
    from buildmatrix.execute.gate import gate_experiment, repository_for
    from buildmatrix.execute.host import THIS_MACHINE
    from buildmatrix.execute.runner import Runner
    from buildmatrix.execute.workspace import open_workspace
    from buildmatrix.judge.comparison import compare

    planned = options.load_plan(recipe)
    planned.require_buildable()
    commit = git.resolve(repository_for(planned.file), base)
    with open_workspace(planned.file, backend, out) as workspace:
        command = options.command_line(
            "gate", recipe, base=commit, accept=accept, head_suite=head_suite, only=only, backend=workspace.backend.name
        )
        experiment = gate_experiment(
            workspace, planned, commit, THIS_MACHINE, only=only, accepted=accept, head_suite=head_suite, command=command
        )
        comparison = compare(Runner(workspace, experiment, workspace.out).complete())
        options.emit_comparison(style, comparison, workspace.out)
    return comparison.exit_code(strict)


@click.command()
@options.recipe
@click.option("--good", metavar="REF", help="The older commit.")
@click.option("--bad", metavar="REF", help="The newer commit.")
@click.option("--variant", metavar="ID", help="Instead of commits, search this variant's settings.")
@click.option(
    "--metric",
    multiple=True,
    type=click.Choice(["runtime", "cpu_memory", "gpu_memory", "size", "build_time", "build_memory", "coverage"]),
    help="Follow only this. Repeatable. Default: all that moved.",
)
@options.only
@options.out
@options.backend
@options.output_format
def bisect(
    recipe: str,
    good: str | None,
    bad: str | None,
    variant: str | None,
    metric: tuple[str, ...],
    only: tuple[str, ...],
    out: Path | None,
    backend: str,
    style: str,
) -> Exit:
    """Find the commits, or the settings, that moved a metric."""
    from buildmatrix.execute import git
    from buildmatrix.execute.bisect_commits import CommitSearch, line_of_descent
    from buildmatrix.execute.bisect_settings import SettingSearch, named_variant
    from buildmatrix.execute.gate import repository_for
    from buildmatrix.execute.host import THIS_MACHINE
    from buildmatrix.execute.probe import Prober
    from buildmatrix.execute.workspace import open_workspace
    from buildmatrix.judge.bisection import METRICS
    from buildmatrix.judge.culprits import Bisection
    from buildmatrix.report.bisection_view import bisection_blocks, bisection_json, write_bisection

    if bool(good) != bool(bad) or bool(good) == bool(variant) or (variant and only):
        raise InputError("Give either --good REF --bad REF, or --variant ID without --only.")
    planned = options.load_plan(recipe, only)
    baseline = planned.require_buildable()
    if good and bad:
        repository = repository_for(planned.file)
        line = line_of_descent(repository, git.resolve(repository, good), git.resolve(repository, bad))
        ends = line[0], line[-1]
        command = options.command_line("bisect", recipe, good=line[0], bad=line[-1], metric=metric, only=only)
    else:
        head = named_variant(planned, THIS_MACHINE, variant or "")
        ends = baseline.id, head.id
        command = options.command_line("bisect", recipe, variant=head.id, metric=metric)
    result = Bisection(planned.file.name, command, ends)
    with open_workspace(planned.file, backend, out) as workspace:
        prober = Prober(workspace, planned.file, result, metric or METRICS)
        if good:
            CommitSearch(workspace, planned, THIS_MACHINE, prober, result).run(line)
        else:
            SettingSearch(workspace, planned, THIS_MACHINE, prober, result, head).run()
        write_bisection(result, workspace.out)
    options.emit(style, lambda: bisection_blocks(result), lambda: bisection_json(result))
    click.echo(f"\nThe text for an issue is {workspace.out / 'report.md'}", err=True)
    return Exit.VARIANT_FAILED if result.failure else Exit.OK
