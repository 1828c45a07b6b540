"""Reads one side of `compare`: a run folder, a binary, or result files."""

import glob
from pathlib import Path

from buildmatrix import __version__, metrics
from buildmatrix.binary.files import is_binary, read_binary
from buildmatrix.errors import InputError
from buildmatrix.results.folder import Origin, Run, RunFolder
from buildmatrix.results.formats import junit
from buildmatrix.results.formats.files import read_sheet
from buildmatrix.results.records import Budget, Build, Entry, Manifest, Process

# Test runners round to milliseconds, and time a test's fixtures with it.
_JUNIT_RESOLUTION = 0.01
_RESULT_FILE_BUDGET = 0.05


def read_side(argument: str) -> tuple[str, Run]:
    """Return what kind of thing the argument names, in words, and its content as a run."""
    path = Path(argument)
    if RunFolder(path).exists:
        return "a run folder", RunFolder(path).read()
    if path.is_file() and is_binary(path):
        binary = read_binary(path)
        builds = {binary.name: Build(variant=binary.name, status="ok", artifacts=[binary])}
        return "a binary", Run(_manifest(binary.name), builds)
    run = _run_of_results(path.name or path.resolve().name, _files_named(argument))
    return f"{run.origin.format} output", run


def _files_named(argument: str) -> list[Path]:
    path = Path(argument)
    if path.is_dir():
        found = [file for file in path.rglob("[!.]*") if file.suffix.lower() in (".json", ".xml") and file.is_file()]
        if not found:
            raise InputError(f"{path}: is not a run folder, and holds no .json or .xml file. Check the path.")
        return sorted(found)
    if path.exists():
        return [path]
    if "," in argument:
        return list(dict.fromkeys(file for part in argument.split(",") if part for file in _files_named(part)))
    if found := [Path(name) for name in sorted(glob.glob(argument, recursive=True)) if Path(name).is_file()]:
        return found
    raise InputError(f"{path}: no such file or folder. Check the path.")


def _run_of_results(name: str, files: list[Path]) -> Run:
    sheets = [read_sheet(file) for file in files]
    if not sheets:
        raise InputError(f"{name}: names no file. Check the path.")
    first = sheets[0].format
    origin = Origin(
        format=first,
        metrics=metrics.in_result_files(),
        floors={"runtime": _JUNIT_RESOLUTION} if first == junit.NAME else {},
        metric_by_name={name: metric for sheet in sheets for name, metric in sheet.metrics.items()},
        threshold_metrics=tuple(metrics.in_result_files()),
        notes=list(dict.fromkeys(note for sheet in sheets for note in sheet.notes)),
        has_builds=False,
        identifies_hosts=False,
        single_values_decide=True,
        holds_only_results=True,
        has_test_ids=False,
    )
    run = Run(_manifest(name), origin=origin)
    # Such a file holds only what its maker chose to watch, so all of it has a budget.
    run.manifest.budgets = [Budget(metric=metric, limit=_RESULT_FILE_BUDGET) for metric in origin.metrics]
    for block, (file, sheet) in enumerate(zip(files, sheets, strict=True)):
        if sheet.format != first:
            raise InputError(f"{file}: is {sheet.format} output, and {files[0]} is {first}'s. Name files of one kind.")
        process = Process(variant=name, block=block, block_seconds=0, cells={}, machine=sheet.machine)
        process.cells = sheet.cells
        run.processes.append(process)
    return run


def _manifest(name: str) -> Manifest:
    return Manifest(
        kind="run", project=name, tool_version=__version__, started="", command="", backend="", fingerprint="",
        entries=[Entry(key=name, id=name, label=name)], pairs=[], baseline=name,
    )  # fmt: skip
