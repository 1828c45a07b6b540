"""The recipe that builds a commit, with each of its paths pointed at that commit's own files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from buildmatrix.errors import InputError
from buildmatrix.execute import git
from buildmatrix.execute.experiments.moves import former_folder, former_recipe, recipes_in
from buildmatrix.execute.progress import said_if_slow
from buildmatrix.execute.requirements import local_requirement
from buildmatrix.execute.trees.copying import copy_file
from buildmatrix.execute.trees.export import export_commit
from buildmatrix.execute.trees.exported import Export, is_tracked
from buildmatrix.matrix.recipe import Environment, Recipe
from buildmatrix.matrix.recipe_file import RecipeFile, load_recipe

# From a slash that starts a word, a value or the argument of an option such as -I, to the end of that word.
_ABSOLUTE_PATH = re.compile(r"""(?:^|[\s=:;,"'(<>@]|-[A-Za-z]+)(/[^\s:;,"')]+)""")


@dataclass(frozen=True)
class CommitRecipe:
    """How to build a commit, and what a gate's report must say about that."""

    file: RecipeFile
    notes: list[str]
    tree: Path
    commit: str | None  # None for the working tree


def repository_for(file: RecipeFile) -> Path:
    """Return the top folder of the checkout that holds a recipe's source.

    If the source is in a submodule of the recipe's own repository, the commits to compare are that repository's.
    """
    own = repository = git.repository_of(file.source)
    while not file.path.parent.resolve().is_relative_to(repository):
        parent = git.git(repository, "rev-parse", "--show-superproject-working-tree")
        if not parent:
            return own
        repository = Path(parent).resolve()
    return repository


def is_committed(file: RecipeFile) -> bool:
    """Return whether a recipe is as the checked-out commit has it."""
    return git.git(repository_for(file), "status", "--porcelain", "--", str(file.path.resolve())) == ""


def require_comparable(file: RecipeFile) -> None:
    """Refuse a recipe with which every commit would be built from the checkout's files."""
    repository = repository_for(file)
    if not is_tracked(file.source) and git.git(file.source, "check-ignore", ".") is not None:
        raise InputError(f"{file.path}: git ignores project.source, so no commit holds it. Commit {file.source}.")
    if fault := next(_paths_into(repository, file.recipe), None):
        raise InputError(
            f"{file.path}: {fault}, so both sides would read one copy. Give the path relative to project.source, "
            "where the build runs; a suite finds that folder in $BUILDMATRIX_ARTIFACTS."
        )


def recipe_at(folder: Path, head: RecipeFile, commit: str, own_recipe: bool = True) -> CommitRecipe:
    """Write a commit's files into a folder, and return the recipe to build them with: its own, or else head's."""
    with said_if_slow(f"Writing out the files of {commit[:12]}"):
        export = export_commit(repository_for(head), commit, folder)
    return replace(_recipe_in(export, head, own_recipe), commit=commit)


def _recipe_in(export: Export, head: RecipeFile, own_recipe: bool) -> CommitRecipe:
    path = export.counterpart(head.path.parent.resolve() / head.path.name)
    if not path.is_relative_to(export.tree):
        return _with_heads_recipe(export, head, "cannot hold the recipe, which is outside the repository")
    if not own_recipe:
        path.unlink(missing_ok=True)
        return _with_heads_recipe(export, head, "was not asked for its recipe")

    notes = []
    if not path.is_file():
        recipes = recipes_in(export)
        former = former_recipe(export, recipes, head)
        if former is None:
            others = ", ".join(str(file.path.relative_to(export.tree)) for file in recipes)
            place = f" at {path.relative_to(export.tree)} (those at {others} do not apply)" if others else ""
            return _with_heads_recipe(export, head, f"has no recipe yet{place}")
        path = former.path
        notes.append(f"This change moves the recipe. The base's is {path.relative_to(export.tree)}, and it applies.")
    try:
        own = load_recipe(path, check_paths=False)
    except InputError as error:
        path.unlink()
        cause = str(error).replace(f"{export.tree}/", "").splitlines()[0]
        return _with_heads_recipe(export, head, f"has a recipe that cannot be used ({cause})")
    return _with_own_recipe(export, own, head, notes)


def _with_own_recipe(export: Export, own: RecipeFile, head: RecipeFile, notes: list[str]) -> CommitRecipe:
    written_in = (export.checkout / own.path.relative_to(export.tree)).parent
    source = _locate(export, written_in, own.recipe.project.source).resolve()
    if not source.is_relative_to(export.tree):
        raise InputError(
            f"{head.path}: at the base, project.source is {source}, which is outside the repository, so no commit "
            "holds it. Give a base whose source is inside."
        )
    export.require_whole(source)
    suite = None
    if own.recipe.bench and own.recipe.bench.command:
        is_same_command = head.recipe.bench and head.recipe.bench.command == own.recipe.bench.command
        suite = own.suite or (head.suite if is_same_command else None)
    elif own.recipe.bench and own.recipe.bench.suite:
        suite = export.or_untracked(_locate(export, written_in, own.recipe.bench.suite))
        if not suite.exists() and head.recipe.bench and head.recipe.bench.suite:
            notes.append(f"The base lacks its suite, {own.recipe.bench.suite}, so head's ran on both sides.")
            suite = head.suite

    faults = list(_paths_into(export.checkout, own.recipe))
    if not source.is_dir():
        faults.append(f"project.source: there is no folder {own.recipe.project.source}")
    if suite and not suite.exists():
        faults.append("bench.suite names nothing")
    if faults:
        own.path.unlink()
        with_budgets = replace(head, recipe=head.recipe.model_copy(update={"gate": own.recipe.gate}))
        reason = f"has a recipe that cannot be used ({faults[0]})"
        return _with_heads_recipe(export, with_budgets, reason, serving="recipe and suite")
    environment = _environment_at(export, written_in, own.recipe.environment, notes)
    return CommitRecipe(_pointed_at(own, head.name, source, suite, environment), notes, export.tree, None)


def _with_heads_recipe(
    export: Export, head: RecipeFile, reason: str, serving: str = "recipe, budgets and suite"
) -> CommitRecipe:
    notes = [f"The base {reason}, so head's {serving} serve both sides."]
    source = export.counterpart(head.source).resolve()
    if not source.is_relative_to(export.tree):
        raise InputError(
            f"{head.path}: at the base, project.source is a link to {source}, which is outside the repository, so no "
            "commit holds it. Give a base whose source is inside."
        )
    if not source.is_dir() and (former := former_folder(export, head.source)):
        notes.append(f"This change moves the source. The base was built from {former.relative_to(export.tree)}.")
        source = former
    if not source.is_dir():
        source = export.tree.with_name("no-source")
        source.mkdir()
    environment = _environment_at(export, head.path.parent.resolve(), head.recipe.environment, notes)
    return CommitRecipe(_pointed_at(head, head.name, source, head.suite, environment), notes, export.tree, None)


def _locate(export: Export, written_in: Path, typed: str) -> Path:
    """Return what a path means at the commit, given the folder of the checkout that it is relative to."""
    return export.counterpart(written_in / Path(typed).expanduser())


def _environment_at(export: Export, written_in: Path, environment: Environment, notes: list[str]) -> Environment:
    """Return [environment] with the commit's own local requirements, template and certificates."""
    changes: dict[str, Any] = {"pip": []}
    for text in environment.pip:
        if pointed := _requirement_at(export, written_in, text, notes):
            changes["pip"].append(pointed)
    for key in ("template", "ca_bundle"):
        if typed := getattr(environment, key):
            path = _locate(export, written_in, typed)
            if path.is_relative_to(export.tree) and path.is_file():
                changes[key] = str(export.tree.with_name(key) / path.name)
                copy_file(path, Path(changes[key]))
            else:
                changes[key] = str((written_in / Path(typed).expanduser()).resolve())
    return environment.model_copy(update=changes)


def _requirement_at(export: Export, written_in: Path, text: str, notes: list[str]) -> str | None:
    """Return a requirement as it is at the commit, or None if it came into being later."""
    requirement = local_requirement(text)
    if requirement is None:
        return text
    path = export.or_untracked(_locate(export, written_in, requirement.path))
    if not path.is_relative_to(export.tree):
        notes.append(f"The base commit does not hold {requirement.path}, so the base uses this machine's copy of it.")
        return requirement.at(path)
    if path.exists():
        return requirement.at(path)
    in_checkout = export.checkout / path.relative_to(export.tree)
    if in_checkout.is_dir() and (former := former_folder(export, in_checkout)):
        return requirement.at(former)
    notes.append(f"The base has no {requirement.path}, so it was built and run without that requirement.")
    return None


def _pointed_at(file: RecipeFile, name: str, source: Path, suite: Path | None, environment: Environment) -> RecipeFile:
    recipe = file.recipe
    project = recipe.project.model_copy(update={"source": str(source), "name": name})
    bench = recipe.bench and recipe.bench.model_copy(update={"suite": suite and str(suite)})
    changes = {"project": project, "bench": bench, "environment": environment}
    return replace(file, recipe=recipe.model_copy(update=changes))


def _paths_into(checkout: Path, recipe: Recipe) -> Iterator[str]:
    """Yield a sentence for each absolute path to tracked files of the checkout that a build or suite is given."""
    project = recipe.project
    texts = {
        "project.command": [project.command or ""],
        "bench.command": [recipe.bench.command or ""] if recipe.bench else [],
        "project.args": project.args,
        "project.env": list(project.env.values()),
    }
    for label, flags in recipe.matrix.flags.items():
        texts[f"matrix.flags.{label}"] = [*flags.nvcc, *flags.cxx, *flags.link, *flags.env.values()]
    # The checkout's own path may hold a space, at which a word would end.
    spelled_out = re.compile(rf"""(?<![\w.]/){re.escape(str(checkout))}(?:/[^\s:;,"')]*|(?![\w.-]))""")
    for key, values in texts.items():
        text = "\n".join(values)
        typed = spelled_out.findall(text) if " " in str(checkout) else _ABSOLUTE_PATH.findall(text)
        for path in (Path(word).resolve() for word in typed):
            if path.is_relative_to(checkout) and is_tracked(path):
                yield f"{key} names {path}, which is in the checkout"
