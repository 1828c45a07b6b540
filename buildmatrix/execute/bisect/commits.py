"""Finds every commit between two that moved a metric."""

import shutil
from collections.abc import Iterator
from dataclasses import replace

from buildmatrix.errors import InputError
from buildmatrix.execute.bisect.ancestry import branches_merged, describe, line_of_descent
from buildmatrix.execute.bisect.steps import Point, Stepper, record_ends
from buildmatrix.execute.experiments.commit_recipe import is_committed, recipe_at, repository_for, require_comparable
from buildmatrix.execute.experiments.experiment import entries_of
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.job import Job, make_job
from buildmatrix.execute.progress import say
from buildmatrix.judge.bisect.culprits import Bisection, Culprit
from buildmatrix.judge.bisect.searches import Signal, find_suspects, is_worth_following, signal_of
from buildmatrix.judge.pairing import pair_entries
from buildmatrix.matrix.plan import Host, Plan, make_plan
from buildmatrix.matrix.recipe_file import RecipeFile


class CommitSearch:
    """A bisection of a project's history."""

    def __init__(self, workspace: Workspace, plan: Plan, host: Host, stepper: Stepper, result: Bisection) -> None:
        self._workspace, self._plan, self._host, self._stepper, self._result = workspace, plan, host, stepper, result
        require_comparable(plan.file)
        self._repository = repository_for(plan.file)
        self._points: dict[str, Point] = {}
        self._uses_own_recipes = is_committed(plan.file)  # one that was edited for this hunt is meant for every commit

    def run(self, line: list[str]) -> None:
        """Search a line of descent, and add the culprits to the result."""
        ends = self._point(line[0]), self._point(line[-1])
        self._stepper.follow_own_settings(*ends)
        moved = record_ends(self._result, self._stepper.measure("ends", ends))
        if moved:
            self._result.culprits = list(self._search(line, frozenset(moved)))

    def _search(self, line: list[str], signals: frozenset[Signal]) -> Iterator[Culprit]:
        def split(
            before: int, middle: int, after: int, watched: frozenset[Signal]
        ) -> tuple[frozenset[Signal], frozenset[Signal]] | None:
            say(f"{after - before} commits left in this range; trying {line[middle][:12]}.")
            points = [self._point(line[index]) for index in (before, middle, after)]
            if not all(self._stepper.can_build(points[1], signal.variant) for signal in watched):
                self._result.skipped[line[middle]] = "its recipe cannot build the variant"
                return None
            reading = self._stepper.measure("step", points, watched)
            if line[middle] in reading.faults:
                self._result.skipped[line[middle]] = reading.faults[line[middle]]
                return None
            first, second = (
                frozenset(s for s, delta in half.items() if is_worth_following(delta, self._stepper.threshold(s)))
                for half in reading.deltas
            )
            return first, second

        for suspect in sorted(find_suspects(len(line), signals, split), key=lambda suspect: suspect.after):
            before, *candidates = line[suspect.before : suspect.after + 1]
            span = f"{before[:12]}..{candidates[-1][:12]}"
            names = ", ".join(sorted({f"{signal.metric} of {signal.name}" for signal in suspect.signals}))
            if suspect.is_gradual:
                self._result.notes.append(f"In {span}, {names} moved in steps that are each within the threshold.")
                continue
            points = [self._point(before), self._point(candidates[-1])]
            reading = self._stepper.measure("confirm", points, suspect.signals)
            if not (confirmed := frozenset(reading.moved())):
                self._result.notes.append(f"Fresh processes did not confirm that {span} moved {names}.")
                continue
            inside = list(self._search_merged(before, candidates[0], confirmed)) if len(candidates) == 1 else []
            yield from inside
            explained = {signal_of(d) for culprit in inside for d in culprit.deltas}
            if rest := confirmed - explained:
                described = [describe(self._repository, commit) for commit in candidates]
                yield replace(reading.culprit(rest), parent=describe(self._repository, before), candidates=described)

    def _search_merged(self, parent: str, merge: str, signals: frozenset[Signal]) -> Iterator[Culprit]:
        """Search the branches that a merge brings in. The merge is blamed only for what they do not show."""
        for fork, tip in branches_merged(self._repository, parent, merge):
            moved = self._stepper.measure("ends", [self._point(fork), self._point(tip)], signals).moved()
            if moved:
                yield from self._search(line_of_descent(self._repository, fork, tip), frozenset(moved))

    def _point(self, commit: str) -> Point:
        if commit not in self._points:
            folder = self._workspace.new_folder()
            recipe = recipe_at(folder, self._plan.file, commit, own_recipe=self._uses_own_recipes)
            self._points[commit] = Point(commit, commit[:12], self._jobs(recipe.file))
            shutil.rmtree(recipe.tree)
        return self._points[commit]

    def _jobs(self, file: RecipeFile) -> dict[str, Job]:
        """Return a commit's jobs, under the ids that their variants have in the working tree's recipe."""
        try:
            then, now = make_plan(file, self._host), make_plan(self._plan.file, self._host)
            baselines = then.require_buildable().id, now.require_buildable().id
        except InputError:
            return {}
        pairs = pair_entries(entries_of(then.buildable), entries_of(now.buildable), baselines)
        source, variants = self._workspace.snapshot(file), {variant.id: variant for variant in then.buildable}
        chosen = {variant.id for variant in self._plan.buildable}
        return {ours: make_job(file, variants[theirs], source) for theirs, ours in pairs if ours in chosen}
