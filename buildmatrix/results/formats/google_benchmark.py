"""The JSON of --benchmark_out. Only real_time counts: with manual timing, cpu_time is not the work's."""

from typing import Any

from buildmatrix.results.formats.sheet import FormatError, Sheet, cell_of, failed, folded, machine_named, number
from buildmatrix.results.records import Cell

_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
_AGGREGATES = ("mean", "median", "stddev", "cv", "BigO", "RMS")


def read(data: dict[str, Any]) -> Sheet:
    """Return each benchmark's time: the median of its repetitions, or an aggregate where it has no others."""
    names = {row["name"] for row in data["benchmarks"]}
    rows = [(*_name_and_aggregate(row, names), row) for row in data["benchmarks"]]
    cells = folded((name, _cell(row)) for name, aggregate, row in rows if not aggregate)
    # --benchmark_report_aggregates_only leaves nothing else.
    for wanted in ("median", "mean"):
        cells |= folded((name, _cell(row)) for name, kind, row in rows if kind == wanted and name not in cells)
    context = data.get("context") or {}
    return Sheet("Google Benchmark", cells, machine_named(context.get("host_name"), cores=context.get("num_cpus")))


def _name_and_aggregate(row: dict[str, Any], names: set[str]) -> tuple[str, str | None]:
    """Return the benchmark that a row belongs to, and which aggregate it is, or None for a repetition."""
    stem, _, suffix = row["name"].rpartition("_")
    if row.get("run_type") == "aggregate":
        return row.get("run_name") or stem, row.get("aggregate_name") or suffix
    if "run_type" in row or suffix not in _AGGREGATES:
        return row["name"], None
    # Old files mark an aggregate by its suffix alone, which a benchmark such as BM_mean may have too.
    is_complexity = suffix in ("BigO", "RMS")
    has_siblings = {f"{stem}_mean", f"{stem}_stddev"} <= names
    sums_up_another = stem in names and row.get("iterations") in (0, 1, None)
    if is_complexity or has_siblings or sums_up_another:
        return stem, suffix
    return row["name"], None


def _cell(row: dict[str, Any]) -> Cell:
    if row.get("error_occurred"):
        return failed(row.get("error_message"))
    if row.get("skipped"):
        return Cell("skipped", str(row.get("skip_message") or "skipped"))
    unit = row.get("time_unit", "ns")
    if unit not in _UNITS:
        raise FormatError(f'{row["name"]} has the time unit "{unit}". Use one of {", ".join(_UNITS)}.')
    cell = cell_of(row["real_time"], _UNITS[unit])
    cell.throughput = number(row.get("items_per_second", row.get("bytes_per_second")))
    return cell
