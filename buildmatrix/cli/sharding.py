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
    from buildmatrix.cli.experiments import Request
    from buildmatrix.execute.distributed.sharding import build_shard, in_shards
    from buildmatrix.judge.comparison import compare

    number, count = _read_shard(shard)
    if not base and (accept or head_suite):
        raise InputError("--accept and --head-suite are for a gate. Add --base REF, or leave them out.")
    with Request(recipe, only, base, accept, head_suite).opened(backend, out) as (workspace, experiment):
        comparison = compare(build_shard(workspace, in_shards(experiment, count), number))
        options.emit_comparison(style, comparison, workspace.out)
    # Budgets are judged once, on the merged folder.
    return comparison.exit_code() if comparison.failures else Exit.OK


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
@options.out
@options.output_format
def merge(folders: tuple[Path, ...], out: Path | None, style: str) -> Exit:
    """Join the run folders of a matrix's shards into one."""
    from buildmatrix.execute.experiments.out_folder import claim
    from buildmatrix.judge.comparison import compare
    from buildmatrix.results import merging

    merging.check_agreement(folders)
    with claim(out) as path:
        comparison = compare(merging.merge(folders, path))
        options.emit_comparison(style, comparison, path)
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
