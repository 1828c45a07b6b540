"""Commands that start from a recipe."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from buildmatrix import metrics
from buildmatrix.cli import options
from buildmatrix.errors import Exit, InputError

if TYPE_CHECKING:
    from buildmatrix.execute.experiments.request import Request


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
    from buildmatrix.execute.planning import load_plan
    from buildmatrix.report.views.plan import github_matrix, plan_blocks, plan_json

    if shards and style != "github":
        raise InputError("--shards is for --format github. Add that, or leave it out.")
    planned = load_plan(recipe, only)
    if style != "github":
        options.emit(style, lambda: plan_blocks(planned), lambda: plan_json(planned))
    planned.require_buildable()
    if style == "github":
        click.echo(github_matrix(planned, shards))


@click.command()
@options.recipe
@options.only
@options.backend
@options.output_format
def probe(recipe: str, only: tuple[str, ...], backend: str, style: str) -> Exit:
    """Find what each variant's build would do, without compiling the project."""
    from buildmatrix.execute.experiments.probe import probe as probe_plan
    from buildmatrix.execute.planning import load_plan
    from buildmatrix.report.views.probe import probe_blocks, probe_json

    planned = load_plan(recipe, only)
    probed, its_recipe = probe_plan(planned, backend), planned.file.recipe
    options.emit(style, lambda: probe_blocks(its_recipe, probed), lambda: probe_json(its_recipe, probed))
    builds = [variant.build for variant in probed if variant.build.status != "unsupported"]
    if all(build.status == "ok" for build in builds):
        return Exit.OK
    return Exit.UNAVAILABLE if all(build.tool_missing for build in builds) else Exit.VARIANT_FAILED


@click.command()
@options.recipe
@options.only
@click.option("--context", type=click.Path(path_type=Path), help="Also write all that `docker build` needs here.")
@options.output_format
def render(recipe: str, only: tuple[str, ...], context: Path | None, style: str) -> None:
    """Print a variant's Dockerfile. It is the baseline's, unless --only names another."""
    from buildmatrix.execute.backends.docker.image_context import dockerfile_of, write_context
    from buildmatrix.execute.planning import load_plan
    from buildmatrix.report.render.document import Verbatim

    planned = load_plan(recipe, only)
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
    from buildmatrix.execute.experiments.request import Request

    return _complete(Request(recipe, only, backend, out), executor, style, strict=False)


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
    from buildmatrix.execute.experiments.request import Request

    return _complete(Request(recipe, only, backend, out, base, accept, head_suite), executor, style, strict)


def _complete(request: "Request", executor: str, style: str, strict: bool) -> Exit:
    from buildmatrix.execute.distributed.executors import completed
    from buildmatrix.judge.comparison import compare

    with completed(request, executor) as (records, folder):
        comparison = compare(records)
        options.emit_comparison(style, comparison, folder)
    return comparison.exit_code(strict)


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
    from buildmatrix.execute.bisect.search import bisect_commits, bisect_settings
    from buildmatrix.execute.experiments.request import Request
    from buildmatrix.report.views.bisection import bisection_blocks, bisection_json, write_bisection

    request = Request(recipe, only, backend, out)
    if good and bad and not variant:
        search = bisect_commits(request, metric, good, bad)
    elif variant and not (good or bad or only):
        search = bisect_settings(request, metric, variant)
    else:
        raise InputError("Give either --good REF --bad REF, or --variant ID without --only.")
    with search as (result, folder):
        write_bisection(result, folder)
    options.emit(style, lambda: bisection_blocks(result), lambda: bisection_json(result))
    click.echo(f"\nThe text for an issue is {folder / 'report.md'}", err=True)
    return Exit.VARIANT_FAILED if result.failure else Exit.OK
