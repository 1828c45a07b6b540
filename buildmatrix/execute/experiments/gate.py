"""Sets up a gate: the base commit against the working tree, judged by the base's budgets and suite."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute import git
from buildmatrix.execute.experiments.experiment import Experiment, entries_of, make_experiment, recipe_digest
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.job import Job, make_job
from buildmatrix.execute.timing.suite import Suite, base_suite_of, suite_of
from buildmatrix.judge.budgets import budgets_of
from buildmatrix.judge.pairing import on_base_side, pair_entries
from buildmatrix.matrix.plan import Host, Plan, make_plan
from buildmatrix.matrix.recipe_file import RecipeFile, load_recipe


def repository_for(file: RecipeFile) -> Path:
    """Return the top folder of the checkout that holds a recipe's source."""
    return git.repository_of(file.source)


def recipe_at(folder: Path, head: RecipeFile, commit: str, own_recipe: bool = True) -> tuple[RecipeFile, str | None]:
    """Write a commit's files into a folder, and return the recipe to build them with.

    That is the commit's own, or else the working tree's, which comes with the reason why.
    """
    repository, tree = repository_for(head), folder / "tree"
    git.export(repository, commit, tree)

    def moved(path: Path) -> Path:
        return tree / path.relative_to(repository) if path.is_relative_to(repository) else path

    def pointed_at_tree(file: RecipeFile, suite: Path | None) -> RecipeFile:
        project = file.recipe.project.model_copy(update={"source": str(moved(file.source)), "name": head.name})
        bench = file.recipe.bench and file.recipe.bench.model_copy(update={"suite": str(suite)})
        return replace(file, recipe=file.recipe.model_copy(update={"project": project, "bench": bench}))

    path, reason = moved(head.path.resolve()), "has no recipe yet"
    if not path.is_relative_to(tree):
        reason = "cannot hold the recipe, which is outside the repository"
    elif own_recipe and path.is_file():
        try:
            own = load_recipe(path)
            return pointed_at_tree(own, own.suite and moved(own.suite)), None
        except InputError as error:
            reason = f"has a recipe that cannot be used ({str(error).replace(f'{tree}/', '').splitlines()[0]})"
    moved(head.source).mkdir(parents=True, exist_ok=True)
    if path.is_relative_to(tree):
        path.unlink(missing_ok=True)
    return pointed_at_tree(head, head.suite), reason


def gate_experiment(
    workspace: Workspace,
    head: Plan,
    commit: str,
    host: Host,
    *,
    only: Sequence[str],
    accepted: Sequence[str],
    head_suite: bool,
    command: str,
) -> Experiment:
    """Set up `gate`: each variant of the working tree, paired with its like at the base commit."""
    folder = workspace.new_folder()
    base_file, missing = recipe_at(folder, head.file, commit)
    base = make_plan(base_file, host)
    notes = [f"The base {missing}, so head's recipe, budgets and suite serve both sides."] if missing else []
    if base_file.recipe.gate != head.file.recipe.gate:
        notes.append("This change edits [gate]. The base's budgets apply until it is merged.")

    head_entries = entries_of(head.variants)
    base_entries = [on_base_side(entry) for entry in entries_of(base.buildable)] if base.buildable else []
    baselines = base.baseline.id if base.baseline else None, head.require_buildable().id
    pairs = pair_entries(base_entries, head_entries, baselines)
    if only:
        chosen = make_plan(head.file, host, only)
        chosen.require_buildable()
        head_entries = [entry for entry in head_entries if any(entry.id == v.id for v in chosen.variants)]
        pairs = [pair for pair in pairs if any(pair[1] == entry.key for entry in head_entries)]
        base_entries = [entry for entry in base_entries if any(entry.key == pair[0] for pair in pairs)]

    jobs: dict[str, Job] = {}
    for plan, entries in ((base, base_entries), (head, head_entries)):
        source, variants = workspace.snapshot(plan.file), {variant.id: variant for variant in plan.buildable}
        jobs |= {e.key: make_job(plan.file, variants[e.id], source) for e in entries if e.id in variants}
    suite = _choose_suite(base_suite_of(base_file, folder / "tree", head.file), suite_of(head.file), head_suite, notes)
    return make_experiment(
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
        budgets=budgets_of(base_file.recipe.gate),
        gpus=base_file.recipe.gate.gpus,
        accepted=list(accepted),
        base_commit=commit,
        notes=[*notes, *head.notes],
    )


def _choose_suite(base: Suite | None, head: Suite | None, take_head: bool, notes: list[str]) -> Suite | None:
    if take_head:
        notes.append("Head's suite ran on both sides, as asked with --head-suite.")
        return head
    if (base and base.files) != (head and head.files):
        ran = "The base's suite ran on both sides" if base else "The base has none, so none ran"
        notes.append(f"This change edits the suite. {ran}; --head-suite takes head's.")
    return base
