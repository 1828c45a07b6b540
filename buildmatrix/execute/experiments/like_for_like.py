"""Adjusts a gate's two recipes where taking each as it stands would compare unlike things, or hide a change."""

import re
from dataclasses import replace

from buildmatrix.decoding import read_text
from buildmatrix.matrix.recipe_file import RecipeFile

_BUILD_TYPE = "CMAKE_BUILD_TYPE"
_OUR_BUILD_TYPE = "Release"  # what a CMake project is built as, unless project.args says otherwise
_SETS_BUILD_TYPE = re.compile(
    rf'^[^#\n]*\bset\s*\(\s*{_BUILD_TYPE}\s+"?(\$\{{\w+\}}|\w+)', re.MULTILINE | re.IGNORECASE
)


def like_for_like(base: RecipeFile, head: RecipeFile, notes: list[str]) -> tuple[RecipeFile, RecipeFile]:
    """Return the recipes to build the two sides with, and add a note for each adjustment."""
    base, head = _measuring_alike(base, head, notes)
    return _with_own_build_types(base, head, notes)


def _measuring_alike(base: RecipeFile, head: RecipeFile, notes: list[str]) -> tuple[RecipeFile, RecipeFile]:
    """Give each side the other's artifact patterns too, or a file that both build would count as new, or as lost."""
    old, new = base.recipe.project.artifacts, head.recipe.project.artifacts
    # A pattern for a wheel also changes how the project is built.
    if not (old and new) or set(old) == set(new) or any(pattern.endswith(".whl") for pattern in old + new):
        return base, head
    both = list(dict.fromkeys(old + new))
    notes.append(f"This change edits project.artifacts. Both sides are measured by {', '.join(both)}.")
    return _with_project(base, artifacts=both), _with_project(head, artifacts=both)


def _with_own_build_types(base: RecipeFile, head: RecipeFile, notes: list[str]) -> tuple[RecipeFile, RecipeFile]:
    """Build each side as its own default type if the change moves that. Building both alike would hide it."""
    projects = [file.recipe.project for file in (base, head)]
    if any(project.build != "cmake" or _BUILD_TYPE in " ".join(project.args) for project in projects):
        return base, head
    old, new = _default_build_type(base), _default_build_type(head)
    if new.lower() in (old.lower(), _OUR_BUILD_TYPE.lower()):
        return base, head
    notes.append(
        f"This change takes CMake's default build type from {old or 'none'} to {new or 'none'}, "
        f"so each side is built as its own, and not as {_OUR_BUILD_TYPE}."
    )
    return _built_as(base, old), _built_as(head, new)


def _default_build_type(file: RecipeFile) -> str:
    """Return the build type that a project's top CMakeLists.txt, or a module under cmake/, sets; or "" for none."""
    paths = [file.source / "CMakeLists.txt", *sorted(file.source.glob("cmake/**/*.cmake"))]
    text = "\n".join(read_text(path) for path in paths if path.is_file())
    if not (found := _SETS_BUILD_TYPE.search(text)):
        return ""
    if not found[1].startswith("$"):
        return found[1]
    variable = found[1].strip("${}")
    value = re.search(rf'\bset\s*\(\s*{variable}\s+"?(\w+)', text, re.IGNORECASE)
    return value[1] if value else _OUR_BUILD_TYPE


def _built_as(file: RecipeFile, build_type: str) -> RecipeFile:
    return _with_project(file, args=[*file.recipe.project.args, f"-D{_BUILD_TYPE}={build_type}"])


def _with_project(file: RecipeFile, **changes: list[str]) -> RecipeFile:
    project = file.recipe.project.model_copy(update=changes)
    return replace(file, recipe=file.recipe.model_copy(update={"project": project}))
