"""Options that several commands share, and how results are printed."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from buildmatrix.errors import InputError

if TYPE_CHECKING:
    from buildmatrix.judge.comparison import Comparison
    from buildmatrix.report.render.document import Block

FORMATS = ("terminal", "markdown", "json")

recipe = click.argument("recipe", default="buildmatrix.toml", envvar="BUILDMATRIX_RECIPE")
only = click.option(
    "--only", multiple=True, metavar="GLOB", help="Take the variants with this id or label. Repeatable."
)
out = click.option(
    "--out", type=click.Path(path_type=Path), help="The run folder; naming it again resumes. Default: a new one."
)
backend = click.option(
    "--backend",
    type=click.Choice(["auto", "docker", "local"]),
    default="auto",
    help="auto: Docker if an engine answers, else local.",
)
output_format = click.option(
    "--format", "style", type=click.Choice(FORMATS), default="terminal", help="Of the result, on standard output."
)
strict = click.option("--strict", is_flag=True, help="Exit with 5 when the result is inconclusive.")
accept = click.option(
    "--accept",
    multiple=True,
    metavar="NAME",
    help="Let this metric, hazard, benchmark, GPU or variant regress. Repeatable.",
)
head_suite = click.option("--head-suite", is_flag=True, help="Run the working tree's suite in place of the base's.")
executor = click.option(
    "--executor",
    type=click.Choice(["local", "slurm"]),
    default="local",
    help="slurm: a job array builds, then one GPU job times. The recipe's [slurm] has the settings.",
)
gpus = click.option("--gpus", multiple=True, metavar="A,B", help="GPUs by name or capability, such as T4,A100,9.0.")
torch = click.option("--torch", multiple=True, metavar="A,B", help="Say whether it loads on these versions of torch.")


@contextmanager
def parsing(option: str) -> Iterator[None]:
    """Turn a ValueError from reading an option's value into an error that names the option."""
    try:
        yield
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None


def gpu_names(given: Sequence[str]) -> list[str]:
    """Return the GPUs that --gpus names, each checked against those that are known."""
    from buildmatrix.matrix.archs import half_width
    from buildmatrix.matrix.spellings import gpu

    with parsing("--gpus"):
        return [gpu(name) for name in half_width(",".join(given)).replace(";", ",").split(",") if name.strip()]


def emit(style: str, blocks: Callable[[], Sequence["Block"]], data: Callable[[], Any]) -> None:
    """Print a result in the asked format. Only the form that is printed is made, since either can take seconds."""
    if style == "json":
        from buildmatrix.report.render.json_text import json_lines

        sys.stdout.writelines(json_lines(data()))
    elif style == "markdown":
        from buildmatrix.report.render.markdown import to_markdown

        click.echo(to_markdown(blocks()), nl=False)
    else:
        from buildmatrix.report.render.terminal import to_terminal

        width = shutil.get_terminal_size((140, 24)).columns
        click.echo(to_terminal(blocks(), width, styled=sys.stdout.isatty()), nl=False)


def emit_comparison(style: str, comparison: "Comparison", folder: Path | None) -> None:
    """Print a comparison, and write its report into the run folder. With no folder, the terminal shows the detail."""
    from buildmatrix.report.render.terminal import unfolded
    from buildmatrix.report.views.publish import Report

    report = Report(comparison)
    if folder:
        report.write(folder)
    shows_detail = style == "terminal" and not folder
    emit(style, lambda: unfolded(report.blocks) if shows_detail else report.blocks, lambda: report.data)
    if folder:
        click.echo(f"\nThe full report is {folder / 'report.md'}", err=True)
