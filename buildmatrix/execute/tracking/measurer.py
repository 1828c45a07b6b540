"""Measures one commit beside another as a gate does, by the tracked commit's suite, budgets and variant ids."""

import itertools
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute.experiments.commit_recipe import CommitRecipe, is_committed, recipe_at, repository_for
from buildmatrix.execute.experiments.experiment import entries_of, make_experiment, recipe_digest
from buildmatrix.execute.experiments.like_for_like import like_for_like
from buildmatrix.execute.experiments.runner import Runner
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.host import THIS_MACHINE
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job, make_job
from buildmatrix.execute.own_settings.lists_elsewhere import lists_set_elsewhere
from buildmatrix.execute.own_settings.own_variants import OwnVariant, OwnVariants, Sighting
from buildmatrix.execute.removal import remove_tree
from buildmatrix.execute.source import Snapshot, as_edit_of
from buildmatrix.execute.timing.suite import base_suite_of, edited_shared_code, require_tests
from buildmatrix.execute.tracking.tool_locks import Locks, ToolLocks, keys_of, versions_in
from buildmatrix.judge.bisect.searches import Signal
from buildmatrix.judge.budgets import budgets_of
from buildmatrix.judge.comparison import Comparison, compare
from buildmatrix.judge.pairing import on_base_side, pair_entries
from buildmatrix.judge.tracking.against_records import tool_differences
from buildmatrix.matrix.plan import make_plan
from buildmatrix.matrix.recipe_file import RecipeFile
from buildmatrix.metrics import METRICS, Scope, build_costs
from buildmatrix.results.nights import Night
from buildmatrix.results.records import Entry


@dataclass(frozen=True)
class Point:
    """A commit, and the tools to build it with."""

    commit: str
    old_locks: dict[str, Locks] = field(default_factory=dict, hash=False)  # by variant; the others get today's


@dataclass(frozen=True)
class Side:
    """What one commit builds. Its variants go by the ids that they have in the tracked commit."""

    entries: list[Entry] = field(default_factory=list)
    jobs: dict[str, Job] = field(default_factory=dict)
    own_ids: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Measurement:
    """Two commits, compared."""

    comparison: Comparison
    former_ids: dict[str, str]  # what the base itself calls each variant
    has_one_source: bool
    tool_changes: dict[str, list[str]]  # by variant


