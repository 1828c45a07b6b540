"""The command that watches a branch over time."""

import sys
from pathlib import Path

import click

from buildmatrix.cli import options
from buildmatrix.errors import Exit


@click.command()
@options.recipe
@click.option(
    "--history", "folder", required=True, type=click.Path(path_type=Path), help="The history's folder; made if need be."
)
@click.option(
    "--commit",
    "refs",
    multiple=True,
    metavar="REF",
    help="Track this in place of HEAD. Repeatable, in any order.",
)
@click.option("--bisect-time", default="1 h", metavar="TIME", help="Begin no bisection step after this. Default: 1 h.")
@click.option("--out", type=click.Path(path_type=Path), help="The folder for logs and run folders. Default: a new one.")
@options.backend
@options.output_format
def track(
    recipe: str, folder: Path, refs: tuple[str, ...], bisect_time: str, out: Path | None, backend: str, style: str
) -> Exit:
    """Add the checked-out commit to a history; exit 1 on a signal."""
    from buildmatrix.execute.experiments.request import Request
    from buildmatrix.execute.tracking.nights import track_commits
    from buildmatrix.report.history.night_view import night_blocks, nights_json
    from buildmatrix.report.history.page import write_page
    from buildmatrix.report.render.markdown import to_comment
    from buildmatrix.results.history import History
    from buildmatrix.units import parse_seconds

    with options.parsing("--bisect-time"):
        seconds = parse_seconds(bisect_time)
    history, results = History(folder), []
    for result in track_commits(Request(recipe, (), backend, out), history, refs, seconds):
        if result.comparison:
            history.add(result.night, to_comment(night_blocks(result)))
        results.append(result)
    write_page(history)
    blocks = [block for result in results for block in night_blocks(result)]
    if style == "markdown":
        click.echo(to_comment(blocks), nl=False)  # it is filed as an issue, which has a comment's limit
    else:
        options.emit(style, lambda: blocks, lambda: nights_json(results))
    click.echo(f"\nThe page is {history.page}", err=True)
    sys.stdout.flush()
    history.note_delivery(result.night for result in results if result.comparison or result.is_owed)
    codes = [result.exit_code for result in results]
    return Exit.OVER_BUDGET if Exit.OVER_BUDGET in codes else max(codes)
