"""The metrics JSON of a TorchBench userbenchmark: one value a key, with the unit implied by the key."""

import re
from statistics import median
from typing import Any

from buildmatrix.results.formats.sheet import Sheet, cell_of, machine_named, number
from buildmatrix.results.records import Cell

_GIB = 2**30
_MILLISECOND = 1e-3
_TAIL_CHARACTERS = 24  # enough for the longest unit
# How a key ends, the metric that it then is, and the size of its unit.
_KINDS = [
    (re.compile(rf"(?:^|[\W_])(?:{words})$"), metric, scale)
    for words, metric, scale in (
        (r"latency|latencies|ms", "runtime", _MILLISECOND),
        (r"cmem|cpu_peak_mem", "cpu_memory", _GIB),
        (r"gmem|gpu_peak_mem", "gpu_memory", _GIB),
        (r"throughputs?|[tg]?flops|speedup|qps|gbps|bandwidth|per_s(?:ec(?:ond)?)?", "throughput", 1.0),
    )
]


def read(data: dict[str, Any]) -> Sheet:
    """Return a cell for each key, as the time, memory or rate that the key's ending names."""
    sheet = Sheet("TorchBench", {}, machine_named(gpu=(data.get("environ") or {}).get("device")))
    for key, value in data["metrics"].items():
        word = key.rpartition("metric=")[2].partition(",")[0] if "metric=" in key else key
        tail = word.strip().lower()[-_TAIL_CHARACTERS:]
        kind = next(((metric, scale) for ending, metric, scale in _KINDS if ending.search(tail)), None)
        metric, scale = kind or ("runtime", _MILLISECOND)
        sheet.cells[key] = _cell(value, scale, metric)
        if metric != "runtime":
            sheet.metrics[key] = metric
        if not kind and not sheet.notes and sheet.cells[key].runtime is not None:
            sheet.notes.append(f"Keys such as {key} name no known unit, and are read as milliseconds.")
    return sheet


def _cell(value: Any, scale: float, metric: str) -> Cell:
    if isinstance(value, list) and value and all(number(item) is not None for item in value):
        value = median(map(float, value))
    if value in ("pass", "PASS"):
        return Cell("ok")
    return Cell("skipped", value) if value == "not_implemented" else cell_of(value, scale, metric)
