"""The numbers that the page's script draws."""

import base64
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from buildmatrix.binary.coverage import RANK
from buildmatrix.judge.tracking.standing import gravity
from buildmatrix.judge.tracking.trends import TrendPoint, Trends, VariantTrend
from buildmatrix.report.findings.evidence import DAY
from buildmatrix.report.history.events import searchable
from buildmatrix.report.history.wording import what_changed, where_from
from buildmatrix.report.render.document import plain
from buildmatrix.results.history import report_page


def page_data(trends: Trends) -> dict[str, Any]:
    """Return the nights, each variant's lines, and the signals to mark on them."""
    return {
        "nights": [
            {
                "id": night.id,
                "commit": night.commit.hash[:7],
                "day": night.commit.date[:DAY],
                "subject": night.commit.subject,
                "machine": night.machine,
            }
            for night in trends.nights
        ],
        "coverLevels": sorted(RANK, key=lambda level: RANK[level]),
        "variants": [_variant(trends, variant) for variant in trends.variants],
        "signals": list(_signals(trends)),
    }


def _variant(trends: Trends, variant: VariantTrend) -> dict[str, Any]:
    nights = len(trends.nights)
    records = [variant.records.get(index) for index in range(nights)]
    built = [record if record and record.size is not None else None for record in records]
    parts = dict.fromkeys(part for record in filter(None, built) for part in record.size_parts)
    gpus = dict.fromkeys(gpu for record in filter(None, built) for gpu in record.cover)
    return {
        "name": variant.name,
        "ids": sorted({record.id for record in variant.records.values()}),
        "broken": [index for index, record in variant.records.items() if record.has_failed],
        "size": [record and record.size for record in built],
        "parts": [[part, [record and record.size_parts.get(part, 0) for record in built]] for part in parts],
        "cover": [[gpu, [record and RANK.get(record.cover.get(gpu, "")) for record in built]] for gpu in gpus],
        "times": [
            {
                "metric": metric,
                "name": name,
                "names": searchable(trends, name),
                "packed": _packed(points, nights),
                "breaks": _breaks(points),
            }
            for (metric, name), points in variant.times.items()
        ],
    }


def _packed(points: list[TrendPoint], nights: int) -> str:
    """Return a value, a low, a high and a measured time for each night, as 32-bit floats. NaN stands for none.

    As JSON a long history would be twice the size, and the browser would parse all of it before it showed anything.
    """
    table = np.full((nights, 4), np.nan, dtype="<f4")
    table[[point.night for point in points]] = [(p.value, p.low, p.high, p.measured) for p in points]
    return base64.b64encode(table.tobytes()).decode()


def _breaks(points: list[TrendPoint]) -> list[int]:
    return [after.night for before, after in itertools.pairwise(points) if before.chain != after.chain]


def _signals(trends: Trends) -> Iterator[dict[str, Any]]:
    """Yield the signals night by night, the worst of each night first."""
    for index, night in enumerate(trends.nights):
        for signal in sorted(night.signals, key=gravity, reverse=True):
            yield {
                "night": index,
                "variant": trends.variant_of(index, signal.variant),
                "metric": signal.metric,
                "name": trends.newest_name(index, signal.name),
                "text": plain(what_changed(signal)),
                "cause": plain(where_from(signal)),
                "culprit": signal.commit.hash[:7] if signal.commit else signal.cause,
                "report": report_page(night),
            }
