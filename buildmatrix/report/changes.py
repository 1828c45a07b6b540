"""The findings about numbers that moved, each with its cause."""

from collections import defaultdict

from buildmatrix.binary.facts import device_part
from buildmatrix.binary.names import brief
from buildmatrix.judge.causes import gains_of
from buildmatrix.judge.comparison import Comparison, Pair
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.flags import LINK
from buildmatrix.matrix.archs import in_order
from buildmatrix.report import phrases
from buildmatrix.report.build_detail import arch_seconds
from buildmatrix.report.document import code, counted, listing, strong
from buildmatrix.report.phrases import Finding, Weight, marked
from buildmatrix.units import format_bytes, format_percent, format_seconds

_MOST_OF_A_KIND = 20
_AXIS_NAMES = {"cuda": "CUDA version", "torch": "torch version", "compiler": "compiler",
               "stdlib": "standard library", "archs": "architecture list", "flags": "flag set"}  # fmt: skip
# When worse, and when better.
_VERBS = {
    "runtime": ("is slower", "is faster"),
    "throughput": ("has a lower rate", "has a higher rate"),
    "first_call": ("has a slower first call", "has a faster first call"),
    "cpu_memory": ("needs more CPU memory", "needs less CPU memory"),
    "gpu_memory": ("needs more GPU memory", "needs less GPU memory"),
    "size": ("is bigger", "is smaller"),
    "build_time": ("takes longer", "is quicker"),
    "build_memory": ("needs more memory", "needs less memory"),
}
Group = list[tuple[Pair, Delta]]


def change_findings(comparison: Comparison, names: phrases.TestNames) -> list[Finding]:
    """The largest first. Variants that share a change and its cause share a sentence."""
    kinds: dict[tuple[str, bool], dict[object, Group]] = {
        (metric, is_worse): defaultdict(list) for metric in _VERBS for is_worse in (True, False)
    }
    for pair in comparison.pairs:
        verdicts = {(delta.metric, delta.name): delta.verdict for delta in pair.of("runtime") + pair.of("size")}
        for delta in pair.deltas:
            looks_different = delta.note == "one build each" and not comparison.judges
            is_echo = not delta.over_budget and verdicts.get(_wider_than(delta)) == delta.verdict
            if delta.metric in _VERBS and (delta.verdict in ("worse", "better") or looks_different) and not is_echo:
                cause = tuple((axis, pair.head.entry.axes[axis]) for axis in delta.axes) or id(pair)
                kinds[delta.metric, _is_worse(delta)][delta.name, cause].append((pair, delta))
    told, untold = [], []
    for (metric, is_worse), alike in kinds.items():
        weight = Weight.WORSE if is_worse else Weight.BETTER
        groups = sorted(alike.values(), key=lambda group: min(phrases.worst_first(delta) for _, delta in group))
        for group in groups[:_MOST_OF_A_KIND]:
            # The variant closest to the baseline shows the cause most cleanly.
            pair, delta = min(group, key=lambda item: (_distance(item[0]), phrases.worst_first(item[1])))
            finding = marked(delta, _sentence(comparison, names, pair, delta, group), weight)
            told.append((phrases.worst_first(delta), finding))
        if rest := [delta for group in groups[_MOST_OF_A_KIND:] for _, delta in group]:
            what = f"{phrases.METRIC_NAMES[metric]} is {'worse' if is_worse else 'better'}"
            untold.append(marked(rest[0], f"{what} in {counted(len(rest), 'more comparison')}; see the JSON.", weight))
    return [finding for _, finding in sorted(told, key=lambda item: item[0])] + untold


def _wider_than(delta: Delta) -> tuple[str, str]:
    """The metric and name whose sentence, if it has one, says much the same."""
    if delta.metric == "size" and delta.name != "total":
        return "size", "total"
    return ("runtime", delta.name) if delta.metric == "first_call" else ("", "")


