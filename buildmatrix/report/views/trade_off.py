"""The chart that a matrix's report opens with: each variant's size against its runtime, or against its build time."""

import math
from statistics import geometric_mean
from typing import NamedTuple

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Verdict
from buildmatrix.report.render import svg
from buildmatrix.units import format_bytes, format_ratio, format_seconds

_MOST_POINTS = 16
# In pixels.
_LEFT, _TOP, _WIDTH, _HEIGHT, _LINE = 76, 64, 400, 220, 15
_LEAST_SPAN = 0.2  # of an axis, as a log-ratio, so that noise does not fill it


class _Point(NamedTuple):
    label: str
    size: int
    cost: float  # the runtime over the baseline's, or the seconds of the build


def trade_off(comparison: Comparison) -> list[svg.Chart]:
    """Return the chart, or nothing unless this is a matrix of which at least two variants were built."""
    runtimes = {} if comparison.judges else _mean_runtimes(comparison)
    unclear = {d.variant for d in comparison.deltas if d.metric == "runtime" and d.verdict is Verdict.INCONCLUSIVE}
    points = []
    for key, outcome in comparison.outcomes.items():
        if (build := outcome.good_build) and build.seconds and build.binary.size and (key in runtimes or not runtimes):
            built_in = f", built in {format_seconds(build.seconds)}" if runtimes else ""
            name = outcome.entry.label + " (baseline)" * (key == comparison.run.manifest.baseline)
            name += " (runtime unclear)" * (key in unclear)
            points.append(_Point(name + built_in, build.binary.size, runtimes.get(key, build.seconds)))
    if comparison.judges or len(points) < 2:
        return []
    # Of very many, those are kept that the fewest others beat on both counts.
    points.sort(key=lambda point: sum(other.size < point.size and other.cost < point.cost for other in points))
    return [_drawn(points[:_MOST_POINTS], is_runtime=bool(runtimes))]


def _mean_runtimes(comparison: Comparison) -> dict[str, float]:
    """Return each variant's geometric mean over the baseline's, of the benchmarks that all of them have."""
    ratios = {p.head.entry.key: {d.name: d.ratio for d in p.of("runtime") if d.ratio} for p in comparison.pairs}
    ratios = {key: own for key, own in ratios.items() if own}
    shared = set.intersection(*map(set, ratios.values())) if ratios else set()
    means = {key: geometric_mean(own[name] for name in sorted(shared)) for key, own in ratios.items() if shared}
    return means and {comparison.run.manifest.baseline or "": 1.0, **means}


def _places(values: list[float], length: int) -> list[float]:
    """Return where each value lies on a logarithmic axis of this length."""
    low, high = math.log(min(values)), math.log(max(values))
    span = max(high - low, _LEAST_SPAN) * 1.2
    return [length * (0.5 + (math.log(value) - (low + high) / 2) / span) for value in values]


def _drawn(points: list[_Point], is_runtime: bool) -> svg.Chart:
    xs = [_LEFT + place for place in _places([point.size for point in points], _WIDTH)]
    ys = [_TOP + _HEIGHT - place for place in _places([point.cost for point in points], _HEIGHT)]
    what = "runtime (geometric mean over the baseline's)" if is_runtime else "build time"
    shapes = [svg.text(12, 44, f"Size against {what}. Lower left is better.", 'fill="#555"')]
    shapes += [svg.box(_LEFT, _TOP, 1, _HEIGHT, "#888"), svg.box(_LEFT, _TOP + _HEIGHT, _WIDTH, 1, "#888")]
    ticks_x: list[float] = []
    ticks_y: list[float] = []
    line = _TOP - _LINE
    for y, x, point in sorted(zip(ys, xs, points, strict=True), key=lambda each: (round(each[0] / _LINE), -each[1])):
        if all(abs(x - other) > 9 * svg.CHARACTER for other in ticks_x):
            ticks_x.append(x)
            shapes.append(svg.text(x, _TOP + _HEIGHT + 18, format_bytes(point.size), 'text-anchor="middle"'))
        if all(abs(y - other) > _LINE for other in ticks_y):
            ticks_y.append(y)
            cost = format_ratio(point.cost) if is_runtime else format_seconds(point.cost)
            shapes.append(svg.text(_LEFT - 8, y + 4, cost, 'text-anchor="end"'))
        # The labels stand in one column, each at the end of a line from its point, so that none covers another.
        line = max(line + _LINE, round(y) - _LINE)
        leader = f"M{x:.0f} {y:.0f}L{_LEFT + _WIDTH:.0f} {line}h8"
        shapes.append(f'<path d="{leader}" fill="none" stroke="#ccc"/>')
        shapes.append(f'<circle cx="{x:.1f}" cy="{y:.1f}" r="4.5" fill="#332288"/>')
        shapes.append(svg.text(_LEFT + _WIDTH + 12, line + 4, point.label))
    width = _LEFT + _WIDTH + 24 + svg.CHARACTER * max(len(point.label) for point in points)
    return svg.chart("trade-off.svg", "The trade-off", width, max(_TOP + _HEIGHT + 32, line + _LINE), shapes)
