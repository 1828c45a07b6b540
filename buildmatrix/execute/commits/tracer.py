"""Traces what differs between two commits to a commit, to the tools, or else to a range of commits."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator

from buildmatrix.errors import InputError
from buildmatrix.execute.commits.ancestry import branches_merged, describe, line_of_descent
from buildmatrix.execute.commits.measurer import Measurement, Measurer, Point
from buildmatrix.execute.experiments.commit_recipe import repository_for
from buildmatrix.execute.progress import say
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.search.culprits import Purpose
from buildmatrix.judge.search.regressions import (
    Regressions,
    TracedRegression,
    can_tell,
    failed_variants,
    leanings_in,
    searched_together,
    shown_in,
)
from buildmatrix.judge.search.searches import Signal, Suspect, find_suspects, signal_of, stretches_beside
from buildmatrix.results.nights import SignalCause


class Tracer:
    """Searches for what `find` picks out of a comparison. No step is begun after the time limit."""

    def __init__(
        self,
        measurer: Measurer,
        find: Callable[[Comparison], Regressions],
        seconds: float = math.inf,
        likely: str | None = None,
    ) -> None:
        """`likely` is the commit to try first."""
        self.measurer, self._find, self._likely = measurer, find, likely
        self._repository = repository_for(measurer.terms.checkout)
        self._seconds_left, self._deadline = seconds, 0.0
        self._measured: dict[tuple[Point, Point], tuple[set[Signal], Measurement]] = {}
        self._origin: Point | None = None
        self._broken_in_the_end: set[str] = set()
        self._last_fault = ""
        self.unusable: dict[str, str] = {}  # the commits that could not be measured, and why
        self.ran_out_of_time = False

    def trace(self, start: Point, end: Point, ends: Measurement, regressions: Regressions) -> list[TracedRegression]:
        """Return at least one trace for each regression that `ends` shows between two points."""
        self._deadline = time.monotonic() + self._seconds_left
        self._origin, self._broken_in_the_end = start, failed_variants(ends.comparison)
        traces: list[TracedRegression] = []
        for group in searched_together(regressions):
            self._measured[start, end] = set(group), ends
            found = list(self._search(start, end, group))
            traced = {signal_of(trace.regression.delta) for trace in found}
            rest = {signal: one for signal, one in group.items() if signal not in traced}
            traces += found + _over_a_range(
                SignalCause.RANGE if self.ran_out_of_time else SignalCause.CREEP, start, end, ends, rest
            )
        self._seconds_left = self._deadline - time.monotonic()
        return traces

    def _shown(self, measurement: Measurement | None, wanted: Regressions) -> Regressions:
        return shown_in(self._find(measurement.comparison), wanted) if measurement else {}

    def _leads(self, measurement: Measurement, wanted: Regressions) -> frozenset[Signal]:
        return frozenset({*self._shown(measurement, wanted), *leanings_in(measurement.comparison, wanted)})

    def _search(self, start: Point, end: Point, regressions: Regressions) -> Iterator[TracedRegression]:
        line = self._line(start, end)

        def split(
            before: int, middle: int, after: int, signals: frozenset[Signal]
        ) -> tuple[frozenset[Signal], frozenset[Signal]] | None:
            say(f"{after - before} commits left in this range; trying {line[middle].commit[:12]}.")
            wanted = {signal: regressions[signal] for signal in signals}
            first = self._measure(line[before], line[middle], wanted)
            second = first and self._measure(line[middle], line[after], wanted)
            if not (first and second):
                self.unusable[line[middle].commit] = self._last_fault
                return None
            return self._leads(first, wanted), self._leads(second, wanted)

        likely = next((index for index, point in enumerate(line) if point == Point(self._likely or "")), None)
        suspects = list(find_suspects(len(line), frozenset(regressions), split, likely, self._has_time))
        blamed: dict[Signal, list[Suspect]] = defaultdict(list)
        for suspect in sorted((s for s in suspects if not s.is_gradual), key=lambda suspect: suspect.after):
            before, after = line[suspect.before], line[suspect.after]
            wanted = {signal: regressions[signal] for signal in regressions if signal in suspect.signals}
            for evidence, shown in self._proofs(before, after, wanted):
                for signal in shown:
                    blamed[signal].append(suspect)
                if suspect.after - suspect.before == 1:
                    yield from self._blame(before, after, evidence, shown)
                else:
                    yield from _over_a_range(SignalCause.RANGE, before, after, evidence, shown)
        # A culprit does not excuse the creep before or after it.
        for (first, last), signals in stretches_beside(blamed, len(line)).items():
            wanted = {signal: regressions[signal] for signal in signals}
            rest = self._measure(line[first], line[last], wanted) if self._has_time() else None
            if rest:
                yield from _over_a_range(SignalCause.CREEP, line[first], line[last], rest, self._shown(rest, wanted))

    def _line(self, start: Point, end: Point) -> list[Point]:
        """List the points from start to end. A change of tools is a step of its own, before the first commit."""
        is_one_commit = start.commit == end.commit
        commits = [end.commit] if is_one_commit else line_of_descent(self._repository, start.commit, end.commit)
        return [*([start] if start.old_locks else []), *map(Point, commits)]

    def _proofs(self, before: Point, after: Point, wanted: Regressions) -> Iterator[tuple[Measurement, Regressions]]:
        """Yield the measurements that prove regressions in a range. A noisy one needs fresh processes."""
        for is_second_try in (False, True):
            if is_second_try and not (wanted and self._has_time()):
                return
            is_noisy = any(regression.is_noisy for regression in wanted.values())
            evidence = self._measure(before, after, wanted, "confirm" if is_noisy and self._has_time() else "step")
            if evidence and (shown := self._shown(evidence, wanted)):
                yield evidence, shown
                wanted = {signal: one for signal, one in wanted.items() if signal not in shown}

    def _blame(
        self, before: Point, after: Point, evidence: Measurement, shown: Regressions
    ) -> Iterator[TracedRegression]:
        """Yield the traces for one step. A merge is blamed only for what no commit of its branches shows."""
        is_a_commit = before.commit != after.commit
        inside = list(self._search_merged(before, after, shown)) if is_a_commit else []
        yield from inside
        explained = {signal_of(trace.regression.delta) for trace in inside}
        commit = describe(self._repository, after.commit) if is_a_commit else None
        for signal, regression in shown.items():
            if signal not in explained:
                tools = evidence.tool_changes.get(signal.variant, [])
                cause = (
                    SignalCause.TOOLS if not is_a_commit or (tools and evidence.has_one_source) else SignalCause.COMMIT
                )
                yield TracedRegression(regression, cause, before.commit, after.commit, commit, evidence.step, tools)

    def _search_merged(self, parent: Point, merge: Point, wanted: Regressions) -> Iterator[TracedRegression]:
        for fork, tip in branches_merged(self._repository, parent.commit, merge.commit):
            ends = self._measure(Point(fork), Point(tip), wanted) if self._has_time() else None
            if ends and (shown := self._shown(ends, wanted)):
                found = self._search(Point(fork), Point(tip), shown)
                yield from (trace for trace in found if trace.commit)

    def _measure(
        self, before: Point, after: Point, wanted: Regressions, purpose: Purpose = "step"
    ) -> Measurement | None:
        """Return two points compared, or None if one of them is too broken to tell."""
        watched, known = self._measured.get((before, after), (set(), None))
        if known and purpose == "step" and watched >= wanted.keys():
            return known
        try:
            measurement = self.measurer.measure(purpose, before, after, wanted, origin=self._origin)
        except InputError as error:
            say(str(error))
            self._last_fault = str(error)
            return None
        if not can_tell(measurement.comparison, wanted, self._broken_in_the_end):
            broken = (outcome for outcome in measurement.comparison.outcomes.values() if outcome.reason)
            self._last_fault = next((f"{o.status}: {o.reason}" for o in broken), "a benchmark has no result")
            return None
        self._measured[before, after] = set(wanted), measurement
        return measurement

    def _has_time(self) -> bool:
        self.ran_out_of_time |= time.monotonic() >= self._deadline
        return not self.ran_out_of_time


def _over_a_range(
    cause: SignalCause, good: Point, bad: Point, evidence: Measurement, shown: Regressions
) -> list[TracedRegression]:
    return [TracedRegression(one, cause, good.commit, bad.commit, evidence=evidence.step) for one in shown.values()]
