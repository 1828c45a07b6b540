"""The suite as a value: its files, read once, and the recipe's settings for it."""

from dataclasses import dataclass
from pathlib import Path

from buildmatrix.errors import InputError
from buildmatrix.execute.source import list_files
from buildmatrix.matrix.recipe import Bench
from buildmatrix.matrix.recipe_file import RecipeFile

MAX_SUITE_BYTES = 256 << 20


@dataclass(frozen=True)
class Suite:
    """The tests that every variant runs."""

    name: str  # of its file or folder
    files: dict[str, bytes]  # by their paths from its parent folder
    settings: Bench


def suite_of(file: RecipeFile) -> Suite | None:
    """Read the suite that a recipe names, if it names one."""
    if not (file.suite and file.recipe.bench):
        return None
    return Suite(file.suite.name, _read_files(file.suite), file.recipe.bench)


def _read_files(suite: Path) -> dict[str, bytes]:
    """Read a folder's files, or a single file with the conftest.py beside it."""
    if suite.is_file():
        names = [path.name for path in (suite, suite.with_name("conftest.py")) if path.is_file()]
    else:
        names = [str(Path(suite.name, name)) for name in list_files(suite) if (suite / name).is_file()]
    if sum((suite.parent / name).stat().st_size for name in names) > MAX_SUITE_BYTES:
        raise InputError(
            f"{suite}: a suite may hold at most 256 MiB. Give it a folder of its own, or generate its data."
        )
    return {name: (suite.parent / name).read_bytes() for name in names}
