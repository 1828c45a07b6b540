"""Traces a night's regressions to a commit, to the tools, or else to a range of commits."""

import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute.bisect.ancestry import branches_merged, describe, line_of_descent
from buildmatrix.execute.progress import say
from buildmatrix.execute.tracking.measurer import Measurement, Measurer, Point
from buildmatrix.judge.bisect.searches import Signal, Suspect, find_suspects, signal_of, stretches_beside
from buildmatrix.judge.tracking.regressions import (
    Regressions,
    can_tell,
    leads_in,
    searched_together,
    shown_in,
)
from buildmatrix.judge.tracking.tracked import Trace
from buildmatrix.results.nights import Cause, TrackedCommit


class Tracer:
    """Bisects for one night. No step is begun after the time limit."""

    def __init__(self, measurer: Measurer, repository: Path, seconds: float, last_quiet: str) -> None:
        self._measurer, self._repository, self._last_quiet = measurer, repository, last_quiet
        self._seconds_left, self._deadline = seconds, 0.0
        self._measured: dict[tuple[Point, Point], tuple[set[Signal], Measurement]] = {}
        self.unusable: set[str] = set()  # the commits that could not be measured
        self.ran_out_of_time = False

    def trace(self, start: Point, ends: Measurement, regressions: Regressions) -> list[Trace]:
        """Return at least one trace for each regression that `ends` shows between `start` and tonight."""
        self._deadline = time.monotonic() + self._seconds_left
        traces = [trace for group in searched_together(regressions) for trace in self._trace_group(start, ends, group)]
        self._seconds_left = self._deadline - time.monotonic()
        return traces

    def _trace_group(self, start: Point, ends: Measurement, regressions: Regressions) -> list[Trace]:
        end = self._measurer.tonight
        self._measured[start, end] = set(regressions), ends
        traces = list(self._search(start, end, regressions))
        traced = {signal_of(trace.regression.delta) for trace in traces}
        cause = Cause.RANGE if self.ran_out_of_time else Cause.CREEP
        whole = [regression for signal, regression in regressions.items() if signal not in traced]
        return traces + [Trace(one, cause, start.commit, end.commit, evidence=ends.comparison) for one in whole]

    def _search(self, start: Point, end: Point, regressions: Regressions) -> Iterator[Trace]:
        line = self._line(start, end)

        def split(
            before: int, middle: int, after: int, signals: frozenset[Signal]
        ) -> tuple[frozenset[Signal], frozenset[Signal]] | None:
            say(f"{after - before} commits left in this range; trying {line[middle].commit[:12]}.")
            wanted = {signal: regressions[signal] for signal in signals}
            first = self._measure(line[before], line[middle], wanted)
            second = first and self._measure(line[middle], line[after], wanted)
            if not (first and second):
                self.unusable.add(line[middle].commit)
                return None
            return leads_in(first.comparison, wanted), leads_in(second.comparison, wanted)

        # Nothing was over budget on the last night, so what follows it is the likeliest place.
        likely = line.index(Point(self._last_quiet)) if Point(self._last_quiet) in line else None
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
                    yield from _over_a_range(Cause.RANGE, before, after, evidence, shown)
        # A culprit does not excuse the creep before or after it.
        for (first, last), signals in stretches_beside(blamed, len(line)).items():
            wanted = {signal: regressions[signal] for signal in signals}
            rest = self._measure(line[first], line[last], wanted) if self._has_time() else None
            if rest:
                yield from _over_a_range(Cause.CREEP, line[first], line[last], rest, shown_in(rest.comparison, wanted))

    def _line(self, start: Point, end: Point) -> list[Point]:
        """List the points from start to end. A change of tools is a step of its own, before the first commit."""
        is_one_commit = start.commit == end.commit
        commits = [end.commit] if is_one_commit else line_of_descent(self._repository, start.commit, end.commit)
        return [*([start] if start.old_locks else []), *map(Point, commits)]

    def _proofs(self, before: Point, after: Point, wanted: Regressions) -> Iterator[tuple[Measurement, Regressions]]:
        """Yield the measurements that prove regressions in a range. A mere lead gets one more, in fresh processes."""
        for is_second_try in (False, True):
            if is_second_try and not (wanted and self._has_time()):
                return
            evidence = self._measure(before, after, wanted, afresh=is_second_try)
            if evidence and (shown := shown_in(evidence.comparison, wanted)):
                yield evidence, shown
                wanted = {signal: one for signal, one in wanted.items() if signal not in shown}

    def _blame(self, before: Point, after: Point, evidence: Measurement, shown: Regressions) -> Iterator[Trace]:
        """Yield the traces for one step. A merge is blamed only for what no commit of its branches shows."""
        is_a_commit = before.commit != after.commit
        inside = list(self._search_merged(before, after, shown)) if is_a_commit else []
        yield from inside
        explained = {signal_of(trace.regression.delta) for trace in inside}
        commit = TrackedCommit(**asdict(describe(self._repository, after.commit))) if is_a_commit else None
        for signal, regression in shown.items():
            if signal not in explained:
                tools = evidence.tool_changes.get(signal.variant, [])
                cause = Cause.TOOLS if not is_a_commit or (tools and evidence.has_one_source) else Cause.COMMIT
                yield Trace(regression, cause, before.commit, after.commit, commit, evidence.comparison, tools)

    def _search_merged(self, parent: Point, merge: Point, wanted: Regressions) -> Iterator[Trace]:
        for fork, tip in branches_merged(self._repository, parent.commit, merge.commit):
            ends = self._measure(Point(fork), Point(tip), wanted) if self._has_time() else None
            if ends and (shown := shown_in(ends.comparison, wanted)):
                found = self._search(Point(fork), Point(tip), shown)
                yield from (trace for trace in found if trace.commit)

    def _measure(self, before: Point, after: Point, wanted: Regressions, afresh: bool = False) -> Measurement | None:
        """Return two points compared, or None if one of them is too broken to tell."""
        watched, known = self._measured.get((before, after), (set(), None))
        if known and not afresh and watched >= wanted.keys():
            return known
        try:
            measurement = self._measurer.measure(before, after, wanted)
        except InputError as error:
            say(str(error))
            return None
        if not can_tell(measurement.comparison, wanted):
            return None
        self._measured[before, after] = set(wanted), measurement
        return measurement

    def _has_time(self) -> bool:
        self.ran_out_of_time |= time.monotonic() >= self._deadline
        return not self.ran_out_of_time


def _over_a_range(cause: Cause, good: Point, bad: Point, evidence: Measurement, shown: Regressions) -> list[Trace]:
    return [Trace(one, cause, good.commit, bad.commit, evidence=evidence.comparison) for one in shown.values()]
