"""Sets up a gate: the base commit against the working tree, judged by the base's budgets and suite."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from buildmatrix.execute.experiments.commit_pair import Lineup, Terms, pair_experiment
from buildmatrix.execute.experiments.commit_recipe import CommitRecipe, recipe_at, repository_for
from buildmatrix.execute.experiments.experiment import Experiment, entries_of
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.host import THIS_MACHINE
from buildmatrix.execute.own_settings.own_variants import OwnVariants
from buildmatrix.execute.timing.suites.suite import Suite, base_suite_of, suite_of
from buildmatrix.execute.trees.merge_base import Base
from buildmatrix.judge.variants.pairing import on_base_side, pair_entries
from buildmatrix.matrix.plan import Plan, make_plan


def gate_experiment(
    workspace: Workspace,
    plan: Plan,
    against: Base,
    *,
    only: Sequence[str],
    accepted: Sequence[str],
    head_suite: bool,
    command: str,
) -> Experiment:
    """Set up `gate`: each variant of the working tree, paired with its like at the base commit."""
    base = recipe_at(workspace.new_folder(), plan.file, against.commit)
    head = CommitRecipe(plan.file, [], repository_for(plan.file), commit=None)
    notes, gate = [*against.notes, *base.notes], base.file.recipe.gate
    if gate != plan.file.recipe.gate:
        notes.append("This change edits [gate]. The base's budgets apply until it is merged.")
    suites = base_suite_of(base.file, base.tree, plan.file), suite_of(plan.file)
    suite = _choose_suite(*suites, head_suite, notes)
    terms = Terms(plan.file, gate, suite, command, OwnVariants(workspace.builder, gate.gpus), accepted)
    experiment = pair_experiment(workspace, base, head, terms, partial(_line_up, only))
    experiment.manifest.notes = [*notes, *experiment.manifest.notes, *plan.notes]
    return replace(experiment, may_skip_timing=not (head_suite and _is_edited(*suites)))


def _line_up(only: Sequence[str], base: Plan | None, head: Plan) -> Lineup:
    """Return each side's variants under their own ids, narrowed to the pairs of those that `only` matches."""
    assert base
    lineup = Lineup(head.require_buildable().id)
    new = entries_of(head.variants)
    old = [on_base_side(entry) for entry in entries_of(base.buildable)] if base.buildable else []
    lineup.pairs = pair_entries(old, new, (base.baseline.id if base.baseline else None, lineup.baseline))
    # One at a time, the same matrix has other variants around another baseline. That takes none away from users.
    is_one_matrix = base.file.recipe.matrix == head.file.recipe.matrix
    if is_one_matrix and (left_out := [entry.id for entry in old if entry.key not in dict(lineup.pairs)]):
        lineup.notes.append(f"With the new baseline, the matrix leaves out {', '.join(left_out)}.")
    if only:
        chosen = make_plan(head.file, THIS_MACHINE, only)
        chosen.require_buildable()
        ids = {variant.id for variant in chosen.variants}
        new, lineup.pairs = [e for e in new if e.id in ids], [pair for pair in lineup.pairs if pair[1] in ids]
    paired = {key for key, _ in lineup.pairs}
    lineup.entries = [*(entry for entry in old if entry.key in paired or not (only or is_one_matrix)), *new]
    lineup.variants = {f"base/{variant.id}": variant for variant in base.buildable}
    lineup.variants |= {variant.id: variant for variant in head.buildable}
    return lineup


def _is_edited(base: Suite | None, head: Suite | None) -> bool:
    return (base and base.digest) != (head and head.digest)


def _choose_suite(base: Suite | None, head: Suite | None, take_head: bool, notes: list[str]) -> Suite | None:
    if take_head:
        notes.append("Head's suite ran on both sides, as asked with --head-suite.")
        return head
    if base and head and base.has_no_tests and not head.has_no_tests:
        notes.append("The base's suite has no tests, so head's ran on both sides.")
        return head
    if _is_edited(base, head):
        ran = "The base's suite ran on both sides" if base else "The base has none, so none ran"
        notes.append(f"This change edits the suite. {ran}; --head-suite takes head's.")
    return base