def _sentence(comparison: Comparison, names: phrases.TestNames, pair: Pair, delta: Delta, group: Group) -> str:
    verb = _VERBS[delta.metric][not _is_worse(delta)]
    if delta.verdict == "inconclusive":
        verb = "may " + verb.replace("is ", "be ").replace("takes ", "take ").replace("needs ", "need ")
    details = [phrases.before_and_after(delta)]
    details += [f"interval {phrases.interval(delta)}"] if phrases.interval(delta) else []
    details += [delta.note] if delta.note else []
    details += [f"budget {format_percent(delta.budget)}"] if delta.over_budget and delta.budget is not None else []
    figures = f"{strong(phrases.change(delta) or 'from nothing')} ({', '.join(details)})"
    if delta.max_size is not None:
        verb = f"is past max_size, {format_bytes(delta.max_size)}"
    if comparison.run.imported:
        return f"{code(names(delta.name))} {verb}: {figures}."
    subject = "the build" if delta.name == "total" else code(names(delta.name))
    if delta.axes:
        labels = listing([f"{_AXIS_NAMES[axis]} {code(pair.head.entry.axes[axis])}" for axis in delta.axes])
        where = f"with {labels}" + (" together" if len(delta.axes) > 1 else "")
    else:
        is_alone = comparison.judges and len(comparison.pairs) == 1
        where = f"{'on' if is_alone else 'in'} {phrases.who(comparison, [member[0] for member in group])}"
    why = _why_size(pair, delta) if delta.metric == "size" else _why_slower(comparison, pair, delta)
    return f"{subject} {verb} {where}: {figures}.{why}"


def _why_size(pair: Pair, delta: Delta) -> str:
    base, head = pair.base.good_build, pair.head.good_build
    assert base and head
    if delta.max_size is not None and head.binary.targets:
        shares = [(target, head.binary.parts.get(device_part(target), 0)) for target in in_order(head.binary.targets)]
        return " Shares: " + ", ".join(f"{t} {format_bytes(n)} ({n / head.binary.size:.0%})" for t, n in shares) + "."
    if delta.name != "total":
        return ""
    old, new = base.binary.parts, head.binary.parts
    moves = sorted(((new.get(p, 0) - old.get(p, 0), p) for p in old | new), key=lambda move: -abs(move[0]))
    large = [f"{part} {'+' * (n > 0)}{format_bytes(n)}" for n, part in moves if abs(n) > abs(moves[0][0]) / 5]
    text = f" Mostly {listing(large)}." if large else ""
    before, after = (sum(s for a, s in arch_seconds(b).items() if a != "host") for b in (base, head))
    if before and after and base.binary.targets.keys() != head.binary.targets.keys() and not pair.was_built_apart:
        text += f" Compiling device code takes {format_seconds(after)} in place of {format_seconds(before)}."
    return text


def _why_slower(comparison: Comparison, pair: Pair, delta: Delta) -> str:
    if delta.metric != "runtime" or not _is_worse(delta):
        return ""
    # Link flags seldom slow a call, so they are named only when nothing else changed.
    flags = [change for change in pair.flags if change.files != (LINK,)] or pair.flags
    text = f" Its compiler commands {phrases.flag_list(flags)}." if flags else ""
    for gain in gains_of(comparison.run, pair.base.entry, pair.head.entry, delta.name)[:1]:
        kind, gained = "kernel" if gain.is_kernel else "function", format_seconds(gain.head - gain.base)
        # More than the whole slowdown means that it also took over time from a function of another name.
        is_renamed = not gain.base and gain.head > float(delta.head or 0) - float(delta.base or 0)
        what = f"is new, and takes {gained}" if is_renamed else f"gained most, {gained}"
        text += f" The {kind} {code(brief(gain.name))} {what} a call."
    return text


def _is_worse(delta: Delta) -> bool:
    return delta.verdict == "worse" or (delta.verdict != "better" and (delta.ratio or 1) > 1)


def _distance(pair: Pair) -> int:
    return sum(pair.base.entry.axes.get(axis) != label for axis, label in pair.head.entry.axes.items())
