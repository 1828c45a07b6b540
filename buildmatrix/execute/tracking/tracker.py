"""One night: measures a commit beside its reference, raises what got worse, and makes the history's record."""

import secrets
from dataclasses import asdict, replace
from datetime import UTC, datetime

from buildmatrix import __version__
from buildmatrix.execute.bisect.ancestry import describe
from buildmatrix.execute.experiments.commit_recipe import repository_for
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.progress import say
from buildmatrix.execute.tracking.ancestors import (
    commits_between,
    depth_of,
    has_lost_its_place,
    previous_night,
    reference_after,
)
from buildmatrix.execute.tracking.measurer import Measurement, Measurer, Point
from buildmatrix.execute.tracking.tool_locks import ToolLocks
from buildmatrix.execute.tracking.tracer import Tracer
from buildmatrix.judge.bisect.searches import Signal, signal_of
from buildmatrix.judge.conditions import machine_of
from buildmatrix.judge.delta import TOTAL
from buildmatrix.judge.tracking import drift
from buildmatrix.judge.tracking.against_records import (
    rebuilt,
    tool_differences,
    without_their_reference,
    worse_than_recorded,
)
from buildmatrix.judge.tracking.readings import change_of, tests_without_a_time, tracked_variant
from buildmatrix.judge.tracking.reference import (
    has_a_working_variant,
    improvements_in,
    lost_comparisons,
    reasons_to_move,
)
from buildmatrix.judge.tracking.regressions import (
    Regression,
    Regressions,
    is_among,
    regressions_in,
    shown_in,
    was_too_big_already,
)
from buildmatrix.judge.tracking.renames import renamed_benchmarks
from buildmatrix.judge.tracking.tracked import Trace, Tracked
from buildmatrix.matrix.recipe_file import RecipeFile
from buildmatrix.results.history import History
from buildmatrix.results.nights import Cause, Night, RaisedSignal, TrackedCommit, TrackedVariant


