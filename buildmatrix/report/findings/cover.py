"""Words which GPUs a variant gains or loses, and how its device code differs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from buildmatrix.binary.coverage import files_without_cover, unused_targets
from buildmatrix.binary.names import told_apart
from buildmatrix.hazard_kinds import HazardKind
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta, Reason, Verdict
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.summaries.common_causes import FLAGS, TARGETS, cause_of_delta, moved_targets
from buildmatrix.matrix.archs import in_order, target_named
from buildmatrix.matrix.gpus import capability_of, describe, runs_on
from buildmatrix.report.findings.per_pair import Sentence
from buildmatrix.report.phrases import Weight
from buildmatrix.report.render.document import code, counted, listing

_KERNELS_TO_TELL_APART = 50
_KERNELS_TO_MATCH = 5  # GPUs share a sentence when this many of their first kernels are the same
_GAINS = {"native": "native code", "jit": "cover through JIT", "partial": "partial cover"}


class CoverSentences:
    """The sentences on one comparison's pairs."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._gpus = comparison.run.manifest.gpus
        self._ran_on_gpu = any(c.uses_gpu for p in comparison.run.processes if p.machine.gpu for c in p.cells.values())
        self._targets_differ = any(any(moved_targets(pair)) for pair in comparison.pairs)

    def of_gpus(self, pair: Pair) -> Iterator[Sentence]:
        """Yield a sentence for each set of GPUs that head serves in another way than the base."""
        alike = defaultdict(list)
        for delta in (delta for delta in pair.of("coverage") if delta.reason is not Reason.UNREAD):
            if delta.verdict is not Verdict.SAME or (self._gpus and delta.head in ("none", "partial")):
                alike[delta.verdict, delta.head, delta.accepted, tuple(delta.kernels[:_KERNELS_TO_MATCH])].append(delta)
        for deltas in alike.values():
            if said := _what_happens(pair, deltas):
                clause, weight = said
                cause = cause_of_delta(self._comparison, pair, deltas[0])
                yield Sentence(
                    f"with {{who}}, {clause}.{_lost_code(pair, deltas)}", weight, cause, f"{clause}.", deltas
                )
        for (name, level), lost in pair.alternatives_without_cover.items():
            gpus, what = listing(list(map(describe, lost)), most=8), "any" if level == "none" else "every"
            text = f"with {{who}}, {gpus} can no longer run {what} kernel of {code(name)}."
            yield Sentence(f"{text} Another build of that library in the wheel still runs there.", Weight.WARNING)
        build = pair.base.good_build and pair.head.good_build
        if build and self._gpus and (idle := unused_targets(build.binary, self._gpus)):
            yield Sentence(f"no GPU in gate.gpus uses {listing(idle, 8)} of {{who}}.", Weight.FACT)

    def of_device_code(self, pair: Pair) -> Iterator[Sentence]:
        """Yield whether the kernels changed, and whether there are new targets."""
        deltas = pair.of("device_code")
        if changed := [delta.name for delta in deltas if delta.verdict is Verdict.CHANGED]:
            names = list(dict.fromkeys(change.name for change in pair.kernels if change.head))
            gone = len({change.name for change in pair.kernels} - set(names))
            what = f"{_kernel_list(names)} changed" if names else f"it has lost {counted(gone, 'kernel')}"
            needs = ""
            if names and not self._ran_on_gpu:
                needs = " It needs a GPU run." if len(names) == 1 else " They need a GPU run."
            text = f"device code differs in {{who}}, for {listing(changed)}: {what}.{needs}"
            brief = f"{counted(len(names) or gone, 'kernel')} changed.{needs}"
            is_told = not names and any(hazard.kind is HazardKind.LOST_KERNEL for hazard in pair.hazards)
            yield Sentence(text, Weight.FACT if is_told else Weight.WARNING, FLAGS if pair.flags else None, brief)
        elif any(delta.verdict is Verdict.SAME for delta in deltas) and not any(h.harms for h in pair.hazards):
            scope = ", for the targets that both sides have" if self._targets_differ else ""
            yield Sentence(f"device code is the same in {{who}}{scope}.", Weight.FACT)
        added = [delta.name for delta in deltas if delta.verdict is Verdict.ADDED]
        if added and self._comparison.judges:
            needs = "" if self._ran_on_gpu else " Only a GPU run can tell how that performs."
            yield Sentence(
                f"there is new device code in {{who}}, for {listing(added, 8)}.{needs}", Weight.FACT, TARGETS
            )


def _what_happens(pair: Pair, deltas: list[Delta]) -> tuple[str, Weight] | None:
    gpus, first = listing([describe(delta.name) for delta in deltas], most=8), deltas[0]
    if first.verdict is Verdict.BETTER:
        return f"{gpus} {'gains' if len(deltas) == 1 else 'gain'} {_GAINS[str(first.head)]}", Weight.BETTER
    if first.verdict is Verdict.CHANGED:  # if it gets stubs, those have a sentence of their own
        in_place = f"{gpus} must compile PTX at first use, in place of native code", Weight.WARNING
        return in_place if first.head == "jit" else None
    cannot = "can no longer" if first.verdict is Verdict.WORSE else "still cannot"
    what = "any kernel" if first.head == "none" else _kernel_list(first.kernels)
    build = pair.head.good_build
    lacking = files_without_cover(build.binary, first.name) if build and len(build.binary.files) > 1 else {}
    where = f", in {listing(list(map(code, lacking)), 3)}" if lacking else ""
    return f"{gpus} {cannot} run {what}{where}", Weight.WORSE


def _lost_code(pair: Pair, deltas: list[Delta]) -> str:
    """Return the sentence that names the targets which served these GPUs, and which head lacks."""
    lost, _gained = moved_targets(pair)
    capabilities = [capability_of(delta.name) for delta in deltas if delta.verdict is Verdict.WORSE]
    used = in_order(name for name in lost if any(runs_on(target_named(name), each) for each in capabilities))
    return f" The build no longer has code for {listing(list(map(code, used)), 6)}." if used else ""


def _kernel_list(names: Sequence[str]) -> str:
    shown = told_apart(names[:_KERNELS_TO_TELL_APART])
    return listing([code(shown.get(name, name)) for name in names])