class Measurer:
    """Makes all the measurements of one night, each in a run folder of its own."""

    def __init__(self, workspace: Workspace, checkout: RecipeFile, commit: str, locks: ToolLocks, command: str) -> None:
        self._workspace, self._checkout, self._locks, self._command = workspace, checkout, locks, command
        self._uses_own_recipes = is_committed(checkout)
        self._numbers = itertools.count(1)
        self._former_ids: dict[str, str] = {}  # by a digest of the variant's settings
        self.tonight = Point(commit)
        tracked = self._recipe(workspace, self.tonight)
        self._plan = make_plan(tracked.file, THIS_MACHINE)
        self._suite = base_suite_of(tracked.file, tracked.tree, checkout)
        require_tests(checkout, self._suite)
        self.budgets = budgets_of(tracked.file.recipe.gate)
        self._own_variants = OwnVariants(workspace.builder, tracked.file.recipe.gate.gpus)
        self._own: dict[str, OwnVariant] = {}  # those that tonight's search follows, by id
        self.benchmarks = self._suite.benchmark_digests() if self._suite else {}
        self.suite_digest = key_of(self._suite and (self._suite.files, self._suite.settings.command))
        self.jobs = self._side(tracked.file, workspace.snapshot(tracked.file), self.tonight).jobs
        all_locks = [keys_of(locks.of(job)) for job in self.jobs.values()]
        self.setup_digest = key_of(recipe_digest(tracked.file), workspace.backend.name, all_locks, self.suite_digest)

    def as_built_on(self, night: Night) -> Point:
        """Return a night's commit, with the locks of each variant that would get other packages today."""
        point, stored = Point(night.commit.hash), {variant.id: variant.locks for variant in night.variants}
        if not any(stored.values()):
            return point
        with self._scratch() as workspace:
            file = self._recipe(workspace, point).file
            side = self._side(file, workspace.snapshot(file), point)
            today = {variant: keys_of(self._locks.of(job)) for variant, job in side.jobs.items()}
        then = {variant: stored.get(side.own_ids[variant], {}) for variant in side.jobs}
        changed = {variant: self._locks.stored(keys) for variant, keys in then.items() if keys != today[variant]}
        return Point(point.commit, {variant: locks for variant, locks in changed.items() if locks})

    def measure(
        self, base: Point | None, head: Point, watched: Collection[Signal] | None = None, must_time: bool = False
    ) -> Measurement:
        """Build and time two points beside each other, or one alone. With nothing to watch, all is measured."""
        with self._scratch() as workspace:
            old, new, edited = self._sides(workspace, base, head)
            sighting = self._look_at_own_settings(base, head, old, new) if base and watched is None else Sighting()
            for own in sighting.variants if watched is None else self._own.values():
                if watched is None or any(signal.variant == own.id for signal in watched):
                    self._add(own, old, "the base")
                    self._add(own, new, "head")
            wanted = None if watched is None else {signal.variant for signal in watched}
            entries = [e for e in [*map(on_base_side, old.entries), *new.entries] if wanted is None or e.id in wanted]
            sides = {"base": old, "head": new}
            keys = {entry.key for entry in entries}
            tests = _tests_among(watched)
            gate = self._plan.file.recipe.gate
            experiment = make_experiment(
                workspace,
                {e.key: sides[e.side].jobs[e.id] for e in entries if e.id in sides[e.side].jobs},
                self._suite if tests is None or tests else None,
                kind="gate",
                project=self._checkout.name,
                command=self._command,
                entries=entries,
                pairs=[(e.key, e.id) for e in entries if e.side == "base" and e.id in keys],
                baseline=self._plan.require_buildable().id,
                budgets=self.budgets,
                gpus=gate.gpus,
                fail_on=gate.fail_on,
                base_commit=(base or head).commit,
                edited_shared_code=edited,
                settings_changes=sighting.changes,
                unseen=sighting.unseen,
            )
            experiment = replace(experiment, reuses_compiles=True, may_skip_timing=not (must_time or edited))
            name = "_".join([str(next(self._numbers)), *(point.commit[:12] for point in (base, head) if point)])
            runner = Runner(workspace, experiment, workspace.out / name)
            runner.build()
            if watched is None or any(signal.metric in ("", *build_costs()) for signal in watched):
                runner.confirm_build_costs()
            runner.bench(tests)
            return self._measurement(compare(runner.run), old, new)

    def _look_at_own_settings(self, base: Point, head: Point, old: Side, new: Side) -> Sighting:
        pairs = {variant: (old.jobs[variant], job) for variant, job in new.jobs.items() if variant in old.jobs}
        sighting = self._own_variants.needed_for(pairs)
        self._own |= {own.id: own for own in sighting.variants}
        repository, commits = repository_for(self._checkout), (base.commit, head.commit)
        sighting.unseen += lists_set_elsewhere(repository, self._checkout.source, commits, pairs, sighting.files_read)
        return sighting

    def _add(self, own: OwnVariant, side: Side, name: str) -> None:
        if own.made_from in side.jobs:
            side.entries.append(own.entry)
            side.jobs[own.id] = self._own_variants.job_for(own, side.jobs[own.made_from], name)

    def _measurement(self, comparison: Comparison, old: Side, new: Side) -> Measurement:
        changes = {}
        for pair in comparison.pairs:
            if pair.base.good_build and pair.head.good_build:
                variant = pair.head.entry.id
                before, after = (versions_in(self._locks.of(side.jobs[variant])) for side in (old, new))
                changes[variant] = tool_differences(
                    before or pair.base.good_build.tools, after or pair.head.good_build.tools
                )
        sources = {job.source.digest for side in (old, new) for job in side.jobs.values()}
        return Measurement(comparison, old.own_ids, len(sources) == 1, changes)

    def _sides(self, workspace: Workspace, base: Point | None, head: Point) -> tuple[Side, Side, list[str]]:
        """Return what the two points build, and the code that differs between them and that the suite carries."""
        head_file = self._recipe(workspace, head).file
        if base is None:
            return Side(), self._side(head_file, workspace.snapshot(head_file), head), []
        at_base = self._recipe(workspace, base)
        base_file, head_file = like_for_like(at_base.file, head_file, [])
        source = workspace.snapshot(base_file)
        new = self._side(head_file, as_edit_of(source, workspace.snapshot(head_file)), head)
        return self._side(base_file, source, base), new, edited_shared_code(self._suite, at_base.tree)

    def _side(self, file: RecipeFile, source: Snapshot, point: Point) -> Side:
        tonight = entries_of(self._plan.variants)
        baseline = self._plan.require_buildable().id
        plan = make_plan(file, THIS_MACHINE)
        entries = {entry.id: entry for entry in entries_of(plan.variants)}
        pairs = pair_entries(list(entries.values()), tonight, (plan.baseline.id if plan.baseline else None, baseline))
        own_ids = {ours: theirs for theirs, ours in pairs}
        # One at a time, the same matrix has other variants around another baseline. That takes none away from users.
        if file.recipe.matrix != self._plan.file.recipe.matrix:
            gone = [entries[variant.id] for variant in plan.buildable if variant.id not in own_ids.values()]
            own_ids |= {self._id_of_former(entry, own_ids): entry.id for entry in gone}
        buildable = {variant.id: variant for variant in plan.buildable}
        jobs = {
            ours: replace(make_job(file, buildable[theirs], source), locks=point.old_locks.get(ours, {}))
            for ours, theirs in own_ids.items()
            if theirs in buildable
        }
        renamed = [entries[theirs].model_copy(update={"key": ours, "id": ours}) for ours, theirs in own_ids.items()]
        return Side(renamed, jobs, own_ids)

    def _id_of_former(self, entry: Entry, taken: Collection[str]) -> str:
        """Return one id for a variant that the tracked commit lacks, whatever each commit before calls it."""
        is_free = all(variant.id != entry.id for variant in self._plan.variants) and entry.id not in taken
        own = entry.id if is_free else f"{entry.id}-former"
        known = self._former_ids.setdefault(key_of(entry.settings), own)
        return own if known in taken else known

    def _recipe(self, workspace: Workspace, point: Point) -> CommitRecipe:
        try:
            return recipe_at(workspace.new_folder(), self._checkout, point.commit, own_recipe=self._uses_own_recipes)
        except InputError as error:
            raise InputError(f"{point.commit[:12]} cannot be built. {error}") from None

    @contextmanager
    def _scratch(self) -> Iterator[Workspace]:
        """Yield a workspace whose copies of the source are removed afterwards, since a night may make dozens."""
        folder = Path(tempfile.mkdtemp(dir=self._workspace.scratch))
        try:
            yield replace(self._workspace, scratch=folder)
        finally:
            remove_tree(folder)


def _tests_among(watched: Collection[Signal] | None) -> set[str] | None:
    """Return the tests to run, or None for all of them."""
    if watched is None or any(not signal.metric for signal in watched):
        return None
    return {signal.name for signal in watched if METRICS[signal.metric].scope is Scope.BENCHMARK}
