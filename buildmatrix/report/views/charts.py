"""SVG charts for report.md."""

import math

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.costs.build_cost import arch_seconds
from buildmatrix.judge.delta import Delta, Verdict
from buildmatrix.matrix.archs import in_order
from buildmatrix.report import phrases
from buildmatrix.report.phrases import side_label
from buildmatrix.report.render import svg
from buildmatrix.report.render.document import plain
from buildmatrix.report.render.svg import CHARACTER, Chart
from buildmatrix.units import format_ratio

# Paul Tol's muted scheme, which survives colour blindness.
_COLOURS = ("#332288", "#88ccee", "#44aa99", "#117733", "#999933", "#ddcc77", "#cc6677", "#882255", "#aa4499")
_VERDICTS: dict[str, str] = {
    Verdict.WORSE: "#cc3311",
    Verdict.BETTER: "#009988",
    Verdict.SAME: "#555555",
    Verdict.INCONCLUSIVE: "#ee9922",
}
_HOST = "#bbbbbb"
_MOST_ROWS = 60
# The layout is in pixels, as are the bare offsets below, which place a text or a shape within its row.
_ROW = 24  # the height of a bar's row
_LINE = 18  # the height of an interval's row
_PLOT = 480  # the width that the data is drawn in
_TOP = 44  # the room for the title
_TICK_GAP = 44  # the least distance between two labels of the axis
_TICKS = (1, 10, 0.1, 100, 2, 0.5, 5, 0.2, 20, 1.5, 1.2, 0.8, 1.1, 0.9, 1.05, 0.95)  # the most wanted first
_LEAST_REACH = 0.1  # the log-ratio that the axis spans on each side of the base, however small the changes
_PADDING = 1.1


def charts(comparison: Comparison) -> list[Chart]:
    """Return the charts of size, compiler time and runtime, each only if there is something to draw."""
    builds = {plain(side_label(comparison, o)): o.good_build for o in comparison.outcomes.values() if o.good_build}
    sizes, times = {}, {}
    for label, build in builds.items():
        parts = build.binary.parts
        device = {target: float(parts.get(f"device code {target}", 0)) for target in build.binary.targets}
        sizes[label] = {"host": build.binary.size - sum(device.values()), **device}
        if build.commands:
            times[label] = arch_seconds(build)
    names = phrases.TestNames(comparison)
    ratios = []
    for pair in comparison.pairs:
        ratios += [(names(d.name), phrases.pair_label(pair, comparison), d) for d in pair.of("runtime") if d.ratio]
    made = []
    if sizes:
        made.append(_stacked_bars("size.svg", "Size by architecture", sizes, "size"))
    if times:
        made.append(
            _stacked_bars("build-time.svg", "Compiler time by architecture, over all jobs", times, "build_time")
        )
    if ratios:
        made.append(_intervals(ratios))
    return made


def _legend(colours: dict[str, str], y: float, width: float) -> tuple[list[str], float]:
    shapes, x = [], 12.0
    for name, colour in colours.items():
        if x + len(name) * CHARACTER + 32 > width:
            x, y = 12, y + 20
        shapes += [svg.box(x, y - 10, 11, 11, colour), svg.text(x + 16, y, name)]
        x += len(name) * CHARACTER + 32
    return shapes, y + 14


def _stacked_bars(file: str, title: str, bars: dict[str, dict[str, float]], metric: str) -> Chart:
    bars = dict(list(bars.items())[:_MOST_ROWS])
    targets = in_order(name for bar in bars.values() for name in bar if name != "host")
    colours = {"host": _HOST} | {target: _COLOURS[index % len(_COLOURS)] for index, target in enumerate(targets)}
    left = 24 + CHARACTER * max(map(len, bars))
    scale = _PLOT / (max(sum(bar.values()) for bar in bars.values()) or 1)
    shapes = []
    for row, (label, bar) in enumerate(bars.items()):
        x, y = left, _TOP + row * _ROW
        shapes.append(svg.text(left - 8, y + 13, label, 'text-anchor="end"'))
        for name in (name for name in colours if name in bar):
            shapes.append(svg.box(x, y, max(bar[name] * scale - 0.7, 0.3), _ROW - 6, colours[name]))
            x += bar[name] * scale
        shapes.append(svg.text(x + 6, y + 13, phrases.amount(metric, sum(bar.values()))))
    width = left + _PLOT + 76
    legend, height = _legend(colours, _TOP + len(bars) * _ROW + 18, width)
    return svg.chart(file, title, width, height, shapes + legend)


def _intervals(ratios: list[tuple[str, str, Delta]]) -> Chart:
    largest = sorted(ratios, key=lambda row: -abs(math.log(row[2].ratio or 1)))[:_MOST_ROWS]
    rows = sorted(largest, key=lambda row: row[:2])
    ends = [math.log(end) for *_, d in rows for end in (d.ratio, d.low, d.high) if end]
    low = min(*ends, -_LEAST_REACH) * _PADDING
    high = max(*ends, _LEAST_REACH) * _PADDING
    left = 36 + CHARACTER * max(max(len(label), len(test) - 2) for test, label, _ in rows)

    def x_of(ratio: float) -> float:
        return left + _PLOT * (math.log(ratio) - low) / (high - low)

    shapes = []
    y = float(_TOP)
    group = None
    for test, label, delta in rows:
        if test != group:
            shapes.append(svg.text(12, y + 12, test, 'font-weight="bold"'))
            y += _LINE
            group = test
        colour, centre = _VERDICTS.get(delta.verdict, _HOST), x_of(delta.ratio or 1)
        if delta.low and delta.high:
            shapes.append(svg.box(x_of(delta.low), y + 7, x_of(delta.high) - x_of(delta.low), 2, colour))
        shapes.append(f'<circle cx="{centre:.1f}" cy="{y + 8:.1f}" r="3.5" fill="{colour}"/>')
        shapes += [svg.text(24, y + 12, label), svg.text(left + _PLOT + 10, y + 12, phrases.change(delta))]
        y += _LINE
    grid, taken = [], list[float]()
    for tick in _TICKS:
        if low <= math.log(tick) <= high and all(abs(x_of(tick) - other) > _TICK_GAP for other in taken):
            taken.append(x_of(tick))
            grid.append(svg.box(x_of(tick), _TOP, 1, y - _TOP + 4, "#888" if tick == 1 else "#e4e4e4"))
            grid.append(
                svg.text(x_of(tick), y + 18, "base" if tick == 1 else format_ratio(tick), 'text-anchor="middle"')
            )
    width = left + _PLOT + 70
    legend, height = _legend(_VERDICTS, y + 44, width)
    return svg.chart(
        "runtime.svg", "Runtime against the base, with intervals (log scale)", width, height, grid + shapes + legend
    )
