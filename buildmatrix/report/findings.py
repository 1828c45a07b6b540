"""A comparison in plain sentences, the most important first."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum

from buildmatrix.binary.coverage import unused_targets
from buildmatrix.binary.facts import device_part
from buildmatrix.binary.names import brief
from buildmatrix.judge.benchmarks import describe_problem
from buildmatrix.judge.causes import blame_axes, gains_of
from buildmatrix.judge.comparison import Comparison, Pair
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.flags import LINK
from buildmatrix.matrix.archs import in_order
from buildmatrix.matrix.gpus import describe
from buildmatrix.report import phrases
from buildmatrix.report.build_detail import arch_seconds
from buildmatrix.report.document import code, counted, listing, strong
from buildmatrix.units import format_bytes, format_percent, format_seconds

_AXIS_NAMES = {"cuda": "CUDA version", "torch": "torch version", "compiler": "compiler",
               "stdlib": "standard library", "archs": "architecture list", "flags": "flag set"}  # fmt: skip
_WORSE = {"runtime": "is slower", "first_call": "has a slower first call", "cpu_memory": "needs more CPU memory",
          "gpu_memory": "needs more GPU memory", "size": "is bigger", "build_time": "builds more slowly",
          "build_memory": "needs more memory to build"}  # fmt: skip
_BETTER = {"runtime": "is faster", "first_call": "has a faster first call", "cpu_memory": "needs less CPU memory",
           "gpu_memory": "needs less GPU memory", "size": "is smaller", "build_time": "builds faster",
           "build_memory": "needs less memory to build"}  # fmt: skip


class Weight(IntEnum):
    FAILURE = 0
    OVER_BUDGET = 1
    WORSE = 2
    WARNING = 3
    BETTER = 4
    FACT = 5


@dataclass(frozen=True)
class Finding:
    weight: Weight
    text: str


def findings(comparison: Comparison) -> list[Finding]:
    return sorted(_Findings(comparison).all(), key=lambda finding: finding.weight)


def causes_of(comparison: Comparison, pair: Pair, delta: Delta) -> list[str]:
    """The axes that account for a delta of a matrix run."""
    run = comparison.run
    if comparison.judges or delta.metric not in _WORSE or delta.ratio is None or delta.verdict == "same":
        return []

    def value_of(key: str) -> float | None:
        """Ratios to the baseline, not raw times: only those were taken in the same blocks."""
        if key == pair.base.entry.key:
            return 1.0
        deltas = [d for other in comparison.pairs if other.head.entry.key == key for d in other.of(delta.metric)]
        return next((other.ratio for other in deltas if other.name == delta.name), None)

    axes = blame_axes(pair.base.entry, pair.head.entry, run.manifest.entries, value_of)
    # Single builds are too noisy to show that two axes act together.
    return [] if delta.verdict == "inconclusive" and len(axes) > 1 else axes


class _Findings:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison, self._manifest = comparison, comparison.run.manifest
        self._test_name = phrases.TestNames(comparison)
        self._is_alone = comparison.judges and len(comparison.pairs) == 1

    def all(self) -> Iterator[Finding]:
        yield from self._failures()
        yield from self._changes()
        yield from self._broken_tests()
        yield from self._per_pair(self._coverage)
        yield from self._per_pair(self._device_code)
        yield from self._per_pair(self._needs_and_flags)
        yield from self._gaps()
        for text in (*self._comparison.doubts, *self._comparison.warnings, *self._manifest.notes):
            yield Finding(Weight.WARNING, text)

    def _who(self, pairs: list[Pair]) -> str:
        if self._is_alone:
            return "head" if self._manifest.kind == "gate" else code(pairs[0].head.entry.label)
        if len(pairs) == len(self._comparison.pairs) > 2:
            return "every variant"
        return listing([code(phrases.pair_label(pair, self._comparison)) for pair in pairs])

    def _marked(self, delta: Delta, text: str, weight: Weight) -> Finding:
        if delta.accepted:
            return Finding(Weight.WARNING, f"{strong('Accepted with --accept:')} {text}")
        if delta.over_budget:
            label = "Over budget:" if delta.budget is not None and delta.verdict == "worse" else "Fails:"
            return Finding(Weight.OVER_BUDGET, f"{strong(label)} {text}")
        return Finding(weight, text[0].upper() + text[1:])

    def _failures(self) -> Iterator[Finding]:
        alike = defaultdict(list)
        for outcome in self._comparison.failures:
            alike[outcome.status, outcome.reason].append(code(outcome.entry.label))
        for (status, reason), labels in alike.items():
            yield Finding(Weight.FAILURE, f"{strong(f'{status.capitalize()}:')} {listing(labels)}. {reason}")
        for delta in self._comparison.unpaired:
            what = (
                "is gone from the matrix" if delta.verdict == "missing" else "is new, and has nothing to compare with"
            )
            yield self._marked(delta, f"the variant {code(delta.variant)} {what}.", Weight.FACT)

    def _changes(self) -> Iterator[Finding]:
        """Variants that share a change and its cause share a sentence."""
        alike: dict[tuple[object, ...], list[tuple[Pair, Delta, list[str]]]] = defaultdict(list)
        for pair in self._comparison.pairs:
            for delta in pair.deltas:
                looks_different = delta.note == "one build each" and not self._comparison.judges
                if delta.metric in _WORSE and (delta.verdict in ("worse", "better") or looks_different):
                    if delta.metric == "first_call" and self._runtime_moved(pair, delta):
                        continue
                    axes = causes_of(self._comparison, pair, delta)
                    cause = [(axis, pair.head.entry.axes[axis]) for axis in axes] or id(pair)
                    alike[delta.metric, delta.name, _is_up(delta), str(cause)].append((pair, delta, axes))
        order = list(_WORSE)
        for group in sorted(alike.values(), key=lambda g: (order.index(g[0][1].metric), -(g[0][1].ratio or 1))):
            # The variant closest to the baseline shows the cause most cleanly.
            pair, delta, axes = min(group, key=lambda item: _distance(item[0]))
            text = self._change_sentence(pair, delta, axes, [member[0] for member in group])
            yield self._marked(delta, text, Weight.WORSE if _is_up(delta) else Weight.BETTER)
        for pair in self._comparison.pairs:
            for delta in pair.of("size"):
                if delta.verdict == "missing":
                    yield self._marked(delta, f"{self._who([pair])} no longer builds {code(delta.name)}.", Weight.WORSE)

    def _runtime_moved(self, pair: Pair, delta: Delta) -> bool:
        return any(other.name == delta.name and other.verdict == delta.verdict for other in pair.of("runtime"))

    def _change_sentence(self, pair: Pair, delta: Delta, axes: list[str], pairs: list[Pair]) -> str:
        verb = (_WORSE if _is_up(delta) else _BETTER)[delta.metric]
        details = [phrases.before_and_after(delta)]
        details += [f"interval {phrases.interval(delta)}"] if phrases.interval(delta) else []
        details += [delta.note] if delta.note else []
        details += [f"budget {format_percent(delta.budget)}"] if delta.over_budget and delta.budget is not None else []
        figures = f"{strong(phrases.change(delta) or 'from nothing')} ({', '.join(details)})"
        if delta.max_size is not None:
            verb = f"is past max_size, {format_bytes(delta.max_size)}"
        subject = "the build" if delta.name == "total" else code(self._test_name(delta.name))
        if axes:
            labels = listing([f"{_AXIS_NAMES[axis]} {code(pair.head.entry.axes[axis])}" for axis in axes])
            where = f"with {labels}" + (" together" if len(axes) > 1 else "")
        else:
            where = f"{'on' if self._is_alone else 'in'} {self._who(pairs)}"
        verb = verb.replace("builds more slowly", "takes longer").replace("builds faster", "is quicker")
        return f"{subject} {verb.removesuffix(' to build')} {where}: {figures}.{self._why(pair, delta)}"

    def _why(self, pair: Pair, delta: Delta) -> str:
        base, head = pair.base.good_build, pair.head.good_build
        assert base and head
        if delta.metric == "size" and delta.max_size is not None and head.binary.targets:
            shares = [
                (target, head.binary.parts.get(device_part(target), 0)) for target in in_order(head.binary.targets)
            ]
            return (
                " Shares: " + ", ".join(f"{t} {format_bytes(n)} ({n / head.binary.size:.0%})" for t, n in shares) + "."
            )
        if delta.metric == "size" and delta.name == "total":
            old, new = base.binary.parts, head.binary.parts
            moves = sorted(((new.get(p, 0) - old.get(p, 0), p) for p in old | new), key=lambda move: -abs(move[0]))
            large = [f"{part} {'+' * (n > 0)}{format_bytes(n)}" for n, part in moves if abs(n) > abs(moves[0][0]) / 5]
            text = f" Mostly {listing(large)}." if large else ""
            before, after = (sum(s for a, s in arch_seconds(b).items() if a != "host") for b in (base, head))
            if before and after and base.binary.targets.keys() != head.binary.targets.keys():
                text += f" Compiling device code takes {format_seconds(after)} in place of {format_seconds(before)}."
            return text
        if delta.metric != "runtime" or not _is_up(delta):
            return ""
        # Link flags seldom slow a call, so they are named only when nothing else changed.
        flags = [change for change in pair.flags if change.files != (LINK,)] or pair.flags
        text = f" Its compiler commands {phrases.flag_list(flags)}." if flags else ""
        for gain in gains_of(self._comparison.run, pair.base.entry, pair.head.entry, delta.name)[:1]:
            kind, gained = "kernel" if gain.is_kernel else "function", format_seconds(gain.head - gain.base)
            # More than the whole slowdown means that it also took over time from a function of another name.
            is_renamed = not gain.base and gain.head > float(delta.head or 0) - float(delta.base or 0)
            what = f"is new, and takes {gained}" if is_renamed else f"gained most, {gained}"
            text += f" The {kind} {code(brief(gain.name))} {what} a call."
        return text

    def _broken_tests(self) -> Iterator[Finding]:
        if self._comparison.judges:
            for pair in self._comparison.pairs:
                for delta in pair.of("runtime"):
                    if delta.verdict == "missing":
                        name, note = (
                            code(self._test_name(delta.name)),
                            (delta.note or "").replace("not measured", "skipped"),
                        )
                        yield self._marked(
                            delta, f"{name} ran on the base, but not on {self._who([pair])}: {note}.", Weight.WORSE
                        )
            return
        alike = defaultdict(list)
        for key, outcome in self._comparison.outcomes.items():
            for test, cell in self._comparison.measurements.problems(key).items():
                if cell.status not in ("skipped", "incorrect") and "::" in test:
                    alike[test, describe_problem(cell)].append(code(outcome.entry.label))
        for (test, problem), labels in alike.items():
            yield Finding(
                Weight.OVER_BUDGET, f"{code(self._test_name(test))} has no result in {listing(labels)}: {problem}."
            )

    def _per_pair(self, sentences: Callable[[Pair], Iterator[tuple[Delta | None, str, Weight]]]) -> Iterator[Finding]:
        """Each sentence has {who} in it, so that variants with the same one are named together."""
        alike: dict[tuple[str, Weight], tuple[Delta | None, list[Pair]]] = {}
        for pair in self._comparison.pairs:
            if pair.base.good_build and pair.head.good_build:
                for delta, text, weight in sentences(pair):
                    alike.setdefault((text, weight), (delta, []))[1].append(pair)
        for (text, weight), (delta, pairs) in alike.items():
            sentence = text.replace("{who}", self._who(pairs), 1)
            yield (
                self._marked(delta, sentence, weight) if delta else Finding(weight, sentence[0].upper() + sentence[1:])
            )

    def _coverage(self, pair: Pair) -> Iterator[tuple[Delta | None, str, Weight]]:
        alike = defaultdict(list)
        for delta in pair.of("coverage"):
            if delta.verdict != "same" or (self._manifest.gpus and delta.head in ("none", "partial")):
                alike[delta.verdict, delta.head, delta.accepted, tuple(delta.kernels[:5])].append(delta)
        for (verdict, level, _, _), deltas in alike.items():
            gpus, first = listing([describe(delta.name) for delta in deltas], most=8), deltas[0]
            kernels = listing([code(brief(name)) for name in first.kernels])
            if verdict == "better":
                how = {"native": "native code", "jit": "cover through JIT", "partial": "partial cover"}[str(level)]
                yield first, f"with {{who}}, {gpus} gain{'s' * (len(deltas) == 1)} {how}.", Weight.BETTER
            elif verdict == "changed":
                yield (
                    first,
                    f"with {{who}}, {gpus} must compile PTX at first use, in place of native code.",
                    Weight.WARNING,
                )
            else:
                cannot = "can no longer" if verdict == "worse" else "still cannot"
                what = "any kernel" if level == "none" else kernels
                yield first, f"with {{who}}, {gpus} {cannot} run {what}.", Weight.WORSE
        assert pair.head.good_build
        if self._manifest.gpus and (idle := unused_targets(pair.head.good_build.binary, self._manifest.gpus)):
            yield None, f"no GPU in gate.gpus uses {listing(idle, 8)} of {{who}}.", Weight.FACT

    def _device_code(self, pair: Pair) -> Iterator[tuple[Delta | None, str, Weight]]:
        deltas = pair.of("device_code")
        ran_on_gpu = any(cell.uses_gpu for process in self._comparison.run.processes for cell in process.cells.values())
        if changed := [delta.name for delta in deltas if delta.verdict == "changed"]:
            names = list(dict.fromkeys(change.name for change in pair.kernels if change.head))
            gone = len({change.name for change in pair.kernels} - set(names))
            what = (
                f"{listing([code(brief(name)) for name in names])} changed"
                if names
                else f"{counted(gone, 'kernel')} went"
            )
            needs = "" if ran_on_gpu or not names else f" {'It needs' if len(names) == 1 else 'They need'} a GPU run."
            yield None, f"device code differs in {{who}}, for {listing(changed)}: {what}.{needs}", Weight.WARNING
        elif any(delta.verdict == "same" for delta in deltas):
            every = (d.verdict for other in self._comparison.pairs for d in other.of("device_code"))
            scope = ", for the targets that both sides have" if {"added", "missing"}.intersection(every) else ""
            yield None, f"device code is the same in {{who}}{scope}.", Weight.FACT
        added = [delta.name for delta in deltas if delta.verdict == "added"]
        if added and self._comparison.judges:
            needs = "" if ran_on_gpu else " Only a GPU run can tell how that performs."
            yield None, f"there is new device code in {{who}}, for {listing(added, 8)}.{needs}", Weight.FACT

    def _needs_and_flags(self, pair: Pair) -> Iterator[tuple[Delta | None, str, Weight]]:
        if pair.needs:
            yield None, f"to load {{who}}, a machine now needs {listing(pair.needs, 6)}.", Weight.WARNING
        if pair.flags and self._comparison.judges and not any(d.verdict == "worse" for d in pair.of("runtime")):
            yield None, f"the compiler commands of {{who}} {phrases.flag_list(pair.flags)}.", Weight.FACT

    def _gaps(self) -> Iterator[Finding]:
        comparison = self._comparison
        undecided = comparison.undecided if comparison.judges else [
            delta for delta in comparison.deltas if delta.metric == "runtime" and delta.verdict == "inconclusive"
        ]  # fmt: skip
        if undecided:
            names = [
                phrases.METRIC_NAMES[d.metric] if d.name == "total" else code(self._test_name(d.name))
                for d in undecided
            ]
            advice = (
                " A quieter machine or a larger bench.time_budget may decide it."
                if self._manifest.kind != "compare"
                else ""
            )
            what = f"{counted(len(undecided), 'comparison')}, of {listing(list(dict.fromkeys(names)))}"
            yield Finding(Weight.WARNING, f"{strong('Inconclusive:')} {what}, could not be told from noise.{advice}")
        for delta in comparison.deltas:
            if delta.accepted and delta.verdict == "inconclusive":
                yield self._marked(
                    delta, f"the {phrases.METRIC_NAMES[delta.metric]} of {code(delta.name)}.", Weight.FACT
                )
        used = [delta for delta in comparison.deltas if delta.accepted]
        if self._manifest.accepted and not used:
            yield Finding(
                Weight.FACT, f"--accept {listing(list(map(code, self._manifest.accepted)))} matched no regression."
            )
        skipped = defaultdict(set)
        for key in comparison.outcomes:
            for test, cell in comparison.measurements.problems(key).items():
                if cell.status == "skipped":
                    skipped[cell.reason].add(test)
        for reason, tests in skipped.items():
            yield Finding(Weight.WARNING, f"{counted(len(tests), 'test')} not measured: {reason}.")
        notes = defaultdict(list)
        for outcome in comparison.outcomes.values():
            for note in outcome.build.notes if outcome.build and outcome.entry.side == "head" else []:
                notes[note].append(code(outcome.entry.label))
        yield from (Finding(Weight.FACT, f"{listing(labels)}: {note}") for note, labels in notes.items())


def _is_up(delta: Delta) -> bool:
    return delta.verdict == "worse" or (delta.verdict != "better" and (delta.ratio or 1) > 1)


def _distance(pair: Pair) -> int:
    return sum(pair.base.entry.axes.get(axis) != label for axis, label in pair.head.entry.axes.items())