class Tracker:
    """Tracks one commit. It writes only locks to the history: the caller adds the night, with its report."""

    def __init__(
        self, workspace: Workspace, file: RecipeFile, history: History, commit: str, bisect_time: float, command: str
    ) -> None:
        self._project, self._repository, self._commit = file.name, repository_for(file), commit
        self._nights = history.read()
        self._previous = previous_night(self._repository, commit, self._nights)
        self._started = datetime.now(UTC)
        self._id = f"{self._started:%Y%m%dT%H%M%S}-{commit[:12]}-{secrets.token_hex(2)}"
        self._locks = ToolLocks(history, workspace.cache)
        workspace = replace(workspace, out=workspace.out / self._id)
        self._measurer = Measurer(workspace, file, commit, self._locks, command)
        last_quiet = self._previous.commit.hash if self._previous else commit
        self._tracer = Tracer(self._measurer, self._repository, bisect_time, last_quiet)
        self._notes: list[str] = []
        self._unconfirmed = 0

    def track(self) -> Tracked:
        """Measure the commit, unless the history has it as it would be measured now."""
        if self._previous is None:
            return self._first_night()
        if self._is_a_repeat_of(self._previous):
            return Tracked(self._previous, None, None)
        return self._night_beside(reference_after(self._previous, self._nights))

    def _is_a_repeat_of(self, previous: Night) -> bool:
        is_whole = not (previous.failures or previous.unchecked)
        if not (is_whole and (previous.commit.hash, previous.setup) == (self._commit, self._measurer.setup_digest)):
            return False
        # Only a build shows which tools a machine or an image has.
        sizes = [Signal(variant, "size", TOTAL) for variant in self._measurer.jobs]
        outcomes = self._measurer.measure(None, self._measurer.tonight, sizes).comparison.outcomes
        tools = {key: outcome.good_build and outcome.good_build.tools for key, outcome in outcomes.items()}
        return tools == {
            variant.id: variant.tools for variant in previous.variants if variant.id in self._measurer.jobs
        }

    def _first_night(self) -> Tracked:
        alone = self._measurer.measure(None, self._measurer.tonight)
        found = regressions_in(alone.comparison).values()
        traces = self._not_raised_before([Trace(one, Cause.LIMIT, self._commit, self._commit) for one in found])
        night = self._night(alone, traces)
        untimed = list(tests_without_a_time(alone.comparison))
        self._notes += untimed
        if has_lost_its_place(self._repository, self._commit, self._nights):
            night.gaps.append(
                "No tracked commit leads to this one, as after a force-push, so it was compared with none of them."
            )
        night.is_reference, night.unchecked = has_a_working_variant(alone.comparison), len(untimed)
        return Tracked(night, None, alone.comparison, traces, self._notes)

    def _night_beside(self, reference: Night) -> Tracked:
        say(f"Measuring {self._commit[:12]} beside the reference, {reference.commit.hash[:12]}.")
        start, tonight = self._beside(reference, None)
        comparison = tonight.comparison
        traces = self._traced(start, tonight, regressions_in(comparison))
        can_be_reference = has_a_working_variant(comparison)
        if can_be_reference:  # or else every night would raise these, until one could
            traces += self._traces_from_record(reference, tonight)

        renames = renamed_benchmarks(reference.benchmarks, self._measurer.benchmarks)
        owed = drift.under_tonights_names(reference.drift, tonight.former_ids, renames)
        rechecks = []
        for since, watched in drift.due_for_a_recheck(owed, comparison, _signals_of(traces)).items():
            if origin := next((night for night in self._nights if night.id == since), None):
                recheck, crept = self._recheck(origin, watched, _signals_of(traces))
                rechecks.append(recheck)
                traces += crept

        comparison.account.unchecked = drift.still_unchecked(comparison, rechecks)
        news = self._not_raised_before(traces)
        night = self._night(tonight, news)
        night.reference = reference.id
        improvements = improvements_in(comparison)
        night.improvements = [change_of(delta) for delta in improvements]
        reasons = ["it has a signal" if news else "it has what was raised before"] if traces else []
        reasons += ["something got better"] if improvements else []
        reasons += reasons_to_move(comparison, night.variants, reference)
        if drift.fills_a_gap(owed, rechecks):
            self._notes.append("What the reference has no result for was compared with an earlier reference.")
            reasons.append("it has a result that the reference lacks")
        if reasons and can_be_reference:
            # A benchmark that is lost may come back, and is then held to the time that it had.
            settled = _signals_of([trace for trace in traces if not trace.regression.is_lost_benchmark])
            settled |= {signal_of(delta) for delta in improvements}
            night.is_reference = True
            night.gaps = list(lost_comparisons(comparison.account.unchecked, night.variants, reference))
            night.drift = drift.carried_over(owed, comparison, reference.id, rechecks, settled)
            self._notes.append(f"This commit is the new reference, since {reasons[0]}.")
        self._note_the_limits_of_the_search()
        return Tracked(night, reference, comparison, news, self._notes)

    def _recheck(self, origin: Night, watched: set[Signal], raised: set[Signal]) -> tuple[drift.Recheck, list[Trace]]:
        """Measure some things beside an earlier reference, and trace those that have crept over their budget since."""
        say(f"Looking for creep since {origin.commit.hash[:12]}.")
        start, again = self._beside(origin, watched)
        found = regressions_in(again.comparison)
        new = {signal: found[signal] for signal in found if is_among(signal, watched) and signal not in raised}
        return drift.Recheck(origin.id, watched, again.comparison), self._traced(start, again, new)

    def _beside(self, night: Night, watched: set[Signal] | None) -> tuple[Point, Measurement]:
        """Measure tonight's commit beside an earlier night's, which is built with its own tools if that can be done."""
        start, tonight = self._measurer.as_built_on(night), self._measurer.tonight
        must_time = watched is None and night.suite != self._measurer.suite_digest
        measurement = self._measurer.measure(start, tonight, watched, must_time)
        bases = [pair.base.build for pair in measurement.comparison.pairs if pair.head.good_build]
        if start.old_locks and any(build and build.tool_missing for build in bases):
            self._notes.append(f"The tools of {start.commit[:12]} can no longer be installed, so it got today's.")
            start = Point(start.commit)
            measurement = self._measurer.measure(start, tonight, watched, must_time)
        return start, measurement

    def _traced(self, start: Point, ends: Measurement, found: Regressions) -> list[Trace]:
        """Trace some regressions. One that noise could have made must first show again, in fresh processes."""
        if noisy := {signal: one for signal, one in found.items() if one.is_noisy}:
            say("Measuring again what looks over budget.")
            again = shown_in(self._measurer.measure(start, self._measurer.tonight, noisy).comparison, noisy)
            for signal in sorted(noisy.keys() - again.keys()):
                self._unconfirmed += 1
                self._notes.append(
                    f"The {signal.metric} of {signal.name} in {signal.variant} was over its budget once, and not when "
                    "measured again. The next night looks at it anew."
                )
            found = {signal: one for signal, one in found.items() if signal in again or signal not in noisy}
        return self._tracer.trace(start, ends, found) if found else []

    def _traces_from_record(self, reference: Night, tonight: Measurement) -> list[Trace]:
        """Return what only the reference's record shows: where it cannot be built as it was, or max_size is lower."""
        recorded = {variant.id: variant for variant in reference.variants}
        then = {ours: recorded[theirs] for ours, theirs in tonight.former_ids.items() if theirs in recorded}
        commit, traces = reference.commit.hash, []
        for variant, build in rebuilt(tonight.comparison, then).items():
            found = list(worse_than_recorded(variant, then[variant], build, self._measurer.budgets))
            if tools := tool_differences(then[variant].tools, build.tools):
                traces += [Trace(regression, Cause.TOOLS, commit, commit, tools=tools) for regression in found]
                self._notes.append(f"The tools changed ({', '.join(tools)}). What that did to times is not measured.")
            elif found:
                metrics = " and ".join(dict.fromkeys(regression.delta.metric for regression in found))
                self._notes.append(
                    f"Built again with tools of the same versions, the reference is worse in {metrics} than its "
                    f"record, in {variant}. The machine or an edited recipe did that, so it is no signal."
                )
        for variant, build in without_their_reference(tonight.comparison, then).items():
            self._notes.append(f"So the size and GPU cover of {variant} were compared with the reference's record.")
            worse = worse_than_recorded(variant, then[variant], build, self._measurer.budgets)
            traces += [Trace(regression, Cause.RANGE, commit, self._commit) for regression in worse]
        for delta in filter(was_too_big_already, tonight.comparison.violations):
            if not (delta.variant in then and then[delta.variant].is_over_max_size):
                traces.append(Trace(Regression(delta), Cause.LIMIT, self._commit, self._commit))
        return traces

    def _not_raised_before(self, traces: list[Trace]) -> list[Trace]:
        """Leave out what a night of a later commit has raised, as happens when a history is filled backwards."""
        news = []
        for trace in traces:
            signal = signal_of(trace.regression.delta)
            earlier = [s for night in self._nights for s in night.signals if (s.variant, s.metric, s.name) == signal]
            earlier = [s for s in earlier if (s.head is None) == (trace.regression.delta.head is None)]  # lost, or not
            ours = commits_between(self._repository, trace.good, trace.bad)
            if any(ours & commits_between(self._repository, other.good, other.bad) for other in earlier):
                self._notes.append(f"The {signal.metric} of {signal.name} in {signal.variant} was raised before.")
            else:
                news.append(trace)
        return news

    def _note_the_limits_of_the_search(self) -> None:
        if self._tracer.ran_out_of_time:
            self._notes.append("The search ran out of time. --bisect-time gives it more.")
        if skipped := sorted(commit[:12] for commit in self._tracer.unusable):
            self._notes.append(f"The search could not measure {', '.join(skipped)}.")

    def _night(self, measurement: Measurement, traces: list[Trace]) -> Night:
        comparison = measurement.comparison
        machines = (machine_of(comparison.run, key) for key in comparison.outcomes)
        machine = next(filter(None, machines), None)
        return Night(
            id=self._id,
            project=self._project,
            tool_version=__version__,
            measured=self._started,
            commit=TrackedCommit(**asdict(describe(self._repository, self._commit))),
            depth=depth_of(self._repository, self._commit),
            machine=", ".join([machine.cpu, *([machine.gpu.name] if machine.gpu else [])]) if machine else "",
            setup=self._measurer.setup_digest,
            suite=self._measurer.suite_digest,
            benchmarks=self._measurer.benchmarks,
            variants=self._variants(measurement),
            unchecked=len(comparison.account.unchecked) + self._unconfirmed,
            signals=[_raised(trace) for trace in traces],
        )

    def _variants(self, measurement: Measurement) -> list[TrackedVariant]:
        comparison, records = measurement.comparison, []
        for key, outcome in comparison.outcomes.items():
            if outcome.entry.side == "head":
                job = self._measurer.jobs.get(key)  # the project's own variant is none of the recipe's
                locks = self._locks.store(job) if job and outcome.good_build else {}
                records.append(tracked_variant(comparison, outcome, measurement.former_ids.get(key), locks))
        return records


def _raised(trace: Trace) -> RaisedSignal:
    change = change_of(trace.regression.delta).model_dump()
    return RaisedSignal(**change, cause=trace.cause, good=trace.good, bad=trace.bad, commit=trace.commit)


def _signals_of(traces: list[Trace]) -> set[Signal]:
    return {signal_of(trace.regression.delta) for trace in traces}
