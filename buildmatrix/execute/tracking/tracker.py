"""One night: measures a commit beside its reference, raises what got worse, and makes the history's record."""

import secrets
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

from buildmatrix import __version__
from buildmatrix.execute.commits.ancestry import describe
from buildmatrix.execute.commits.measurer import Measurement, Measurer, Point
from buildmatrix.execute.commits.tracer import Tracer
from buildmatrix.execute.experiments.commit_pair import Terms
from buildmatrix.execute.experiments.commit_recipe import CommitRecipe, is_committed, recipe_at, repository_for
from buildmatrix.execute.experiments.experiment import recipe_digest
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.host import THIS_MACHINE
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.own_settings.own_variants import OwnVariants
from buildmatrix.execute.progress import say
from buildmatrix.execute.timing.suites.suite import base_suite_of, require_tests
from buildmatrix.execute.tracking.ancestors import (
    commits_between,
    depth_of,
    has_lost_its_place,
    previous_night,
    reference_after,
)
from buildmatrix.execute.tracking.tool_locks import ToolLocks
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import TOTAL
from buildmatrix.judge.search.regressions import (
    Regression,
    Regressions,
    TracedRegression,
    is_among,
    regressions_in,
    shown_in,
    was_too_big_already,
)
from buildmatrix.judge.search.searches import Signal, signal_of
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
from buildmatrix.judge.tracking.renames import renamed_benchmarks
from buildmatrix.judge.tracking.tracked import Tracked
from buildmatrix.judge.variants.conditions import machine_of
from buildmatrix.matrix.plan import make_plan
from buildmatrix.matrix.recipe_file import RecipeFile
from buildmatrix.results.history import History
from buildmatrix.results.nights import Night, RaisedSignal, SignalCause, TrackedVariant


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
        self._workspace, self._file = replace(workspace, out=workspace.out / self._id), file
        self._tonight, tracked = Point(commit), self._recipe_at(commit)
        self._plan = make_plan(tracked.file, THIS_MACHINE)
        suite, gate = base_suite_of(tracked.file, tracked.tree, file), tracked.file.recipe.gate
        require_tests(file, suite)
        terms = Terms(file, gate, suite, command, OwnVariants(workspace.builder, gate.gpus))
        self._measurer = Measurer(self._workspace, self._plan, terms)
        self._jobs, _ = self._measurer.jobs_of(self._tonight)
        self._benchmarks = suite.benchmark_digests() if suite else {}
        self._suite_digest = suite.digest if suite else key_of(None)
        locks = [self._locks.keys_of(job) for job in self._jobs.values()]
        self._setup_digest = key_of(recipe_digest(tracked.file), workspace.backend.name, locks, self._suite_digest)
        # Nothing was over budget on the last night, so what follows it is the likeliest place.
        likely = self._previous.commit.hash if self._previous else None
        self._tracer_for = partial(Tracer, find=regressions_in, seconds=bisect_time, likely=likely)
        self._tracer = self._tracer_for(self._measurer)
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
        if not (is_whole and (previous.commit.hash, previous.setup) == (self._commit, self._setup_digest)):
            return False
        # Only a build shows which tools a machine or an image has.
        sizes = [Signal(variant, "size", TOTAL) for variant in self._jobs]
        outcomes = self._measurer.measure("ends", None, self._tonight, sizes).comparison.outcomes
        tools = {key: outcome.good_build and outcome.good_build.tools for key, outcome in outcomes.items()}
        return tools == {variant.id: variant.tools for variant in previous.variants if variant.id in self._jobs}

    def _first_night(self) -> Tracked:
        alone = self._measurer.measure("ends", None, self._tonight)
        found = regressions_in(alone.comparison).values()
        traces = self._not_raised_before(
            [TracedRegression(one, SignalCause.LIMIT, self._commit, self._commit) for one in found]
        )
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
        traces = self._traced(self._tracer, start, tonight, regressions_in(comparison))
        can_be_reference = has_a_working_variant(comparison)
        if can_be_reference:  # or else every night would raise these, until one could
            traces += self._traces_from_record(reference, tonight)

        renames = renamed_benchmarks(reference.benchmarks, self._benchmarks)
        owed = drift.under_tonights_names(reference.drift, tonight.former_ids, renames)
        rechecks = []
        if own_suite := self._by_the_references_suite(reference, start, comparison):
            rechecks.append(own_suite[0])
            traces += own_suite[1]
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
            self._notes.append(f"Later nights are compared with the tracked commit, since {reasons[0]}.")
        self._note_the_limits_of_the_search()
        return Tracked(night, reference, comparison, news, self._notes)

    def _recheck(
        self, origin: Night, watched: set[Signal], raised: set[Signal]
    ) -> tuple[drift.Recheck, list[TracedRegression]]:
        """Measure some things beside an earlier reference, and trace those that have crept over their budget since."""
        say(f"Looking for creep since {origin.commit.hash[:12]}.")
        start, again = self._beside(origin, watched)
        found = regressions_in(again.comparison)
        new = {signal: found[signal] for signal in found if is_among(signal, watched) and signal not in raised}
        return drift.Recheck(origin.id, watched, again.comparison), self._traced(self._tracer, start, again, new)

    def _by_the_references_suite(
        self, reference: Night, start: Point, tonight: Comparison
    ) -> tuple[drift.Recheck, list[TracedRegression]] | None:
        """Measure with the reference's own suite what it cannot run of tonight's, as a gate would have."""
        gaps = [delta for delta in tonight.account.unchecked if delta.problem_side == "base"]
        if not gaps or reference.suite == self._suite_digest:
            return None
        then = self._recipe_at(reference.commit.hash)
        if not (suite := base_suite_of(then.file, then.tree, self._file)):
            return None
        say("The reference cannot run all of this commit's suite, so its own suite is run too.")
        measurer = Measurer(self._workspace, self._plan, replace(self._measurer.terms, suite=suite))
        again = measurer.measure("ends", start, self._tonight)
        judged = {signal_of(delta) for delta in tonight.deltas if delta.basis}
        # That an old benchmark no longer runs is no loss, since the suite has moved on.
        found = {
            s: one
            for s, one in regressions_in(again.comparison).items()
            if s not in judged and not (one.is_loss or one.hazards)
        }
        watched = {signal_of(delta) for delta in gaps}
        return drift.Recheck(reference.id, watched, again.comparison), self._traced(
            self._tracer_for(measurer), start, again, found
        )

    def _recipe_at(self, commit: str) -> CommitRecipe:
        return recipe_at(self._workspace.new_folder(), self._file, commit, own_recipe=is_committed(self._file))

    def _as_built_on(self, night: Night) -> Point:
        """Return a night's commit, with the locks of each variant that would get other packages today."""
        point, stored = Point(night.commit.hash), {variant.id: variant.locks for variant in night.variants}
        if not any(stored.values()):
            return point
        jobs, own_ids = self._measurer.jobs_of(point)
        then = {variant: stored.get(own_ids[variant], {}) for variant in jobs}
        changed = {v: self._locks.stored(keys) for v, keys in then.items() if keys != self._locks.keys_of(jobs[v])}
        return Point(point.commit, {variant: locks for variant, locks in changed.items() if locks})

    def _beside(self, night: Night, watched: set[Signal] | None) -> tuple[Point, Measurement]:
        """Measure tonight's commit beside an earlier night's, which is built with its own tools if that can be done."""
        start, tonight = self._as_built_on(night), self._tonight
        must_time = watched is None and night.suite != self._suite_digest
        measurement = self._measurer.measure("ends", start, tonight, watched, must_time=must_time)
        bases = [pair.base.build for pair in measurement.comparison.pairs if pair.head.good_build]
        if start.old_locks and any(build and build.tool_missing for build in bases):
            self._notes.append(f"The tools of {start.commit[:12]} can no longer be installed, so it got today's.")
            start = Point(start.commit)
            measurement = self._measurer.measure("ends", start, tonight, watched, must_time=must_time)
        return start, measurement

    def _traced(self, tracer: Tracer, start: Point, ends: Measurement, found: Regressions) -> list[TracedRegression]:
        """Trace some regressions. One that noise could have made must first show again, in fresh processes."""
        if noisy := {signal: one for signal, one in found.items() if one.is_noisy}:
            say("Measuring again what looks over budget.")
            again = shown_in(
                regressions_in(tracer.measurer.measure("confirm", start, self._tonight, noisy).comparison), noisy
            )
            for signal in sorted(noisy.keys() - again.keys()):
                self._unconfirmed += 1
                self._notes.append(
                    f"The {signal.metric} of {signal.name} in {signal.variant} was over its budget once, and not when "
                    "measured again. The next night looks at it anew."
                )
            found = {signal: one for signal, one in found.items() if signal in again or signal not in noisy}
        return tracer.trace(start, self._tonight, ends, found)

    def _traces_from_record(self, reference: Night, tonight: Measurement) -> list[TracedRegression]:
        """Return what only the reference's record shows: where it cannot be built as it was, or max_size is lower."""
        recorded = {variant.id: variant for variant in reference.variants}
        then = {ours: recorded[theirs] for ours, theirs in tonight.former_ids.items() if theirs in recorded}
        commit, traces, budgets = reference.commit.hash, [], tonight.comparison.run.manifest.budgets
        for variant, build in rebuilt(tonight.comparison, then).items():
            found = list(worse_than_recorded(variant, then[variant], build, budgets))
            if tools := tool_differences(then[variant].tools, build.tools):
                traces += [
                    TracedRegression(regression, SignalCause.TOOLS, commit, commit, tools=tools) for regression in found
                ]
                self._notes.append(f"The tools changed ({', '.join(tools)}). What that did to times is not measured.")
            elif found:
                metrics = " and ".join(dict.fromkeys(regression.delta.metric for regression in found))
                self._notes.append(
                    f"Built again with tools of the same versions, the reference is worse in {metrics} than its "
                    f"record, in {variant}. The machine or an edited recipe did that, so it is no signal."
                )
        for variant, build in without_their_reference(tonight.comparison, then).items():
            self._notes.append(f"So the size and GPU cover of {variant} were compared with the reference's record.")
            worse = worse_than_recorded(variant, then[variant], build, budgets)
            traces += [TracedRegression(regression, SignalCause.RANGE, commit, self._commit) for regression in worse]
        for delta in filter(was_too_big_already, tonight.comparison.violations):
            if not (delta.variant in then and then[delta.variant].is_over_max_size):
                traces.append(TracedRegression(Regression(delta), SignalCause.LIMIT, self._commit, self._commit))
        return traces

    def _not_raised_before(self, traces: list[TracedRegression]) -> list[TracedRegression]:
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

    def _night(self, measurement: Measurement, traces: list[TracedRegression]) -> Night:
        comparison = measurement.comparison
        machines = (machine_of(comparison.run, key) for key in comparison.outcomes)
        machine = next(filter(None, machines), None)
        return Night(
            id=self._id,
            project=self._project,
            tool_version=__version__,
            measured=self._started,
            commit=describe(self._repository, self._commit),
            depth=depth_of(self._repository, self._commit),
            machine=", ".join([machine.cpu, *([machine.gpu.name] if machine.gpu else [])]) if machine else "",
            setup=self._setup_digest,
            suite=self._suite_digest,
            benchmarks=self._benchmarks,
            variants=self._variants(measurement),
            unchecked=len(comparison.account.unchecked) + self._unconfirmed,
            signals=[_raised(trace) for trace in traces],
        )

    def _variants(self, measurement: Measurement) -> list[TrackedVariant]:
        comparison, records = measurement.comparison, []
        for key, outcome in comparison.outcomes.items():
            if outcome.entry.side == "head":
                job = self._jobs.get(key)  # the project's own variant is none of the recipe's
                locks = self._locks.store(job) if job and outcome.good_build else {}
                records.append(tracked_variant(comparison, outcome, measurement.former_ids.get(key), locks))
        return records


def _raised(trace: TracedRegression) -> RaisedSignal:
    change = change_of(trace.regression.delta).model_dump()
    return RaisedSignal(**change, cause=trace.cause, good=trace.good, bad=trace.bad, commit=trace.commit)


def _signals_of(traces: list[TracedRegression]) -> set[Signal]:
    return {signal_of(trace.regression.delta) for trace in traces}
