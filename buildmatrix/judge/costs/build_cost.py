"""Deltas of build time and build memory, each with an interval."""

import math
from collections.abc import Iterator
from functools import cached_property
from statistics import median

from buildmatrix.judge.budgets import threshold_for
from buildmatrix.judge.costs.matching import match
from buildmatrix.judge.costs.work import Work, are_one_build, has_unseen_compiles, weigh
from buildmatrix.judge.delta import TOTAL, Basis, Delta, Reason, Verdict
from buildmatrix.judge.rules.sequential import is_near_threshold
from buildmatrix.metrics import METRICS
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Build, Command

TIME, MEMORY = "build_time", "build_memory"
# The factors by which a CPU time may be off where nothing was paired.
_DOUBT = 2.0
_DOUBT_IN_ONE_RUN = 1.25
_DOUBT_IF_TRUSTED = 1.15  # `compare` is asked to set two runs side by side. This can clear head, and never blames it
_MEMORY_DOUBT, _THREADED_MEMORY_DOUBT = 1.01, 1.08
_FLOOR_BUILD_SECONDS = 2  # a smaller build is held to the budget of one this long
_CONFIRMATIONS = 3
USABLE_MEMORY = 0.8  # the share that compilers may take; the rest is for everything else


class BuildCosts:
    """The costs of the good builds of two variants."""

    def __init__(self, run: Run, base: str, head: str) -> None:
        self.base, self.head = run.builds[base], run.builds[head]
        self.study = run.study_of(base, head)
        self.matching = match(self.base, self.head)
        self.kind = run.manifest.kind
        self.variant = next(entry.id for entry in run.manifest.entries if entry.key == head)
        self.budgets = run.manifest.budgets

    @property
    def is_comparable(self) -> bool:
        """Return whether both builds recorded their work."""
        return bool(self.base.outside and self.head.outside and self.base.seconds and self.head.seconds)

    @property
    def do_the_same_work(self) -> bool:
        """Return whether the two are one build, or run the same compiler commands on the same files."""
        is_one = are_one_build(self.base, self.head)
        return is_one or 0 < len(self.matching.shared) == len(self.base.commands) == len(self.head.commands)

    @property
    def were_built_apart(self) -> bool:
        """Return whether two machines made the builds, and nothing relates their times.

        A gate trusts like hardware: each of its builds may run in a container of another name.
        """
        old, new = self.base.machine, self.head.machine
        if not (old and new) or self.study.times or self.do_the_same_work:
            return False
        return (old.cpu, old.cores) != (new.cpu, new.cores) or (old.identity != new.identity and self.kind != "gate")

    @property
    def pairable(self) -> list[int]:
        """Return those of head's own commands that can be timed beside one of the base's."""
        return [number for number in self.matching.partners if number not in self.study.failed]

    def work(self) -> Work:
        """Return the two builds' work, as far as the study has come."""
        own = [self.head.commands[number] for number in self.matching.own]
        theirs = [c for number, c in enumerate(self.base.commands) if number not in self._shared_in_the_base]
        is_one_run = len({command.timed_by for command in own + theirs}) <= 1
        doubt = _DOUBT_IN_ONE_RUN if is_one_run and not self._could_be_paired else _DOUBT
        return weigh(self.base, self.head, self.matching, self.study.times, doubt)

    @property
    def _could_be_paired(self) -> bool:
        return self.kind == "gate" and any(self.head.commands[number].sources for number in self.pairable)

    @cached_property
    def _shared_in_the_base(self) -> set[int]:
        return set(self.matching.shared.values())

    def verdict_on(self, metric: str, base: float, ratio: float, low: float, high: float) -> Verdict:
        """Return on which side of its budget an interval lies. A matrix has none, and asks only whether it moved."""
        row = METRICS[metric]
        threshold = row.notable if self.kind == "run" else threshold_for(self.budgets, metric, TOTAL, self.variant)
        floor = min(row.floor, _FLOOR_BUILD_SECONDS * threshold) if metric == TIME else row.floor
        limit = 1 + max(threshold, floor / base)
        proof = 1 + threshold / 2 if self.kind == "run" else 1 + threshold
        if ratio > limit and low > proof:
            return Verdict.WORSE
        if ratio < min(1 / (1 + threshold), 1 - floor / base) and high < 1 / proof:
            return Verdict.BETTER
        if self.kind == "run" and low > 0 and is_near_threshold(math.log(low), math.log(high), math.log(limit)):
            return Verdict.WORSE if ratio > 1 else Verdict.BETTER
        is_within = high <= limit and (self.kind != "run" or low >= 1 / limit)
        return Verdict.SAME if is_within else Verdict.INCONCLUSIVE

    def deltas(self) -> Iterator[Delta]:
        """Yield a delta for each cost that both sides' builds record."""
        if self.is_comparable:
            yield self._time()
            yield from self._memory()
        elif self.base.seconds and self.head.seconds:
            yield from self._of_whole_builds()

    def head_by_the_bases_clock(self) -> Build:
        """Return head's record with the costs that its deltas give, so that a report has one figure for each."""
        if not self.is_comparable or self.were_built_apart:
            return self.head
        work = self.work()
        commands = [_taking(c, seconds) for c, seconds in zip(self._heads_commands(), work.commands, strict=True)]
        times = {"seconds": work.head, "cpu": work.head - work.outside.idle, "outside": work.outside}
        return self.head.model_copy(update={"commands": commands, "peak_memory": self._heads_peak(), **times})

    def _heads_commands(self) -> list[Command]:
        """Return head's commands, in which those that the base has too take the base's memory."""
        commands = list(self.head.commands)
        for number, twin in self.matching.shared.items():
            commands[number] = commands[number].model_copy(update={"peak_memory": self.base.commands[twin].peak_memory})
        return commands

    def _heads_peak(self) -> int | None:
        unwrapped = self.head.outside.compiler_memory if self.head.outside else 0
        return max([unwrapped, *(command.peak_memory for command in self._heads_commands())]) or self.head.peak_memory

    def _delta(self, metric: str, base: float, head: float, low: float, high: float) -> Delta:
        verdict = self.verdict_on(metric, base, head / base, low, high)
        delta = Delta(self.variant, metric, TOTAL, base, head, verdict, head / base, low, high, len(self.study.times))
        if verdict is Verdict.INCONCLUSIVE:
            return delta._replace(reason=Reason.NEAR_BUILD_BUDGET)
        is_identical = self.do_the_same_work and base == head
        return delta._replace(basis=Basis.IDENTICAL if is_identical else Basis.MEASURED)

    def _time(self) -> Delta:
        work = self.work()
        delta = self._delta(TIME, work.base, work.head, work.low, work.high)
        if delta.verdict is Verdict.SAME and self._could_be_paired and not self.study.times:
            # The budget was cleared without a pair. That proves no change: the base's machine may have been any speed.
            return delta._replace(low=min(work.low, 1), high=max(work.high, 1))
        if delta.verdict is not Verdict.INCONCLUSIVE:
            return delta
        if self.kind == "compare" and not self.were_built_apart:
            low = max(work.low, work.ratio / _DOUBT_IF_TRUSTED)
            high = max(min(work.high, work.ratio * _DOUBT_IF_TRUSTED), work.best_high)
            if (cleared := self._delta(TIME, work.base, work.head, low, high)).verdict is Verdict.SAME:
                return cleared
        if self.kind == "run":
            return delta._replace(reason=Reason.NOISE)
        if self.verdict_on(TIME, work.base, work.ratio, work.best_low, work.best_high) is Verdict.INCONCLUSIVE:
            is_unseen = has_unseen_compiles(self.base, self.head)
            return delta._replace(reason=Reason.UNWRAPPED_COMPILER if is_unseen else Reason.OUTSIDE_THE_COMPILERS)
        return delta if self.study.times else delta._replace(reason=Reason.NOT_PAIRED)

    def _memory(self) -> Iterator[Delta]:
        commands = self._heads_commands()
        old, new = self.base.peak_memory, self._heads_peak()
        if not (old and new):
            return
        # How far a compile's parallel steps overlap differs from run to run, and an unwrapped one is only sampled.
        largest = [c for c in [*self.base.commands, *commands] if c.peak_memory in (old, new)]
        is_threaded = len(largest) < 2 or any(
            command.peak_memory > 1.5 * command.largest_process for command in largest
        )
        doubt = 1 if old == new else _THREADED_MEMORY_DOUBT if is_threaded else _MEMORY_DOUBT
        yield self._delta(MEMORY, old, new, new / old / doubt, new / old * doubt)._replace(samples=1)

    def _of_whole_builds(self) -> Iterator[Delta]:
        """Yield the deltas of builds that have only a wall time and their largest process."""
        values = {
            TIME: self.study.whole_builds or [(self.base.seconds or 0, self.head.seconds or 0)],
            MEMORY: [(self.base.peak_memory or 0, self.head.peak_memory or 0)],
        }
        for metric, pairs in values.items():
            old, new = (median(side) for side in zip(*pairs, strict=True))
            if not (old and new):
                continue
            ratios = [head / base for base, head in pairs]
            delta = self._delta(metric, old, old if self.do_the_same_work else new, min(ratios), max(ratios))
            if self.base.outside or self.head.outside:
                yield Delta(self.variant, metric, TOTAL, old, new, Verdict.NOT_MEASURED, reason=Reason.NOT_RECORDED)
            elif metric == MEMORY or len(pairs) >= _CONFIRMATIONS:
                yield delta._replace(samples=len(pairs))
            elif delta.verdict is Verdict.SAME or (delta.reads_lower and self.kind != "run"):
                yield delta._replace(verdict=Verdict.SAME, low=None, high=None, samples=len(pairs))
            else:
                unproved = delta._replace(verdict=Verdict.INCONCLUSIVE, reason=Reason.NOT_PAIRED, basis=None)
                yield unproved._replace(low=None, high=None, samples=len(pairs))


