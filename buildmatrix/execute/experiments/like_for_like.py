"""Adjusts a gate's two recipes where taking each as it stands would compare unlike things."""

from dataclasses import replace

from buildmatrix.matrix.recipe_file import RecipeFile


def like_for_like(base: RecipeFile, head: RecipeFile, notes: list[str]) -> tuple[RecipeFile, RecipeFile]:
    """Give each side the other's artifact patterns too, or a file that both build would count as new, or as lost."""
    old, new = base.recipe.project.artifacts, head.recipe.project.artifacts
    # A pattern for a wheel also changes how the project is built.
    if not (old and new) or set(old) == set(new) or any(pattern.endswith(".whl") for pattern in old + new):
        return base, head
    both = list(dict.fromkeys(old + new))
    notes.append(f"This change edits project.artifacts. Both sides are measured by {', '.join(both)}.")
    return _measuring(base, both), _measuring(head, both)


def _measuring(file: RecipeFile, artifacts: list[str]) -> RecipeFile:
    project = file.recipe.project.model_copy(update={"artifacts": artifacts})
    return replace(file, recipe=file.recipe.model_copy(update={"project": project}))
