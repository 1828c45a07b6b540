"""Finds where a commit had a recipe or a folder that the checkout has elsewhere."""

from collections import Counter, defaultdict
from difflib import SequenceMatcher
from pathlib import Path

from buildmatrix.decoding import read_text
from buildmatrix.errors import InputError
from buildmatrix.execute.trees.exported import Export
from buildmatrix.execute.trees.listing import list_files, walk
from buildmatrix.matrix.recipe_file import RecipeFile, load_recipe

# How much two things must have in common to count as one that moved. git asks the same of a renamed file.
_LEAST_LIKENESS = 0.5


def recipes_in(export: Export) -> list[RecipeFile]:
    """List the recipes that a commit holds, whatever they are called."""
    recipes = []
    for name in sorted(walk(export.tree)):
        if name.endswith(".toml") and (export.tree / name).is_file():
            try:
                recipes.append(load_recipe(export.tree / name, check_paths=False))
            except InputError:
                continue
    return recipes


def former_recipe(export: Export, recipes: list[RecipeFile], head: RecipeFile) -> RecipeFile | None:
    """Return the one of a commit's recipes that the checkout has lost, and that head's is most like."""

    def likeness(file: RecipeFile) -> tuple[bool, float]:
        has_same_source = file.source == export.counterpart(head.source)
        return has_same_source, SequenceMatcher(None, read_text(file.path), read_text(head.path)).ratio()

    lost = [file for file in recipes if not (export.checkout / file.path.relative_to(export.tree)).exists()]
    if not lost:
        return None
    best = max(lost, key=likeness)
    has_same_source, shared_text = likeness(best)
    return best if has_same_source or shared_text >= _LEAST_LIKENESS else None


def former_folder(export: Export, folder: Path) -> Path | None:
    """Return the folder of a commit that has most of the files of one of the checkout's, which has lost them there."""
    lost: dict[str, list[str]] = defaultdict(list)
    for name in walk(export.tree):
        if not (export.checkout / name).exists():
            lost[Path(name).name].append(f"/{name}")
    names = list_files(folder)
    votes = Counter(
        old.removesuffix(name).strip("/") for name in names for old in lost[Path(name).name] if old.endswith(f"/{name}")
    )
    if not votes:
        return None
    best, count = votes.most_common(1)[0]
    return export.tree / best if count >= len(names) * _LEAST_LIKENESS else None
