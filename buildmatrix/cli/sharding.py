"""Commands that split a run among machines. They exchange nothing but run folders."""

import re
from pathlib import Path

import click

from buildmatrix.cli import options
from buildmatrix.errors import Exit, InputError

_MOST_SHARDS = 20_000


def _read_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= _MOST_SHARDS:
        raise InputError(f'--shard: cannot use "{text}". Write it like 1/4: I counts from 1 to N, at most 20,000.')
    return int(match[1]), int(match[2])


@click.command()
@options.recipe
@click.option("--shard", default="1/1", metavar="I/N", help="Build the Ith of N shares. I counts from 1.")
@click.option("--base", metavar="REF", help="Build a gate's shard: this commit beside the working tree.")
@options.accept
@options.head_suite
@options.only
@options.out
@options.backend
@options.output_format
def build(
    recipe: str,
    shard: str,
    base: str | None,
    accept: tuple[str, ...],
    head_suite: bool,
    only: tuple[str, ...],
    out: Path | None,
    backend: str,
    style: str,
) -> Exit:
    """Build a shard without timing it. `merge` and `bench` take its folder."""
    from buildmatrix.execute.distributed.executors import built_shard
    from buildmatrix.execute.experiments.request import Request
    from buildmatrix.judge.comparison import compare

    number, count = _read_shard(shard)
    if not base and (accept or head_suite):
        raise InputError("--accept and --head-suite are for a gate. Add --base REF, or leave them out.")
    request = Request(recipe, only, backend, out, base, accept, head_suite)
    with built_shard(request, number, count) as (run, folder):
        comparison = compare(run)
        options.emit_comparison(style, comparison, folder)
    # Budgets are judged once, on the merged folder.
    return comparison.exit_code() if comparison.failures else Exit.OK


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
@options.out
@options.output_format
def merge(folders: tuple[Path, ...], out: Path | None, style: str) -> Exit:
    """Join the run folders of a matrix's shards into one."""
    from buildmatrix.execute.distributed.executors import merged
    from buildmatrix.judge.comparison import compare

    with merged(folders, out) as (run, folder):
        comparison = compare(run)
        options.emit_comparison(style, comparison, folder)
    return comparison.exit_code()


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@options.strict
@options.backend
@options.output_format
def bench(folder: Path, strict: bool, backend: str, style: str) -> Exit:
    """Time the builds in a folder from `build` or `merge`. Needs no checkout, and compiles nothing."""
    from buildmatrix.execute.distributed.sharding import bench_folder
    from buildmatrix.judge.comparison import compare

    comparison = compare(bench_folder(folder, backend))
    options.emit_comparison(style, comparison, folder)
    return comparison.exit_code(strict)
