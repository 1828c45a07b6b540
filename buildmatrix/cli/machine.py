"""Commands that set up a project or look after this machine."""

import sys
from pathlib import Path

import click

from buildmatrix.cli import options
from buildmatrix.command_line import command_line
from buildmatrix.errors import Exit, InputError


@click.command()
@click.argument("folder", metavar="[DIR]", default=".", type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.output_format
def init(folder: Path, style: str) -> None:
    """Write a recipe for an existing project."""
    from buildmatrix.atomic import write_atomically
    from buildmatrix.matrix.scaffold.recipe_text import recipe_text
    from buildmatrix.report.render.document import Block, Paragraph, Verbatim, code

    path = folder / "buildmatrix.toml"
    if path.exists():
        raise InputError(f"{path}: exists already. Edit it, or move it away to start again.")
    text = recipe_text(folder)
    write_atomically(path, text)
    blocks: list[Block] = [
        Verbatim(text),
        Paragraph(f"Wrote {code(path)}. Next: {code(command_line('probe', str(path)))}"),
    ]
    options.emit(style, lambda: blocks, lambda: {"schema": 1, "path": str(path), "recipe": text})


@click.command()
@options.output_format
def doctor(style: str) -> None:
    """Say what this machine can do, and how to get the rest."""
    from buildmatrix.execute.maintenance.doctor import abilities
    from buildmatrix.report.render.document import Table

    found = [ability._replace(fix="") if ability.available else ability for ability in abilities()]
    rows = [[ability.name, "yes" if ability.available else "no", ability.found, ability.fix] for ability in found]
    options.emit(
        style,
        lambda: [Table(["What", "Ready", "Found", "To get it"], rows)],
        lambda: {"schema": 1, "checks": [ability._asdict() for ability in found]},
    )


@click.command()
@click.option("--yes", "-y", is_flag=True, help="Remove it. Without this, and with nobody to ask, it is only shown.")
@options.output_format
def clean(yes: bool, style: str) -> None:
    """Show or free what the cache and its images take."""
    from buildmatrix.execute.maintenance import cleaning
    from buildmatrix.report.render.document import Block, Paragraph, Table, code
    from buildmatrix.units import format_bytes

    holdings = cleaning.clean(remove=yes)
    total = sum(holding.bytes for holding in holdings)
    asks = bool(holdings) and not yes and style == "terminal" and sys.stdin.isatty()
    outcome = f"Freed {format_bytes(total)}." if yes else f"This would free {format_bytes(total)}."
    if not yes and not asks:
        outcome += " Add --yes to do it."
    table = Table(["What", "Where", "Size"], [[h.what, code(h.where), format_bytes(h.bytes)] for h in holdings])
    blocks: list[Block] = [table, Paragraph(outcome)] if holdings else [Paragraph("There is nothing to free.")]
    data = {"schema": 1, "removed": yes, "bytes": total, "items": [holding._asdict() for holding in holdings]}
    options.emit(style, lambda: blocks, lambda: data)
    if asks and click.confirm("Remove it?", err=True):
        cleaning.clean(remove=True)


@click.command("check-gpu")
@options.out
@options.output_format
def check_gpu(out: Path | None, style: str) -> Exit:
    """Check the GPU path on this machine, offline. All that was found is written to one file, check-gpu.json."""
    from buildmatrix.execute.experiments.gpu_check import gpu_check_run
    from buildmatrix.judge.comparison import compare
    from buildmatrix.report.views.gpu_check import GpuCheckView
    from buildmatrix.report.views.publish import Report

    with gpu_check_run(out) as (run, folder):
        comparison = compare(run)
        Report(comparison).write(folder)
        view = GpuCheckView(comparison, folder)
        view.write()
    options.emit(style, view.document, view.json)
    return comparison.exit_code() or (Exit.OK if view.has_passed else Exit.OVER_BUDGET)
