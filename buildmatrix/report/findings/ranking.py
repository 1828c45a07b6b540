"""A comparison in plain sentences, the most important first."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from buildmatrix.binary.coverage import files_without_cover, unused_targets
from buildmatrix.binary.names import told_apart
from buildmatrix.hazard_kinds import HazardKind
from buildmatrix.judge.advice.question import advice_past_the_limit
from buildmatrix.judge.budgets import accepting, held_to_budget, idle_overrides
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.costs.sizes import size_deltas
from buildmatrix.judge.delta import TOTAL, Delta, Reason, Verdict
from buildmatrix.judge.hazards.ruling import waives
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.summaries.changes import lost_results
from buildmatrix.judge.variants.cells import describe_problem
from buildmatrix.matrix.gpus import describe
from buildmatrix.metrics import CALL_TIMES
from buildmatrix.report import phrases
from buildmatrix.report.findings.advice import advice_sentence
from buildmatrix.report.findings.answers import answer_findings
from buildmatrix.report.findings.build_time import baseline_time
from buildmatrix.report.findings.changes import change_findings
from buildmatrix.report.findings.gpu_findings import gpu_findings
from buildmatrix.report.findings.hazards import hazard_findings
from buildmatrix.report.findings.loading import torch_findings, unread_findings
from buildmatrix.report.findings.own_settings import own_settings_findings
from buildmatrix.report.findings.recordings import recording_findings
from buildmatrix.report.findings.result_files import result_findings
from buildmatrix.report.findings.unchecked import unchecked_findings
from buildmatrix.report.phrases import Finding, Weight, marked
from buildmatrix.report.render.document import code, counted, listing, strong

_MOST_MISSING = 20
_MOST_ADVICE = 3
_KERNELS_TO_TELL_APART = 50
_MOST_SKIP_REASONS = 5
_KERNELS_TO_MATCH = 5  # GPUs share a sentence when this many of their first kernels are the same


def findings(comparison: Comparison) -> list[Finding]:
    """Return every finding of a comparison, the gravest first."""
    return sorted(_Findings(comparison).all(), key=lambda finding: finding.weight)


def _kernel_list(names: Sequence[str]) -> str:
    shown = told_apart(names[:_KERNELS_TO_TELL_APART])
    return listing([code(shown.get(name, name)) for name in names])


def _why_missing(delta: Delta) -> str:
    if not (delta.problem and delta.problem.status == "skipped"):
        return delta.note or ""
    return f"skipped: {str(delta.problem.reason).removeprefix('skipped: ')}"


def _files_without_cover(pair: Pair, gpu: str) -> str:
    """Return the words that name the files whose kernels a GPU cannot all run, if head has more than one."""
    build = pair.head.good_build
    lacking = files_without_cover(build.binary, gpu) if build and len(build.binary.files) > 1 else {}
    return f", in {listing(list(map(code, lacking)), 3)}" if lacking else ""


class _Findings:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._manifest = comparison.run.manifest
        self._test_name = phrases.TestNames(comparison)
        self._ran_on_gpu = any(c.uses_gpu for p in comparison.run.processes if p.machine.gpu for c in p.cells.values())
        self._targets_differ = any(
            delta.metric == "device_code" and delta.verdict in (Verdict.ADDED, Verdict.MISSING)
            for delta in comparison.deltas
        )

    def all(self) -> Iterator[Finding]:
        """Yield every finding, in the order that holds among those of one weight."""
        yield from self._failures()
        yield from hazard_findings(self._comparison)
        yield from change_findings(self._comparison, self._test_name)
        yield from self._missing() if self._comparison.judges else self._broken_tests()
        yield from [] if self._comparison.judges else self._past_max_size()
        yield from self._ways_to_fit()
        yield from self._per_pair(self._coverage)
        yield from own_settings_findings(self._comparison)
        yield from unchecked_findings(self._comparison, self._test_name)
        yield from answer_findings(self._comparison, self._test_name)
        yield from gpu_findings(self._comparison, self._test_name)
        yield from self._per_pair(self._device_code)
        yield from self._per_pair(self._needs_and_flags)
        yield from torch_findings(self._comparison)
        yield from unread_findings(self._comparison)
        yield from baseline_time(self._comparison)
        yield from recording_findings(self._comparison)
        yield from self._idle_patterns()
        yield from self._skipped()
        yield from self._build_notes() if self._comparison.run.origin.has_builds else result_findings(self._comparison)
        for text in (*self._comparison.warnings, *self._manifest.notes):
            yield Finding(Weight.WARNING, text)

    def _failures(self) -> Iterator[Finding]:
        alike = defaultdict(list)
        for outcome in self._comparison.failures:
            alike[outcome.status, outcome.reason].append(code(outcome.entry.label))
        for (status, reason), labels in alike.items():
            yield Finding(Weight.FAILURE, f"{strong(f'{status.capitalize()}:')} {listing(labels)}. {reason}")
        for delta in self._comparison.unpaired:
            if delta.reason is Reason.VARIANT_GONE:
                what = "is gone from the matrix"
            elif delta.max_size is None:
                what = "is new, and has nothing to compare with"
            else:
                subject = "It" if delta.name == TOTAL else f"Its {code(delta.name)}"
                sizes = f"{phrases.amount('size', delta.head)}, past max_size, {phrases.amount('size', delta.max_size)}"
                what = f"is new. {subject} is {sizes}"
            yield marked(delta, f"the variant {code(delta.variant)} {what}.", Weight.FACT)

    def _missing(self) -> Iterator[Finding]:
        gone = []
        files: dict[tuple[str, bool], list[Delta]] = defaultdict(list)
        for pair, delta in lost_results(self._comparison):
            if delta.metric == "size":
                files[phrases.who(self._comparison, [pair]), delta.accepted].append(delta)
            else:
                gone.append((pair, delta))
        for (who, _), deltas in files.items():
            names = listing([code(delta.name) for delta in deltas], _MOST_MISSING)
            yield marked(deltas[0], f"{who} no longer builds {names}.", Weight.WORSE)
        for pair, delta in gone[:_MOST_MISSING]:
            name, who = code(self._test_name(delta.name)), phrases.who(self._comparison, [pair])
            if delta.reason is Reason.NOT_IN_NEW_RESULTS:
                text = f"{name} is missing from the new results."
            elif pair.head.build and delta.problem and delta.problem.status == "incorrect":
                text = f"{name} passed on the base, but not on {who}: {_why_missing(delta)}."
            elif pair.head.build:
                text = f"{name} ran on the base, but not on {who}: {_why_missing(delta)}."
            else:
                text = f"{name} had a result, and now has none: {_why_missing(delta)}."
            yield marked(delta, text, Weight.WORSE)
        if rest := gone[_MOST_MISSING:]:
            yield marked(rest[0][1], f"{len(rest):,} more are missing, listed in the JSON.", Weight.WORSE)

    def _broken_tests(self) -> Iterator[Finding]:
        alike = defaultdict(list)
        for key, outcome in self._comparison.outcomes.items():
            for test, cell in self._comparison.measurements.problems(key).items():
                if cell.status not in ("skipped", "incorrect") and self._comparison.measurements.is_test(test):
                    alike[test, describe_problem(cell)].append(code(outcome.entry.label))
        for (test, problem), labels in alike.items():
            yield Finding(
                Weight.OVER_BUDGET, f"{code(self._test_name(test))} has no result in {listing(labels)}: {problem}."
            )

    def _past_max_size(self) -> Iterator[Finding]:
        """Yield a finding for each variant of a matrix that a gate would fail for its size."""
        for outcome in self._comparison.outcomes.values():
            sizes = size_deltas(None, outcome.good_build, self._manifest.budgets, outcome.entry.id)
            for delta in (held_to_budget(size, self._manifest) for size in sizes):
                if delta.max_size is not None:
                    label = code(outcome.entry.label)
                    subject = label if delta.name == TOTAL else f"{code(delta.name)} of {label}"
                    size, limit = (phrases.amount("size", amount) for amount in (delta.head, delta.max_size))
                    yield Finding(Weight.OVER_BUDGET, f"{subject} is {strong(size)}, past max_size, {limit}.")

    def _ways_to_fit(self) -> Iterator[Finding]:
        """Yield the advice for the variants that are past max_size, of which the first few are enough."""
        heads = [outcome for outcome in self._comparison.outcomes.values() if outcome.entry.side == "head"]
        for outcome, advice in islice(advice_past_the_limit(heads, self._manifest), _MOST_ADVICE):
            which = f"{code(outcome.entry.label)}: " if len(heads) > 1 else ""
            yield Finding(Weight.OVER_BUDGET, which + advice_sentence(advice))

    def _per_pair(self, sentences: Callable[[Pair], Iterator[tuple[Delta | None, str, Weight]]]) -> Iterator[Finding]:
        """Each sentence has {who} in it, so that variants with the same one are named together."""
        alike: dict[tuple[str, Weight], tuple[Delta | None, list[Pair]]] = {}
        for pair in self._comparison.pairs:
            for delta, text, weight in sentences(pair):
                alike.setdefault((text, weight), (delta, []))[1].append(pair)
        for (text, weight), (delta, pairs) in alike.items():
            sentence = text.replace("{who}", phrases.who(self._comparison, pairs), 1)
            yield (marked(delta, sentence, weight) if delta else Finding(weight, phrases.capitalised(sentence)))

    def _coverage(self, pair: Pair) -> Iterator[tuple[Delta | None, str, Weight]]:
        alike = defaultdict(list)
        for delta in (delta for delta in pair.of("coverage") if delta.reason is not Reason.UNREAD):
            if delta.verdict is not Verdict.SAME or (self._manifest.gpus and delta.head in ("none", "partial")):
                alike[delta.verdict, delta.head, delta.accepted, tuple(delta.kernels[:_KERNELS_TO_MATCH])].append(delta)
        for (verdict, level, _, _), deltas in alike.items():
            gpus, first = listing([describe(delta.name) for delta in deltas], most=8), deltas[0]
            kernels = _kernel_list(first.kernels)
            if verdict is Verdict.BETTER:
                how = {"native": "native code", "jit": "cover through JIT", "partial": "partial cover"}[str(level)]
                gain = "gains" if len(deltas) == 1 else "gain"
                yield first, f"with {{who}}, {gpus} {gain} {how}.", Weight.BETTER
            elif verdict is Verdict.CHANGED and level != "jit":
                continue  # the stubs that it gets have a sentence of their own
            elif verdict is Verdict.CHANGED:
                yield (
                    first,
                    f"with {{who}}, {gpus} must compile PTX at first use, in place of native code.",
                    Weight.WARNING,
                )
            else:
                cannot = "can no longer" if verdict is Verdict.WORSE else "still cannot"
                what = "any kernel" if level == "none" else kernels
                where = _files_without_cover(pair, first.name)
                yield first, f"with {{who}}, {gpus} {cannot} run {what}{where}.", Weight.WORSE
        for (name, level), lost in pair.alternatives_without_cover.items():
            gpus, what = listing(list(map(describe, lost)), most=8), "any" if level == "none" else "every"
            text = f"with {{who}}, {gpus} can no longer run {what} kernel of {code(name)}, but can an alternative's."
            yield None, text, Weight.WARNING
        build = pair.base.good_build and pair.head.good_build
        if build and self._manifest.gpus and (idle := unused_targets(build.binary, self._manifest.gpus)):
            yield None, f"no GPU in gate.gpus uses {listing(idle, 8)} of {{who}}.", Weight.FACT

    def _device_code(self, pair: Pair) -> Iterator[tuple[Delta | None, str, Weight]]:
        deltas = pair.of("device_code")
        if changed := [delta.name for delta in deltas if delta.verdict is Verdict.CHANGED]:
            names = list(dict.fromkeys(change.name for change in pair.kernels if change.head))
            gone = len({change.name for change in pair.kernels} - set(names))
            what = f"{_kernel_list(names)} changed" if names else f"{counted(gone, 'kernel')} went"
            needs = ""
            if names and not self._ran_on_gpu:
                needs = " It needs a GPU run." if len(names) == 1 else " They need a GPU run."
            yield None, f"device code differs in {{who}}, for {listing(changed)}: {what}.{needs}", Weight.WARNING
        elif any(delta.verdict is Verdict.SAME for delta in deltas) and not any(h.harms for h in pair.hazards):
            scope = ", for the targets that both sides have" if self._targets_differ else ""
            yield None, f"device code is the same in {{who}}{scope}.", Weight.FACT
        added = [delta.name for delta in deltas if delta.verdict is Verdict.ADDED]
        if added and self._comparison.judges:
            needs = "" if self._ran_on_gpu else " Only a GPU run can tell how that performs."
            yield None, f"there is new device code in {{who}}, for {listing(added, 8)}.{needs}", Weight.FACT

    def _needs_and_flags(self, pair: Pair) -> Iterator[tuple[Delta | None, str, Weight]]:
        told = {subject for hazard in pair.hazards for subject in hazard.subjects}
        has_driver_hazard = any(hazard.kind is HazardKind.DRIVER for hazard in pair.hazards)
        if needs := [
            need for need in pair.needs if need not in told and not (has_driver_hazard and need == pair.driver)
        ]:
            yield None, f"to load {{who}}, a machine now needs {listing(needs, 6)}.", Weight.WARNING
        if pair.flags and self._comparison.judges and not any(d.verdict is Verdict.WORSE for d in pair.of(*CALL_TIMES)):
            yield None, f"the compiler commands of {{who}} {phrases.flag_list(pair.flags)}.", Weight.FACT

    def _idle_patterns(self) -> Iterator[Finding]:
        """Yield a finding for each override and each pattern of --accept that had no effect."""
        comparison = self._comparison
        deltas = [*comparison.deltas, *comparison.account.unchecked]
        for name, variant in idle_overrides(self._manifest, deltas) if comparison.judges else []:
            keys = [
                f"{key} {code(pattern)}" for key, pattern in (("name", name), ("variant", variant)) if pattern != "*"
            ]
            yield Finding(Weight.WARNING, f"The override for {listing(keys)} matches nothing.")
        for pattern in self._manifest.accepted:
            if pattern == "max_size":
                named = [delta for delta in deltas if delta.max_size is not None]
            else:
                named = [delta for delta in deltas if accepting([pattern], delta)]
            hazards = [h for pair in comparison.pairs for h in pair.hazards if waives(pattern, h, pair.head.entry.id)]
            if any(hazard.accepted for hazard in hazards):
                continue
            if not (named or hazards or pattern in list(HazardKind)):
                yield Finding(Weight.WARNING, f"--accept {code(pattern)} matches nothing, so it matched no regression.")
            elif not any(delta.accepted for delta in named):
                yield Finding(Weight.FACT, f"--accept {code(pattern)} matched no regression.")

    def _skipped(self) -> Iterator[Finding]:
        comparison = self._comparison
        told = {delta.name for delta in comparison.account.unchecked}
        skipped = defaultdict(set)
        for key in comparison.outcomes:
            for test, cell in comparison.measurements.problems(key).items():
                if cell.status == "skipped" and test not in told:
                    skipped[cell.reason].add(test)
        if len(skipped) > _MOST_SKIP_REASONS:
            skipped = defaultdict(set, {f"skipped, for {len(skipped):,} reasons": set().union(*skipped.values())})
        for reason, tests in skipped.items():
            yield Finding(Weight.WARNING, f"{counted(len(tests), 'test')} not measured: {str(reason).rstrip('.')}.")

    def _build_notes(self) -> Iterator[Finding]:
        comparison = self._comparison
        notes = defaultdict(list)
        for outcome in comparison.outcomes.values():
            if not outcome.build or outcome.entry.side != "head":
                continue
            for note in outcome.build.notes:
                notes[note].append(code(outcome.entry.label))
            if programs := [code(program.name) for program in outcome.build.unmeasured_programs]:
                note = f"Only libraries are measured. To measure {listing(programs)} too, set project.artifacts."
                notes[note].append(code(outcome.entry.label))
        yield from (Finding(Weight.FACT, f"{listing(labels)}: {note}") for note, labels in notes.items())
