"""Reads a recipe file, and reports all of its faults at once."""

import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from buildmatrix import bundle
from buildmatrix.decoding import decode
from buildmatrix.errors import InputError, perhaps, suggest
from buildmatrix.matrix import recipe as tables
from buildmatrix.matrix import spellings
from buildmatrix.matrix.recipe import AXES, Recipe

MAX_RECIPE_BYTES = 1_000_000
_MOST_QUOTED_CHARACTERS = 200
_SCRIPT = re.compile(r"""(?<![^\s"'=])[\w.][\w./+-]*\.(?:py|sh)\b""")  # a relative path, in a shell command
_NAMED_AS_A_BENCHMARK = re.compile(r"(?<![a-z])(bench(es|marks?|marking)?|perf|tests?)(?![a-z])", re.IGNORECASE)
_PADDING = "\x1a\0"  # Ctrl-Z and NUL, which some programs leave at a file's end
# Curly quotes and the no-break space get their plain forms, and the two spaces of no width are dropped.
_PLAIN_CHARACTERS = str.maketrans("\u201c\u201d\u2018\u2019\xa0", "\"\"'' ", "\u200b\ufeff")
_TABLES: dict[str, type[tables.RecipeTable]] = {
    "": Recipe,
    "project": tables.Project,
    "environment": tables.Environment,
    "matrix": tables.Matrix,
    "matrix.flags": tables.FlagSet,
    "bench": tables.Bench,
    "gate": tables.Gate,
    "gate.overrides": tables.Override,
    "slurm": tables.Slurm,
}
_SPELLED_AXES: dict[str, Callable[[object], str]] = {
    "cuda": spellings.version,
    "torch": spellings.version,
    "python": spellings.version,
    "compiler": spellings.compiler,
    "stdlib": spellings.stdlib,
}
_EXPECTED = {
    "model_type": "a table",
    "dict_type": "a table",
    "list_type": "a list",
    "string_type": "text in quotes",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
}


@dataclass(frozen=True)
class RecipeFile:
    """A recipe, and the file that its paths are relative to."""

    path: Path
    recipe: Recipe

    def locate(self, relative: str) -> Path:
        """Return the absolute form of a path that the recipe gives."""
        return (self.path.parent / Path(relative).expanduser()).resolve()

    @property
    def source(self) -> Path:
        """Return the folder that is copied for each build."""
        return self.locate(self.recipe.project.source)

    @property
    def suite(self) -> Path | None:
        """Return the file or folder of the benchmarks that all variants share, or None if there is none.

        For a command, that is the script that it names. One that is not named as a benchmark may be project code.
        """
        bench = self.recipe.bench
        if bench is None or bench.suite:
            return self.locate(bench.suite) if bench and bench.suite else None
        words = [word for word in _SCRIPT.findall(bench.command or "") if _NAMED_AS_A_BENCHMARK.search(word)]
        scripts = [(self.command_folder / word).resolve() for word in words]
        return next((script for script in scripts if script.is_file()), None)

    @property
    def command_folder(self) -> Path:
        """Return where bench.command runs: in the source, unless its script lies only beside the recipe."""
        scripts = _SCRIPT.findall(self.recipe.bench.command or "") if self.recipe.bench else []
        is_beside_recipe = any(self.locate(name).is_file() and not (self.source / name).exists() for name in scripts)
        return self.locate(".") if is_beside_recipe else self.source

    @property
    def name(self) -> str:
        """Return the project's name, which is its folder's unless the recipe gives one."""
        return self.recipe.project.name or self.source.name


def find_recipe(argument: str) -> Path:
    """Return the recipe that an argument means: a file, a folder's buildmatrix.toml, or a bundled recipe."""
    path = Path(argument)
    if path.is_dir() and (path / "buildmatrix.toml").exists():
        return path / "buildmatrix.toml"
    if argument in bundle.RECIPES and not path.is_file():
        return bundle.RECIPES[argument]
    if not path.is_file():
        raise InputError(f"{path}: there is no recipe here. Write one with `buildmatrix init`, or name `example`.")
    return path


def load_recipe(path: Path, check_paths: bool = True) -> RecipeFile:
    """Read and check a recipe. Raises InputError with a line for each fault.

    `check_paths` is turned off for a commit's recipe, whose paths mean what they would in the checkout.
    """
    data = _parse_toml(path)
    recipe, faults = None, []
    try:
        recipe = Recipe.model_validate(data)
    except ValidationError as error:
        faults = [_explain(details) for details in error.errors()]
    faults += _reference_faults(data)
    if (
        isinstance(bench := data.get("bench"), dict)
        and len([key for key in ("suite", "command") if bench.get(key)]) != 1
    ):
        faults.append("bench.suite: is required, or else bench.command. Give one of the two.")
    if check_paths:
        faults += _path_faults(path, data)
    if recipe is None or faults:
        raise InputError("\n".join(f"{path}: {fault}" for fault in faults))
    return RecipeFile(path.absolute(), recipe)


def axis_label(axis: str, typed: object) -> str:
    """Return the label that a baseline or an exclusion means, however it is spelled."""
    try:
        return _SPELLED_AXES.get(axis, spellings.trimmed)(typed)
    except ValueError:
        return str(typed)


