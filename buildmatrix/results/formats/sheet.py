"""What every reader gives, and the reading of numbers that they share."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from buildmatrix import metrics
from buildmatrix.results.records import Cell, Gpu, Machine

MAX_REASON_CHARACTERS = 300
_TOO_LARGE = 1e100  # sums and ratios of smaller numbers stay finite


class FormatError(Exception):
    """A result file cannot be read. The message says what is wrong with it, and what to do."""


@dataclass
class Sheet:
    """The results in one file, by name, and the machine that they were measured on."""

    format: str
    cells: dict[str, Cell]
    machine: Machine
    metrics: dict[str, str] = field(default_factory=dict)  # for the names that are not times
    notes: list[str] = field(default_factory=list)


def number(value: Any) -> float | None:
    """Return a value as a float, or None for what no measurement can be: text, NaN, infinity or less than zero."""
    try:
        found = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return found if 0 <= found < _TOO_LARGE and not isinstance(value, bool) else None


def cell_of(value: Any, scale: float = 1.0, metric: str = "runtime") -> Cell:
    """Return a cell whose `metric` is the value times `scale`, or a failed cell if the value is no number."""
    found = number(value)
    if found is None:
        return failed("no value" if value is None else value)
    cell = Cell("ok")
    setattr(cell, metric, found * scale)
    return cell


def failed(reason: Any) -> Cell:
    """Return the cell of a result that failed, with the other tool's reason on one short line."""
    text = " ".join(str(reason or "").split())[:MAX_REASON_CHARACTERS]
    return Cell("oom" if "OOM" in text or "out of memory" in text.lower() else "error", text or None)


def folded(rows: Iterable[tuple[Any, Cell]]) -> dict[str, Cell]:
    """Return one cell for each name. A name that repeats gets the median of its rows, or their first error."""
    repeats: dict[str, list[Cell]] = {}
    for name, cell in rows:
        if not isinstance(name, str) or not name:
            raise FormatError("a result has no name. Write the file again with the tool that made it.")
        repeats.setdefault(name, []).append(cell)
    return {name: cells[0] if len(cells) == 1 else _median_cell(cells) for name, cells in repeats.items()}


def _median_cell(cells: list[Cell]) -> Cell:
    # A failure comes before a success, and a success before a skip.
    cell = replace(min(cells, key=lambda c: (c.status == "skipped", c.status == "ok")))
    cell.duration = sum(c.duration for c in cells)
    if cell.status != "ok":
        return cell
    for metric in metrics.in_result_files():
        values = [value for c in cells if (value := getattr(c, metric)) is not None]
        setattr(cell, metric, median(values) if values else None)
    return cell


def machine_named(host: Any = None, cpu: Any = None, cores: Any = None, gpu: Any = None) -> Machine:
    """Return the machine that a file describes. What it leaves out is empty, and never counts as a difference."""
    host, cpu, gpu = (" ".join(str(text or "").split()) for text in (host, cpu, gpu))
    device = Gpu(uuid="", name=gpu, capability="", driver="") if gpu else None
    count = int(number(cores) or 0)
    return Machine(cpu=cpu, cores=count, memory=0, kernel="", identity=host, gpu=device)
