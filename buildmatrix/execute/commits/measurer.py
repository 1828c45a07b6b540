"""Measures one commit beside another as a gate does, by the suite, budgets and variant ids of one recipe."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from buildmatrix.errors import InputError
from buildmatrix.execute.experiments.commit_pair import Lineup, Terms, pair_experiment
from buildmatrix.execute.experiments.commit_recipe import CommitRecipe, is_committed, recipe_at
from buildmatrix.execute.experiments.experiment import Experiment, entries_of
from buildmatrix.execute.experiments.runner import Runner
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.removal import remove_tree
from buildmatrix.execute.toolchains.job_locks import Locks, lasting_locks
from buildmatrix.judge.comparison import Comparison, compare
from buildmatrix.judge.search.culprits import Purpose, Step
from buildmatrix.judge.search.searches import Signal
from buildmatrix.judge.tracking.against_records import tool_differences
from buildmatrix.judge.variants.pairing import on_base_side, pair_entries
from buildmatrix.matrix.plan import Plan
from buildmatrix.metrics import METRICS, Scope, build_costs
from buildmatrix.results.records import Build, Entry


@dataclass(frozen=True)
class Point:
    """A commit, and the tools to build it with."""

    commit: str
    old_locks: dict[str, Locks] = field(default_factory=dict, hash=False)  # by variant; the others get today's


@dataclass(frozen=True)
class Measurement:
    """Two commits, compared."""

    step: Step
    former_ids: dict[str, str]  # what the base itself calls each variant
    has_one_source: bool
    tool_changes: dict[str, list[str]]  # by variant

    @property
    def comparison(self) -> Comparison:
        """Return all that was decided."""
        return self.step.comparison


class Measurer:
    """Makes measurements, each in a run folder of its own. Variants go by the ids that they have in `plan`."""

    def __init__(
        self, workspace: Workspace, plan: Plan, terms: Terms, metrics: Collection[str] = (), only: Collection[str] = ()
    ) -> None:
        """`metrics` and `only`, which are ids, narrow what is measured when nothing is watched."""
        self.terms, self._metrics, self._only = terms, metrics, only
        self.steps: list[Step] = []
        self._workspace, self._plan = workspace, plan
        # A recipe that was edited for this hunt is meant for every commit.
        self._uses_own_recipes = is_committed(terms.checkout)
        self._folders: Counter[str] = Counter()
        self._former_ids: dict[str, str] = {}  # by a digest of the variant's settings

    def measure(
        self,
        purpose: Purpose,
        base: Point | None,
        head: Point,
        watched: Collection[Signal] | None = None,
        *,
        origin: Point | None = None,
        must_time: bool = False,
        profile: bool = True,
    ) -> Measurement:
        """Build and time two points beside each other, or one alone. With nothing to watch, all is measured."""
        own_ids: dict[str, str] = {}
        tests = _tests_among(watched)
        terms = self.terms if tests is None or tests else replace(self.terms, suite=None)
        with self._scratch() as workspace:
            experiment = self._experiment(workspace, base, head, terms, watched, origin, own_ids)
            experiment = replace(experiment, may_skip_timing=not must_time)
            commits = [point.commit[:12] for point in (base, head) if point]
            name = "_".join([purpose, *commits, key_of(experiment.manifest.fingerprint, sorted(tests or []))[:4]])
            self._folders[name] += 1
            folder = f"steps/{name}-{self._folders[name]}"
            runner = Runner(workspace, experiment, workspace.out / folder)
            runner.build()
            metrics = self._metrics if watched is None else {signal.metric for signal in watched}
            if not metrics or not {"", *build_costs()}.isdisjoint(metrics):
                runner.study_build_times()
            runner.bench(tests, profile and purpose != "step")
            points = {e.key: (base if base and e.side == "base" else head).commit for e in experiment.manifest.entries}
            self.steps.append(Step(folder, compare(runner.run), points))
            return self._measurement(self.steps[-1], experiment.jobs, own_ids)

    def jobs_of(self, point: Point) -> tuple[dict[str, Job], dict[str, str]]:
        """Return a point's jobs, whose source is gone, and the id that the point itself has for each."""
        own_ids: dict[str, str] = {}
        with self._scratch() as workspace:
            return self._experiment(workspace, None, point, self.terms, None, None, own_ids).jobs, own_ids

    def _experiment(
        self,
        workspace: Workspace,
        base: Point | None,
        head: Point,
        terms: Terms,
        watched: Collection[Signal] | None,
        origin: Point | None,
        own_ids: dict[str, str],
    ) -> Experiment:
        line_up = partial(self._line_up, base, head, own_ids)
        only = None if watched is None else {signal.variant for signal in watched}
        # With one origin for a whole search, a commit is the same job whether it is the base or head of a step.
        source = workspace.snapshot(self._recipe(workspace, origin).file) if origin and origin != base else None
        sides = self._recipe(workspace, base) if base else None, self._recipe(workspace, head)
        return pair_experiment(workspace, *sides, terms, line_up, only, source)

    def _line_up(self, base: Point | None, head: Point, own_ids: dict[str, str], old: Plan | None, new: Plan) -> Lineup:
        """Return both sides' variants under our ids, and fill `own_ids` for the first side."""
        lineup = Lineup(self._plan.require_buildable().id)
        for point, plan in [*([(base, old)] if base and old else []), (head, new)]:
            is_first, buildable = not lineup.entries, {variant.id: variant for variant in plan.buildable}
            for ours, theirs in self._by_our_ids(plan).items():
                entry = theirs.model_copy(update={"key": ours, "id": ours})
                entry = on_base_side(entry) if plan is old else entry
                lineup.entries.append(entry)
                lineup.variants |= {entry.key: buildable[theirs.id]} if theirs.id in buildable else {}
                lineup.locks[entry.key] = point.old_locks.get(ours, {})
                own_ids |= {ours: theirs.id} if is_first else {}
        heads = {entry.key for entry in lineup.entries if entry.side == "head"}
        lineup.pairs = [(entry.key, entry.id) for entry in lineup.entries if entry.side == "base" and entry.id in heads]
        return lineup

    def _by_our_ids(self, plan: Plan) -> dict[str, Entry]:
        """Return a commit's variants by the id of the variant of our plan that each stands for."""
        entries = {entry.id: entry for entry in entries_of(plan.variants)}
        baselines = plan.baseline.id if plan.baseline else None, self._plan.require_buildable().id
        pairs = pair_entries(list(entries.values()), entries_of(self._plan.variants), baselines)
        found = {ours: entries[theirs] for theirs, ours in pairs}
        # One at a time, the same matrix has other variants around another baseline. That takes none away from users.
        if plan.file.recipe.matrix != self._plan.file.recipe.matrix:
            gone = [entries[variant.id] for variant in plan.buildable if variant.id not in dict(pairs)]
            found |= {self._id_of_former(entry, found): entry for entry in gone}
        return {ours: entry for ours, entry in found.items() if not self._only or ours in self._only}

    def _id_of_former(self, entry: Entry, taken: Collection[str]) -> str:
        """Return one id for a variant that our plan lacks, whatever each commit calls it."""
        is_free = all(variant.id != entry.id for variant in self._plan.variants) and entry.id not in taken
        own = entry.id if is_free else f"{entry.id}-former"
        known = self._former_ids.setdefault(key_of(entry.settings), own)
        return own if known in taken else known

    def _measurement(self, step: Step, jobs: dict[str, Job], own_ids: dict[str, str]) -> Measurement:
        def versions(key: str, build: Build) -> dict[str, str]:
            packages = (item for lock in lasting_locks(jobs[key], self._workspace.cache).values() for item in lock)
            return {str(item.get("name")): str(item.get("version")) for item in packages} or build.tools

        changes = {
            pair.head.entry.id: tool_differences(versions(pair.base.entry.key, old), versions(pair.head.entry.key, new))
            for pair in step.comparison.pairs
            if (old := pair.base.good_build) and (new := pair.head.good_build)
        }
        has_a_base = any(entry.side == "base" for entry in step.comparison.run.manifest.entries)
        sources = {job.source.digest for job in jobs.values()}
        return Measurement(step, own_ids if has_a_base else {}, len(sources) == 1, changes)

    def _recipe(self, workspace: Workspace, point: Point) -> CommitRecipe:
        try:
            return recipe_at(workspace.new_folder(), self.terms.checkout, point.commit, self._uses_own_recipes)
        except InputError as error:
            raise InputError(f"{point.commit[:12]} cannot be built. {error}") from None

    @contextmanager
    def _scratch(self) -> Iterator[Workspace]:
        """Yield a workspace whose copies of the source are removed afterwards, since a search may make dozens."""
        folder = self._workspace.new_folder()
        try:
            yield replace(self._workspace, scratch=folder)
        finally:
            remove_tree(folder)


def _tests_among(watched: Collection[Signal] | None) -> set[str] | None:
    """Return the tests to run, or None for all of them."""
    if watched is None or any(not signal.metric for signal in watched):
        return None
    return {signal.name for signal in watched if METRICS[signal.metric].scope is Scope.BENCHMARK}
