"""Commands that read what is already there. None needs a compiler, an engine or a GPU."""

import os
from dataclasses import replace
from pathlib import Path

import click

from buildmatrix.cli import options
from buildmatrix.errors import Exit, InputError

_PATH = click.Path(path_type=Path)


@click.command()
@click.argument("folder", metavar="DIR", type=_PATH)
@options.strict
@options.output_format
def report(folder: Path, strict: bool, style: str) -> Exit:
    """Write a run folder's report again, from its records."""
    from buildmatrix.judge.comparison import compare as compare_run
    from buildmatrix.results.folder import RunFolder

    comparison = compare_run(RunFolder(folder).read())
    options.emit_comparison(style, comparison, folder if os.access(folder, os.W_OK) else None)
    return comparison.exit_code(strict)


@click.command()
@click.argument("file", type=_PATH)
@options.gpus
@click.option("--kernels", is_flag=True, help="Read each kernel: counts, registers, stack and shared memory.")
@click.option("--keep", metavar="ARCHS", help="Predict the size with only these targets.")
@options.output_format
def inspect(file: Path, gpus: tuple[str, ...], kernels: bool, keep: str | None, style: str) -> None:
    """Size by part and target, kernels and GPU cover of a library, object, archive or wheel."""
    from buildmatrix.binary.files import read_binary
    from buildmatrix.binary.prediction import predicted_size
    from buildmatrix.report.inspection import Inspection, inspection_blocks, inspection_json

    names = options.gpu_names(gpus)
    inspection = Inspection(read_binary(file, kernels=kernels or bool(names)), names, kernels)
    if keep is not None:
        size, notes = predicted_size(file, inspection.binary, keep)
        inspection.binary.notes += notes
        inspection = replace(inspection, keep=keep, predicted_size=size)
    options.emit(style, lambda: inspection_blocks(inspection), lambda: inspection_json(inspection))


@click.command()
@click.argument("old", type=_PATH)
@click.argument("new", type=_PATH)
@click.option("--threshold", metavar="5%", help="The budget for size and runtime. Default: 2% and 5%.")
@options.gpus
@options.strict
@options.output_format
def compare(old: Path, new: Path, threshold: str | None, gpus: tuple[str, ...], strict: bool, style: str) -> Exit:
    """Compare two libraries, objects, archives, wheels or run folders."""
    from buildmatrix.binary.files import read_binary
    from buildmatrix.judge.budgets import budgets_of
    from buildmatrix.judge.comparison import compare as compare_run
    from buildmatrix.judge.pairing import joined, run_of_file
    from buildmatrix.matrix.recipe import Gate
    from buildmatrix.results.folder import RunFolder
    from buildmatrix.results.records import Budget
    from buildmatrix.units import parse_percent

    try:
        limit = None if threshold is None else parse_percent(threshold)
    except ValueError as error:
        raise InputError(f"--threshold: {error}") from None
    names = options.gpu_names(gpus)
    if old.is_dir() != new.is_dir() and old.exists() and new.exists():
        raise InputError(f"{old} and {new} are not of one kind. Compare two run folders, or two files.")
    before, after = (RunFolder(path).read() if path.is_dir() else run_of_file(read_binary(path)) for path in (old, new))
    budgets = before.manifest.budgets or budgets_of(Gate())
    if limit is not None:
        budgets = [*budgets, *(Budget(metric=metric, limit=limit) for metric in ("size", "runtime"))]
    command = options.command_line("compare", str(old), str(new), threshold=threshold or (), gpus=gpus)
    comparison = compare_run(joined(before, after, budgets, names or before.manifest.gpus, command))
    options.emit_comparison(style, comparison, None)
    return comparison.exit_code(strict)
