"""The JSON of --benchmark_out. Only real_time counts: with manual timing, cpu_time is not the work's."""

from collections import Counter
from typing import Any

from buildmatrix.results.formats.sheet import FormatError, Sheet, cell_of, failed, folded, machine_named, number
from buildmatrix.results.records import Cell

_UNITS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0}
# Aggregates that are no time of the benchmark: its spread, and the fit of its complexity.
_SPREADS = ("stddev", "cv")
_FITS = ("BigO", "RMS")
_AGGREGATES = ("mean", "median", *_SPREADS, *_FITS)
_USUAL_PREFIX = "BM"


def read(data: dict[str, Any]) -> Sheet:
    """Return each benchmark's time: the median of its repetitions, or an aggregate where it has no others."""
    names = Counter(row["name"] for row in data["benchmarks"])
    rows = [(*_name_and_aggregate(row, names), row) for row in data["benchmarks"]]
    cells = folded((name, _cell(row)) for name, aggregate, row in rows if not aggregate)
    # --benchmark_report_aggregates_only leaves nothing else. Statistics of the user's own, such as max, come last.
    own = {kind for _, kind, row in rows if kind and kind not in _AGGREGATES and _is_in_time_units(row)}
    for wanted in ("median", "mean", *sorted(own)):
        cells |= folded((name, _cell(row)) for name, kind, row in rows if kind == wanted and name not in cells)
    only_spread = [name for name, kind, _ in rows if kind in _SPREADS and name not in cells]
    cells |= folded((name, failed("only its spread was recorded")) for name in only_spread)
    context = data.get("context") or {}
    return Sheet("Google Benchmark", cells, machine_named(context.get("host_name"), cores=context.get("num_cpus")))


def _is_in_time_units(row: dict[str, Any]) -> bool:
    return "real_time" in row and row.get("aggregate_unit", "time") == "time"


def _name_and_aggregate(row: dict[str, Any], names: Counter[str]) -> tuple[str, str | None]:
    """Return the benchmark that a row belongs to, and which aggregate it is, or None for a repetition."""
    name = row["name"]
    stem, _, suffix = name.rpartition("_")
    if row.get("run_type") == "aggregate":
        # A row that does not say which aggregate it is can only be taken for a typical time.
        kind = row.get("aggregate_name") or (suffix if suffix in _AGGREGATES else "mean")
        return row.get("run_name") or name.removesuffix(f"_{kind}"), kind
    if "run_type" in row or suffix not in _AGGREGATES or stem in ("", _USUAL_PREFIX):
        return name, None
    # Old files mark an aggregate by its suffix alone. A benchmark such as BM_rolling_mean may end in one too.
    has_spread = any(f"{stem}_{spread}" in names for spread in _SPREADS)
    sums_up_repetitions = names[stem] > 1 or (stem in names and row.get("iterations") in (0, 1, None))
    if suffix in _FITS or has_spread or sums_up_repetitions:
        return stem, suffix
    return name, None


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
