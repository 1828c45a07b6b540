"""A comparison in plain sentences, the most important first."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from buildmatrix.hazard_kinds import HazardKind
from buildmatrix.judge.advice.question import advice_past_the_limit
from buildmatrix.judge.budgets import accepting, held_to_budget, idle_overrides
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.costs.sizes import size_deltas
from buildmatrix.judge.delta import TOTAL, Delta, Reason, Verdict
from buildmatrix.judge.hazards.ruling import waives
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.summaries.changes import lost_results
from buildmatrix.judge.summaries.common_causes import FLAGS
from buildmatrix.judge.variants.cells import describe_problem
from buildmatrix.judge.variants.outcomes import Outcome
from buildmatrix.metrics import CALL_TIMES
from buildmatrix.report import phrases
from buildmatrix.report.findings.advice import advice_sentence
from buildmatrix.report.findings.answers import answer_findings
from buildmatrix.report.findings.build_time import baseline_time
from buildmatrix.report.findings.changes import change_findings, thread_findings
from buildmatrix.report.findings.cover import CoverSentences
from buildmatrix.report.findings.gpu_findings import gpu_findings
from buildmatrix.report.findings.hazards import hazard_findings
from buildmatrix.report.findings.loading import torch_findings, unread_findings
from buildmatrix.report.findings.own_settings import own_settings_findings
from buildmatrix.report.findings.per_pair import Sentence, told_for_each_pair
from buildmatrix.report.findings.recordings import recording_findings
from buildmatrix.report.findings.result_files import result_findings
from buildmatrix.report.findings.unchecked import unchecked_findings
from buildmatrix.report.phrases import UNCHECKED, Finding, Weight, marked
from buildmatrix.report.render.document import code, counted, listing, strong

_MOST_MISSING = 20
_MOST_ADVICE = 3
_MOST_SKIP_REASONS = 5


def findings(comparison: Comparison) -> list[Finding]:
    """Return every finding of a comparison, the gravest first."""
    return sorted(_Findings(comparison).all(), key=lambda finding: finding.weight)


def _why_missing(delta: Delta) -> str:
    if not (delta.problem and delta.problem.status == "skipped"):
        return delta.note or ""
    return f"skipped: {str(delta.problem.reason).removeprefix('skipped: ')}"


class _Findings:
    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._manifest = comparison.run.manifest
        self._test_name = phrases.TestNames(comparison)
        self._cover = CoverSentences(comparison)

    def all(self) -> Iterator[Finding]:
        """Yield every finding, in the order that holds among those of one weight."""
        yield from self._failures()
        yield from hazard_findings(self._comparison)
        yield from told_for_each_pair(self._comparison, self._cover.of_gpus)
        yield from change_findings(self._comparison, self._test_name)
        yield from self._missing() if self._comparison.judges else self._broken_tests()
        yield from [] if self._comparison.judges else self._past_max_size()
        yield from self._ways_to_fit()
        yield from own_settings_findings(self._comparison)
        yield from unchecked_findings(self._comparison, self._test_name)
        yield from thread_findings(self._comparison, self._test_name)
        yield from answer_findings(self._comparison, self._test_name)
        yield from gpu_findings(self._comparison, self._test_name)
        yield from told_for_each_pair(self._comparison, self._cover.of_device_code)
        yield from told_for_each_pair(self._comparison, self._needs_and_flags)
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
            alike[f"{outcome.status.capitalize()}{self._side_of(outcome)}:", outcome.reason].append(outcome)
        is_alone = self._comparison.judges and len(self._comparison.pairs) == len(self._comparison.outcomes) / 2 == 1
        for (title, reason), outcomes in alike.items():
            who = "" if is_alone else f" {listing([code(outcome.entry.label) for outcome in outcomes])}."
            log = f" Log: {code(outcomes[0].log)}" if outcomes[0].log else ""
            yield Finding(Weight.FAILURE, f"{strong(title)}{who} {reason}{log}")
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

    def _side_of(self, failure: Outcome) -> str:
        """Return the words that say whether a gate's base is broken in the same way."""
        bases = [pair.base for pair in self._comparison.pairs if pair.head.entry == failure.entry]
        if self._manifest.kind != "gate" or not bases:
            return ""
        return (
            " on both sides" if (bases[0].status, bases[0].reason) == (failure.status, failure.reason) else " on head"
        )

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
            yield marked(deltas[0], f"{who} no longer builds {names}.", Weight.WORSE, also=deltas)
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
            finding = marked(delta, text, Weight.WORSE, ("missing", _why_missing(delta)))
            yield replace(finding, brief=f"The same goes for {name}.")
        if rest := gone[_MOST_MISSING:]:
            deltas, text = [delta for _, delta in rest], f"{len(rest):,} more are missing, listed in the JSON."
            yield marked(deltas[0], text, Weight.WORSE, ("missing", _why_missing(deltas[0])), deltas)

    def _broken_tests(self) -> Iterator[Finding]:
        alike = defaultdict(list)
        for key, outcome in self._comparison.outcomes.items():
            for test, cell in self._comparison.measurements.problems(key).items():
                if cell.status not in ("skipped", "incorrect") and self._comparison.measurements.is_test(test):
                    alike[test, describe_problem(cell)].append(code(outcome.entry.label))
        for (test, problem), labels in alike.items():
            name = code(self._test_name(test))
            text = f"{name} has no result in {listing(labels)}: {problem}."
            yield Finding(Weight.OVER_BUDGET, text, ("missing", problem), f"Nor has {name}.")

    def _past_max_size(self) -> Iterator[Finding]:
        """Yield a finding for each variant of a matrix that a gate would fail for its size."""
        for outcome in self._comparison.outcomes.values():
            sizes = size_deltas(None, outcome.good_build, self._manifest.budgets, outcome.entry.id)
            for delta in (held_to_budget(size, self._manifest) for size in sizes):
                if delta.max_size is not None:
                    label = code(outcome.entry.label)
                    subject = label if delta.name == TOTAL else f"{code(delta.name)} of {label}"
                    size, limit = (phrases.amount("size", amount) for amount in (delta.head, delta.max_size))
                    yield Finding(
                        Weight.OVER_BUDGET, f"{subject} is {strong(size)}, past max_size, {limit}.", "max_size"
                    )

    def _ways_to_fit(self) -> Iterator[Finding]:
        """Yield the advice for the variants that are past max_size, of which the first few are enough."""
        heads = [outcome for outcome in self._comparison.outcomes.values() if outcome.entry.side == "head"]
        for outcome, advice in islice(advice_past_the_limit(heads, self._manifest), _MOST_ADVICE):
            which = f"{code(outcome.entry.label)}: " if len(heads) > 1 else ""
            yield Finding(Weight.OVER_BUDGET, which + advice_sentence(advice))

    def _needs_and_flags(self, pair: Pair) -> Iterator[Sentence]:
        told = {subject for hazard in pair.hazards for subject in hazard.subjects}
        has_driver_hazard = any(hazard.kind is HazardKind.DRIVER for hazard in pair.hazards)
        if needs := [
            need for need in pair.needs if need not in told and not (has_driver_hazard and need == pair.driver)
        ]:
            yield Sentence(f"to load {{who}}, a machine now needs {listing(needs, 6)}.", Weight.WARNING)
        if pair.flags and self._comparison.judges and not any(d.verdict is Verdict.WORSE for d in pair.of(*CALL_TIMES)):
            # Where something else is worse, this may be why.
            weight = Weight.BETTER if any(d.verdict is Verdict.WORSE for d in pair.deltas) else Weight.FACT
            yield Sentence(f"the compiler commands of {{who}} {phrases.flag_list(pair.flags)}.", weight, FLAGS)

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
                yield Finding(Weight.WARNING, f"--accept {code(pattern)} matches nothing. Check its spelling.")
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
            text = f"{counted(len(tests), 'test')} not measured: {str(reason).rstrip('.')}."
            yield Finding(Weight.WARNING, text, UNCHECKED)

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
