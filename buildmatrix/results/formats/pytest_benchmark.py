"""The JSON of pytest --benchmark-json and --benchmark-save."""

from typing import Any

from buildmatrix.results.formats.sheet import Sheet, cell_of, folded, machine_named


def read(data: dict[str, Any]) -> Sheet:
    """Return the median time of each benchmark, by its full name."""
    rows = ((row.get("fullname") or row["name"], cell_of(row["stats"]["median"])) for row in data["benchmarks"])
    info = data.get("machine_info") or {}
    cpu = info.get("cpu") or {}
    machine = machine_named(info.get("node"), cpu.get("brand_raw") or cpu.get("brand"), cpu.get("count"))
    return Sheet("pytest-benchmark", folded(rows), machine)
