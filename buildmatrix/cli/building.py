"""Commands that start from a recipe."""

from pathlib import Path

import click

from buildmatrix import metrics
from buildmatrix.cli import options
from buildmatrix.errors import Exit, InputError


@click.command()
@options.recipe
@options.only
@click.option(
    "--format",
    "style",
    type=click.Choice([*options.FORMATS, "github"]),
    default="terminal",
    help="github: a job matrix of shards for GitHub Actions.",
)
@click.option(
    "--shards", type=click.IntRange(1, 256), help="With --format github: at most this many jobs. Default: 256."
)
def plan(recipe: str, only: tuple[str, ...], style: str, shards: int | None) -> None:
    """List and validate the variants. Builds and installs nothing."""
    from buildmatrix.report.plan_view import github_matrix, plan_blocks, plan_json

    if shards and style != "github":
        raise InputError("--shards is for --format github. Add that, or leave it out.")
    planned = options.load_plan(recipe, only)
    if style != "github":
        options.emit(style, lambda: plan_blocks(planned), lambda: plan_json(planned))
    planned.require_buildable()
    if style == "github":
        click.echo(github_matrix(planned, shards))


@click.command()
@options.recipe
@options.only
@click.option("--context", type=click.Path(path_type=Path), help="Also write all that `docker build` needs here.")
@options.output_format
def render(recipe: str, only: tuple[str, ...], context: Path | None, style: str) -> None:
    """Print a variant's Dockerfile. It is the baseline's, unless --only names another."""
    from buildmatrix.execute.backends.docker.image_context import dockerfile_of, write_context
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
@options.executor
@options.output_format
def run(recipe: str, only: tuple[str, ...], out: Path | None, backend: str, executor: str, style: str) -> Exit:
    """Build and time every variant, against the baseline."""
    from buildmatrix.cli.experiments import Request

    return Request(recipe, only).complete(executor, backend, out, style)


@click.command()
@options.recipe
@click.option("--base", required=True, metavar="REF", help="The commit to compare the working tree with.")
@options.accept
@options.head_suite
@options.strict
@options.only
@options.out
@options.backend
@options.executor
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
    executor: str,
    style: str,
) -> Exit:
    """Fail if the working tree is over budget against a commit."""
    from buildmatrix.cli.experiments import Request

    return Request(recipe, only, base, accept, head_suite).complete(executor, backend, out, style, strict)


@click.command()
@options.recipe
@click.option("--good", metavar="REF", help="The older commit.")
@click.option("--bad", metavar="REF", help="The newer commit.")
@click.option("--variant", metavar="ID", help="Instead of commits, search this variant's settings.")
@click.option(
    "--metric",
    multiple=True,
    type=click.Choice(metrics.bisected()),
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
    from buildmatrix.execute.bisect.commits import CommitSearch, line_of_descent
    from buildmatrix.execute.bisect.settings import SettingSearch, named_variant
    from buildmatrix.execute.bisect.steps import Prober
    from buildmatrix.execute.experiments.gate import repository_for
    from buildmatrix.execute.experiments.workspace import open_workspace
    from buildmatrix.execute.host import THIS_MACHINE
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
        prober = Prober(workspace, planned.file, result, metric or metrics.bisected())
        if good:
            CommitSearch(workspace, planned, THIS_MACHINE, prober, result).run(line)
        else:
            SettingSearch(workspace, planned, THIS_MACHINE, prober, result, head).run()
        write_bisection(result, workspace.out)
    options.emit(style, lambda: bisection_blocks(result), lambda: bisection_json(result))
    click.echo(f"\nThe text for an issue is {workspace.out / 'report.md'}", err=True)
    return Exit.VARIANT_FAILED if result.failure else Exit.OK