def _parse_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_RECIPE_BYTES:
        raise InputError(f"{path}: a recipe may be at most 1 MB. Is this the right file?")
    text = re.sub(r"\r+\n?", "\n", decode(path.read_bytes())).rstrip(_PADDING)
    try:
        return _toml(text)
    except (ValueError, RecursionError) as error:
        # Chat tools and word processors swap these in. They are only undone when the file is unreadable with them.
        try:
            return _toml(text.translate(_PLAIN_CHARACTERS))
        except (ValueError, RecursionError):
            advice = "Text and versions go in quotes, paths use /, and a key may appear once."
            raise InputError(f"{path}: not valid TOML: {error}. {advice}{_quoted_line(text, error)}") from None


def _quoted_line(text: str, error: Exception) -> str:
    """Return the line that an error points to, without any password. tomllib gives its number only in words."""
    number = re.search(r"at line (\d+)", str(error))
    if not number:
        return ""
    line = text.split("\n")[int(number[1]) - 1].strip()[:_MOST_QUOTED_CHARACTERS]
    return "\n    " + re.sub(r"://[^/@\s]*@", "://****@", line)


def _toml(text: str) -> dict[str, Any]:
    # Decimal keeps a number as typed: 8.0 must not become 8, nor 12.10 become 12.1 unnoticed.
    return tomllib.loads(text, parse_float=Decimal)


def _explain(error: ErrorDetails) -> str:
    location = [str(part) for part in error["loc"] if part != "[key]" and not isinstance(part, int)]
    key = ".".join(location)
    kind = error["type"]
    if key == "schema":
        return "schema: put `schema = 1` on the first line. This version of buildmatrix reads no other."
    if kind == "extra_forbidden":
        return f"{key}: unknown key. {_suggest_key(location)}"
    if kind == "missing":
        return f"{key}: is required. Add it."
    if kind == "literal_error":
        choices = re.findall(r"'([^']+)'", error["ctx"]["expected"])
        return f'{key}: "{error["input"]}" is not a choice. {suggest(str(error["input"]), choices)}'
    if kind in _EXPECTED:
        return f"{key}: expected {_EXPECTED[kind]}."
    if key.startswith("matrix.archs.") and isinstance(error["input"], dict):
        return f'{key}: a label with a dot needs quotes, like "8.0" = "8.0".'
    return f"{key}: {error['msg'].removeprefix('Value error, ')}"


def _suggest_key(location: list[str]) -> str:
    keys = {name: [field.alias or key for key, field in table.model_fields.items()] for name, table in _TABLES.items()}
    *tables_above, typed = location
    # The third name in matrix.flags.LABEL is the user's own, and no table's.
    keys_here = keys.get(".".join(tables_above[:2]), [])
    if close := perhaps(typed, keys_here):
        return close
    owner = next((name for name in keys if typed in keys[name]), None)
    if owner is None:
        return suggest(typed, keys_here)
    return f"It belongs under [{owner}]." if owner else "It belongs at the top, above every [table]."


def _table(data: object, key: str) -> dict[str, Any]:
    value = data.get(key) if isinstance(data, dict) else None
    return value if isinstance(value, dict) else {}


def _reference_faults(data: dict[str, Any]) -> Iterator[str]:
    """Yield the faults of empty axes, and of baselines and exclusions that name what the matrix lacks.

    It works on the raw tables, so that these faults are reported together with all others.
    """
    matrix = _table(data, "matrix")
    for axis in AXES:
        if matrix.get(axis) in ([], ""):
            yield f"matrix.{axis}: is empty. Give a value, or remove the key."
    excluded = spellings.listed(matrix.get("exclude", []))
    if {} in excluded:
        yield "matrix.exclude: an empty table would exclude every variant. Name an axis, or remove it."
    choices = [
        ("baseline", _table(data, "baseline")),
        *(("matrix.exclude", e) for e in excluded if isinstance(e, dict)),
    ]
    for where, choice in choices:
        for axis, value in choice.items():
            if axis not in AXES:
                yield f"{where}.{axis}: not an axis. {suggest(axis, AXES)}"
                continue
            labels = _labels(axis, matrix.get(axis, []))
            for typed in value if isinstance(value, list) else [value]:
                if axis_label(axis, typed) not in labels:
                    yield f'{where}.{axis}: matrix.{axis} has no "{typed}". {suggest(str(typed), labels)}'.rstrip()


def _labels(axis: str, given: object) -> list[str]:
    try:
        values = spellings.arch_table(given) if axis == "archs" else given
    except ValueError:
        return []
    values = values if isinstance(values, dict) else spellings.comma_listed(values)
    return [axis_label(axis, value) for value in values]


def _path_faults(path: Path, data: dict[str, Any]) -> Iterator[str]:
    for table, key, exists, noun in (
        ("project", "source", Path.is_dir, "folder"),
        ("bench", "suite", Path.exists, "file or folder"),
        ("environment", "ca_bundle", Path.is_file, "file"),
        ("environment", "template", Path.is_file, "file"),
    ):
        value = _table(data, table).get(key)
        if isinstance(value, str) and value.strip() and "\0" not in value:
            target = path.parent / Path(spellings.path(value)).expanduser()
            if not exists(target):
                yield f"{table}.{key}: there is no {noun} {target}. Paths are relative to the recipe."
