"""The table that a matrix's report opens with: what each label costs in place of the baseline's."""

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Verdict
from buildmatrix.judge.summaries.axis_effects import AxisEffect, Effect, axis_effects
from buildmatrix.report.phrases import NOT_MEASURED, TIME_VERDICTS, tally
from buildmatrix.report.render.document import Table, capped, code, listing, strong
from buildmatrix.units import format_ratio

_MOST_ROWS = 10


def axis_table(comparison: Comparison) -> list[Table]:
    """Return the table, or nothing if the variants differ on no axis."""
    effects = axis_effects(comparison)
    if len(effects) > _MOST_ROWS:
        effects.sort(key=_largest_change, reverse=True)
    has_cover = any(effect.cover for effect in effects)
    header = ["Choice", "In place of", "Build time", "Size", "Runtime", *(["GPUs"] if has_cover else [])]
    rows = [_row(effect)[: len(header)] for effect in effects[:_MOST_ROWS]]
    return [Table(header, capped(rows, _MOST_ROWS, len(effects)))] if rows else []


def _largest_change(effect: AxisEffect) -> float:
    shown = [each for each in (effect.build_time, effect.size, *effect.benchmarks) if each]
    moved = [each.ratio for each in shown if each.verdict in (Verdict.WORSE, Verdict.BETTER)]
    return max((max(ratio, 1 / ratio) for ratio in moved), default=1)


def _row(effect: AxisEffect) -> list[str]:
    chosen = " with ".join(code(label) for _, label in effect.choices)
    usual = " with ".join(code(effect.pair.base.entry.axes.get(axis, "none")) for axis, _ in effect.choices)
    if not effect.pair.head.good_build:
        return [chosen, usual, strong(effect.pair.head.status), *[NOT_MEASURED] * 3]
    base = effect.pair.base.good_build
    if idle := [flags for flags in effect.pair.head.good_build.idle_flags if not base or flags not in base.idle_flags]:
        chosen += f" ({code(' '.join(idle))} {strong('had no effect')})"
    size = format_ratio(effect.size.ratio) if effect.size and effect.size.verdict is Verdict.SAME else None
    return [chosen, usual, _total(effect.build_time), size or _total(effect.size), _runtime(effect), _cover(effect)]


def _total(effect: Effect | None) -> str:
    if effect is None or effect.verdict not in TIME_VERDICTS:
        return NOT_MEASURED
    if effect.verdict in (Verdict.SAME, Verdict.INCONCLUSIVE):
        return TIME_VERDICTS[effect.verdict]
    return strong(format_ratio(effect.ratio)) if effect.verdict is Verdict.WORSE else format_ratio(effect.ratio)


def _runtime(effect: AxisEffect) -> str:
    return ", ".join(tally([(each.verdict, each.ratio) for each in effect.benchmarks])) or NOT_MEASURED


def _cover(effect: AxisEffect) -> str:
    parts = []
    for verdict in sorted(set(effect.cover.values()), key=lambda each: (each is not Verdict.WORSE, each)):
        gpus = [gpu for gpu, own in effect.cover.items() if own is verdict]
        text = f"{verdict.replace('_', ' ')} on {listing(gpus, 3)}"
        parts.append(strong(text) if verdict is Verdict.WORSE else text)
    return ", ".join(parts) or ("same" if effect.pair.of("coverage") else NOT_MEASURED)
