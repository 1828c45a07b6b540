"""Commands that read what is already there. None needs a compiler, an engine or a GPU."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from buildmatrix.cli import options
from buildmatrix.command_line import command_line
from buildmatrix.errors import Exit

if TYPE_CHECKING:
    from buildmatrix.binary.facts import Binary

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
@options.torch
@options.output_format
def inspect(
    file: Path, gpus: tuple[str, ...], kernels: bool, keep: str | None, torch: tuple[str, ...], style: str
) -> None:
    """Show a binary's size, kernels, GPU cover and hazards. FILE is a library, program, object, archive or wheel."""
    from buildmatrix.binary.inspection import inspect_file
    from buildmatrix.report.views.inspection import inspection_blocks, inspection_json

    versions, try_on_torch = _torch_trial(torch)
    inspection = replace(inspect_file(file, options.gpu_names(gpus), kernels, keep), torch_versions=versions)
    try_on_torch([inspection.binary])
    options.emit(style, lambda: inspection_blocks(inspection), lambda: inspection_json(inspection))


@click.command()
@click.argument("file", type=_PATH)
@options.gpus
@click.option("--max-size", metavar="100MB", help="The limit to fit. Default: a run's max_size, or none.")
@options.output_format
def advise(file: Path, gpus: tuple[str, ...], max_size: str | None, style: str) -> Exit:
    """Say what to ship, without building anything. FILE is a library, a wheel or a run folder."""
    from buildmatrix.judge.advice.question import answer_for
    from buildmatrix.report.findings.advice import advice_blocks, advice_json
    from buildmatrix.units import parse_bytes

    with options.parsing("--max-size"):
        limit = None if max_size is None else parse_bytes(max_size)
    answer = answer_for(file, options.gpu_names(gpus), limit)
    options.emit(style, lambda: advice_blocks(answer), lambda: advice_json(answer))
    return Exit.OK if answer.advice.fits else Exit.OVER_BUDGET


@click.command()
@click.argument("folder", metavar="DIR", type=_PATH)
@click.option("--memory", metavar="SIZE", required=True, help="The machine's memory, such as 16GB.")
@click.option("--cores", metavar="N", type=click.IntRange(1, 4096), required=True, help="The machine's cores.")
@options.output_format
def jobs(folder: Path, memory: str, cores: int, style: str) -> Exit:
    """Say how many compiles fit on a machine, from a run folder. Exit with 1 if the largest cannot."""
    from buildmatrix.judge.costs.jobs import job_plans
    from buildmatrix.report.views.jobs import jobs_blocks, jobs_json
    from buildmatrix.units import parse_bytes

    with options.parsing("--memory"):
        if memory.strip().isdigit() and int(memory) < 10**6:
            raise ValueError(f"give a unit, as in {memory}GB.")
        size = parse_bytes(memory)
    plans, unbuilt = job_plans(folder, size, cores)
    options.emit(style, lambda: jobs_blocks(plans, unbuilt, size, cores), lambda: jobs_json(plans, unbuilt))
    return Exit.OK if all(plan.fits for plan in plans) else Exit.OVER_BUDGET


@click.command()
@click.argument("old")
@click.argument("new")
@click.option("--threshold", metavar="5%", help="The budget. Default: 2% for size, 5% for the rest.")
@options.gpus
@options.torch
@options.accept
@options.strict
@options.output_format
def compare(
    old: str,
    new: str,
    threshold: str | None,
    gpus: tuple[str, ...],
    torch: tuple[str, ...],
    accept: tuple[str, ...],
    strict: bool,
    style: str,
) -> Exit:
    """Compare two binaries, wheels, run folders or result files.

    A result file is JUnit XML, or the JSON of pytest-benchmark, Google Benchmark, NVBench or TorchBench.
    For several files a side, one for each process, give a folder, a quoted pattern or a list with commas.
    """
    from buildmatrix.judge.sides import compare_sides
    from buildmatrix.units import parse_percent

    with options.parsing("--threshold"):
        limit = None if threshold is None else parse_percent(threshold)
    command = command_line("compare", old, new, threshold=threshold or (), gpus=gpus, torch=torch, accept=accept)
    comparison = compare_sides(old, new, limit, options.gpu_names(gpus), list(accept), command, _torch_trial(torch)[1])
    options.emit_comparison(style, comparison, None)
    return comparison.exit_code(strict)


def _torch_trial(given: tuple[str, ...]) -> tuple[list[str], Callable[[list["Binary"]], None]]:
    """Return the versions that --torch names, and what holds some artifacts against them."""
    if not given:
        return [], lambda _artifacts: None
    from buildmatrix.execute.cache import Cache
    from buildmatrix.execute.toolchains.torch_releases import TorchReleases, torch_versions

    versions = torch_versions(list(given))
    return versions, partial(TorchReleases(Cache()).try_on, versions=versions)
