"""The JSON of NVBench's --json, version 1."""

from typing import Any

from buildmatrix.results.formats.sheet import FormatError, Sheet, cell_of, failed, folded, machine_named, number
from buildmatrix.results.records import Cell

# The first that a state has. Benchmarks that run on the CPU alone have only the last ones.
_TIMES = ("nv/cold/time/gpu/mean", "nv/batch/time/gpu/mean", "nv/cold/time/cpu/mean", "nv/cpu_only/time/cpu/mean")


def read(data: dict[str, Any]) -> Sheet:
    """Return the mean time of each state of each benchmark."""
    if "meta" not in data:
        raise FormatError("it has NVBench's 2021 layout, which is not read. Run the benchmarks with a newer NVBench.")
    major = data["meta"].get("version", {}).get("json", {}).get("major", 1)
    if number(major) != 1:
        raise FormatError(f"it has version {major} of NVBench's layout, and only 1 is read. Upgrade buildmatrix.")
    rows = (
        (f"{benchmark['name']} {state['name']}".strip(), _cell(state))
        for benchmark in data["benchmarks"]
        for state in benchmark["states"] or []
    )
    devices = ", ".join(str(device.get("name") or "") for device in data.get("devices") or [])
    return Sheet("NVBench", folded(rows), machine_named(gpu=devices))


def _cell(state: dict[str, Any]) -> Cell:
    if state.get("is_skipped"):
        reason = str(state.get("skip_reason") or "skipped")
        # NVBench records an exception as a skip, and only its reason tells the two apart.
        return failed(reason) if reason.startswith("Unexpected error") else Cell("skipped", reason)
    summaries = {summary["tag"]: summary for summary in state["summaries"] or []}
    for tag in _TIMES:
        if tag in summaries:
            return cell_of({item["name"]: item["value"] for item in summaries[tag]["data"]}["value"])
    return failed("no time was recorded")
