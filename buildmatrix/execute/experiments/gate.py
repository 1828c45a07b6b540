"""Sets up a gate: the base commit against the working tree, judged by the base's budgets and suite."""

from collections.abc import Sequence
from dataclasses import replace

from buildmatrix.execute.experiments.commit_recipe import recipe_at, repository_for
from buildmatrix.execute.experiments.experiment import Experiment, entries_of, make_experiment, recipe_digest
from buildmatrix.execute.experiments.like_for_like import like_for_like
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.job import Job, make_job
from buildmatrix.execute.own_settings.lists_elsewhere import lists_set_elsewhere
from buildmatrix.execute.own_settings.own_variants import OwnVariants
from buildmatrix.execute.source import as_edit_of
from buildmatrix.execute.timing.suite import Suite, base_suite_of, edited_shared_code, suite_of
from buildmatrix.execute.trees.merge_base import Base
from buildmatrix.judge.budgets import budgets_of, following_renames
from buildmatrix.judge.pairing import on_base_side, pair_entries
from buildmatrix.matrix.plan import Host, Plan, make_plan


def gate_experiment(
    workspace: Workspace,
    head: Plan,
    against: Base,
    host: Host,
    *,
    only: Sequence[str],
    accepted: Sequence[str],
    head_suite: bool,
    command: str,
) -> Experiment:
    """Set up `gate`: each variant of the working tree, paired with its like at the base commit."""
    at_base = recipe_at(workspace.new_folder(), head.file, against.commit)
    notes = [*against.notes, *at_base.notes]
    base_file, head_file = like_for_like(at_base.file, head.file, notes)
    base, head = make_plan(base_file, host), replace(head, file=head_file)
    if base_file.recipe.gate != head.file.recipe.gate:
        notes.append("This change edits [gate]. The base's budgets apply until it is merged.")

    head_entries = entries_of(head.variants)
    base_entries = [on_base_side(entry) for entry in entries_of(base.buildable)] if base.buildable else []
    baselines = base.baseline.id if base.baseline else None, head.require_buildable().id
    pairs = pair_entries(base_entries, head_entries, baselines)
    if base_file.recipe.matrix == head.file.recipe.matrix:
        # One at a time, the same matrix has other variants around another baseline. That takes none away from users.
        paired = {key for key, _ in pairs}
        if left_out := [entry.id for entry in base_entries if entry.key not in paired]:
            notes.append(f"With the new baseline, the matrix leaves out {', '.join(left_out)}.")
        base_entries = [entry for entry in base_entries if entry.key in paired]
    if only:
        chosen = make_plan(head.file, host, only)
        chosen.require_buildable()
        head_entries = [entry for entry in head_entries if any(entry.id == v.id for v in chosen.variants)]
        pairs = [pair for pair in pairs if any(pair[1] == entry.key for entry in head_entries)]
        base_entries = [entry for entry in base_entries if any(entry.key == pair[0] for pair in pairs)]

    jobs: dict[str, Job] = {}
    base_source = workspace.snapshot(base.file)
    head_source = as_edit_of(base_source, workspace.snapshot(head.file))
    for plan, entries, source in ((base, base_entries, base_source), (head, head_entries, head_source)):
        variants = {variant.id: variant for variant in plan.buildable}
        jobs |= {e.key: make_job(plan.file, variants[e.id], source) for e in entries if e.id in variants}
    own_variants = OwnVariants(workspace.builder, base_file.recipe.gate.gpus)
    built = sorted((pair for pair in pairs if pair[1] in jobs), key=lambda pair: pair[1] != baselines[1])
    sides = {new: (jobs[old], jobs[new]) for old, new in built}
    sighting = own_variants.needed_for(sides)
    elsewhere = lists_set_elsewhere(
        repository_for(head.file), head.file.source, (against.commit, None), sides, sighting.files_read
    )
    for own in sighting.variants:
        old, new = on_base_side(own.entry), own.entry
        jobs[old.key], jobs[new.key] = own_variants.jobs_for(own, *sides[own.made_from])
        base_entries, head_entries, pairs = [*base_entries, old], [*head_entries, new], [*pairs, (old.key, new.key)]

    suites = base_suite_of(base_file, at_base.tree, head.file), suite_of(head.file)
    suite = _choose_suite(*suites, head_suite, notes)
    experiment = make_experiment(
        workspace,
        jobs,
        suite,
        kind="gate",
        project=head.file.name,
        recipe_digest=recipe_digest(head.file),
        command=command,
        entries=[*base_entries, *head_entries],
        pairs=pairs,
        baseline=baselines[1],
        budgets=following_renames(budgets_of(base_file.recipe.gate), [*base_entries, *head_entries], pairs),
        gpus=base_file.recipe.gate.gpus,
        fail_on=base_file.recipe.gate.fail_on,
        accepted=list(accepted),
        base_commit=against.commit,
        edited_shared_code=edited_shared_code(suite, at_base.tree),
        settings_changes=sighting.changes,
        unseen=[*sighting.unseen, *elsewhere],
        notes=[*notes, *head.notes],
    )
    is_suite_edited = _is_edited(*suites) or bool(experiment.manifest.edited_shared_code)
    return replace(experiment, reuses_compiles=True, may_skip_timing=not is_suite_edited)


def _is_edited(base: Suite | None, head: Suite | None) -> bool:
    return (base and (base.files, base.settings.command)) != (head and (head.files, head.settings.command))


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
