"""Two commits as one experiment. A gate, a step of a bisection and a night of a history are all set up here."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from buildmatrix.execute.experiments.commit_recipe import CommitRecipe, repository_for
from buildmatrix.execute.experiments.experiment import Experiment, make_experiment, recipe_digest
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.host import THIS_MACHINE
from buildmatrix.execute.job import Job, make_job
from buildmatrix.execute.own_settings.lists_elsewhere import lists_set_elsewhere
from buildmatrix.execute.own_settings.own_variants import OwnVariants, Sighting
from buildmatrix.execute.source import Snapshot, as_edit_of
from buildmatrix.execute.timing.suites.suite import Suite, edited_shared_code
from buildmatrix.execute.toolchains.job_locks import Locks
from buildmatrix.judge.budgets import budgets_of, following_renames
from buildmatrix.judge.variants.pairing import on_base_side
from buildmatrix.matrix.plan import Plan, make_plan
from buildmatrix.matrix.recipe import Gate
from buildmatrix.matrix.recipe_file import RecipeFile
from buildmatrix.matrix.variant import Variant
from buildmatrix.results.records import Entry


@dataclass(frozen=True)
class Terms:
    """What both sides are held to."""

    checkout: RecipeFile
    gate: Gate
    suite: Suite | None
    command: str
    own_variants: OwnVariants
    accepted: Sequence[str] = ()


@dataclass
class Lineup:
    """The variants of two sides, under the keys that they go by."""

    baseline: str
    entries: list[Entry] = field(default_factory=list)
    variants: dict[str, Variant] = field(default_factory=dict)  # of the entries that can be built
    pairs: list[tuple[str, str]] = field(default_factory=list)
    locks: dict[str, Locks] = field(default_factory=dict)  # for those that are not to get today's tools
    notes: list[str] = field(default_factory=list)


def pair_experiment(
    workspace: Workspace,
    base: CommitRecipe | None,
    head: CommitRecipe,
    terms: Terms,
    line_up: Callable[[Plan | None, Plan], Lineup],
    only: Collection[str] | None = None,
    origin: Snapshot | None = None,
) -> Experiment:
    """Set two commits up beside each other, or one alone.

    A search names `only` the ids that it follows, and the `origin` that both sides count as edits of.
    """
    notes = []
    if base and (patterns := _patterns_of_both(base.file, head.file)):
        notes.append(f"This change edits project.artifacts. Both sides are measured by {', '.join(patterns)}.")
        base, head = _measuring(base, patterns), _measuring(head, patterns)
    lineup = line_up(make_plan(base.file, THIS_MACHINE) if base else None, make_plan(head.file, THIS_MACHINE))

    jobs: dict[str, Job] = {}
    for name, side in (("base", base), ("head", head)):
        if side:
            source = workspace.snapshot(side.file, like=origin)
            source, origin = as_edit_of(origin, source) if origin else source, origin or source
            for key in (entry.key for entry in lineup.entries if entry.side == name and entry.key in lineup.variants):
                jobs[key] = replace(make_job(side.file, lineup.variants[key], source), locks=lineup.locks.get(key, {}))

    sighting = _add_own_variants(lineup, jobs, terms, only, (base.commit if base else None, head.commit))
    entries = [entry for entry in lineup.entries if only is None or entry.id in only]
    keys = {entry.key for entry in entries}
    pairs = [pair for pair in lineup.pairs if keys.issuperset(pair)]
    experiment = make_experiment(
        workspace,
        {key: job for key, job in jobs.items() if key in keys},
        terms.suite,
        kind="gate",
        project=terms.checkout.name,
        recipe_digest=recipe_digest(head.file),
        command=terms.command,
        entries=entries,
        pairs=pairs,
        baseline=lineup.baseline,
        budgets=following_renames(budgets_of(terms.gate), entries, pairs),
        gpus=terms.gate.gpus,
        fail_on=terms.gate.fail_on,
        accepted=list(terms.accepted),
        base_commit=(base or head).commit,
        edited_shared_code=edited_shared_code(terms.suite, base.tree, head.tree) if base else [],
        settings_changes=sighting.changes,
        unseen=sighting.unseen,
        notes=[*notes, *lineup.notes],
    )
    return replace(experiment, reuses_compiles=True, may_skip_timing=True)


def _add_own_variants(
    lineup: Lineup,
    jobs: dict[str, Job],
    terms: Terms,
    only: Collection[str] | None,
    commits: tuple[str | None, str | None],
) -> Sighting:
    """Add the pairs that are built as the project asks: those that the change needs, or that a search follows."""
    built = sorted(
        (pair for pair in lineup.pairs if jobs.keys() >= set(pair)), key=lambda pair: pair[1] != lineup.baseline
    )
    sides = {head: (jobs[base], jobs[head]) for base, head in built}
    sighting = terms.own_variants.needed_for(sides) if only is None else terms.own_variants.found_before(only)
    if only is None and (base_commit := commits[0]):
        repository, source = repository_for(terms.checkout), terms.checkout.source
        sighting.unseen += lists_set_elsewhere(
            repository, source, (base_commit, commits[1]), sides, sighting.files_read
        )
    for own in (own for own in sighting.variants if own.made_from in sides):
        old, new = on_base_side(own.entry), own.entry
        jobs[old.key], jobs[new.key] = terms.own_variants.jobs_for(own, *sides[own.made_from])
        lineup.entries += [old, new]
        lineup.pairs.append((old.key, new.key))
    return sighting


def _patterns_of_both(base: RecipeFile, head: RecipeFile) -> list[str]:
    """Return both sides' artifact patterns if they differ, or a file that both build would count as new, or as lost."""
    old, new = base.recipe.project.artifacts, head.recipe.project.artifacts
    # A pattern for a wheel also changes how the project is built.
    if not (old and new) or set(old) == set(new) or any(pattern.endswith(".whl") for pattern in old + new):
        return []
    return list(dict.fromkeys(old + new))


def _measuring(side: CommitRecipe, artifacts: list[str]) -> CommitRecipe:
    recipe = side.file.recipe
    project = recipe.project.model_copy(update={"artifacts": artifacts})
    return replace(side, file=replace(side.file, recipe=recipe.model_copy(update={"project": project})))