def _taking(command: Command, seconds: float) -> Command:
    factor = seconds / command.seconds if command.seconds else 1
    parts = {
        field: {name: part * factor for name, part in getattr(command, field).items()}
        for field in ("arch_seconds", "phase_seconds")
    }
    return command.model_copy(update={"seconds": seconds, **parts})


def job_count_that_fits(peak: int, memory: int) -> int:
    """Return how many compilers of this peak size fit in the memory, and at least 1."""
    return max(1, int(USABLE_MEMORY * memory // max(peak, 1)))


def arch_seconds(build: Build) -> dict[str, float]:
    """Return the compilers' seconds for each architecture that the build has, as sm_NN, and for "host"."""
    shipped = sorted({target.partition("_")[2] for target in build.binary.targets}, key=_number_of)
    seconds: dict[str, float] = {}
    for command in (command for command in build.commands if not command.unmeasured):
        # A link's own device code is for nvcc's default target, and is not shipped.
        for arch, spent in ((command.sources and command.arch_seconds) or {"host": command.seconds}).items():
            # PTX that is not shipped was a step on the way to a later target's code.
            later = (code for code in shipped if arch != "host" and _number_of(code) >= _number_of(arch) > 0)
            code = arch if arch in shipped else next(later, None)
            name = f"sm_{code}" if code else "host"
            seconds[name] = seconds.get(name, 0) + spent
    return seconds


def _number_of(code: str) -> int:
    digits = code.rstrip("af")
    return int(digits) if digits.isdigit() else 0
