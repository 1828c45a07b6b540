"""Reads a project's pytest configuration, and keeps the part that says what its tests mean."""

import configparser
import json
import re
import shlex
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from buildmatrix.decoding import read_text
from buildmatrix.errors import InputError

Settings = dict[str, Any]

TEST_FILES = ("test_*.py", "*_test.py", "bench_*.py")
# Each file that pytest reads, in its order, with the table or section that holds the settings.
_SECTIONS = {
    "pytest.toml": "pytest",
    ".pytest.toml": "pytest",
    "pytest.ini": "pytest",
    ".pytest.ini": "pytest",
    "pyproject.toml": "tool.pytest",
    "tox.ini": "pytest",
    "setup.cfg": "tool:pytest",
}
# These choose tests, stop a frozen process, or demand plugins that are off or absent.
_DROPPED = {"testpaths", "required_plugins", "minversion", "strict", "strict_config", "strict_markers",
            "faulthandler_timeout", "faulthandler_exit_on_timeout", "timeout"}  # fmt: skip
_KEPT_OPTIONS = ("--import-mode", "--pythonwarnings", "--override-ini")
_KEPT_SHORT_OPTIONS = ("-p", "-W", "-o")
_ABOUT_TIMING = re.compile(r"-p\s*(no:)?(pytest[_-])?(benchmark|cov|xdist|randomly|timeout|terminal|capture)\b")
_ADDED_OPTION = re.compile(r"""addoption\(\s*((?:["']-[\w-]+["']\s*,?\s*)+)""")


def find_settings(folders: Iterable[Path]) -> tuple[Path, Settings] | None:
    """Return the first of these folders that configures pytest, with its settings."""
    for folder in folders:
        for name in _SECTIONS:
            if (folder / name).is_file() and (settings := _read(folder / name)) is not None:
                return folder, settings
    return None


def _read(path: Path) -> Settings | None:
    """Return the pytest settings in a file, or None if it is not about pytest."""
    section = _SECTIONS[path.name]
    settings: Settings
    try:
        if path.suffix == ".toml":
            settings = tomllib.loads(read_text(path))
            for key in section.split("."):
                settings = settings.get(key, {})
            has_section = bool(settings)
            if "ini_options" in settings:
                settings = dict(settings["ini_options"])
        else:
            parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
            parser.optionxform = str  # type: ignore[assignment, method-assign]
            parser.read_string(read_text(path))
            has_section = parser.has_section(section)
            settings = dict(parser[section]) if has_section else {}
        for key in {"addopts", "python_files"} & set(settings):
            settings[key] = _words(settings[key])
    except (ValueError, TypeError, AttributeError, configparser.Error) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path}: pytest's settings cannot be read from it ({cause}). Correct the file.") from None
    is_pytests_own = path.stem.lstrip(".") == "pytest"
    return settings if has_section or is_pytests_own else None


def _words(value: Any) -> list[str]:
    return [str(word) for word in value] if isinstance(value, list) else shlex.split(str(value))


def file_patterns(settings: Settings) -> list[str]:
    """Return the patterns of test files: the usual ones, and those that the settings add."""
    return list(dict.fromkeys([*TEST_FILES, *settings.get("python_files", [])]))


def settings_for_timing(settings: Settings, suite_code: str) -> bytes:
    """Return the settings that a benchmark process heeds, as a TOML file. `suite_code` is the suite's Python."""
    kept = {key: value for key, value in settings.items() if key not in _DROPPED and _is_plain(value)}
    kept["python_files"] = file_patterns(settings)
    kept["addopts"] = _options_for_timing(settings.get("addopts", []), suite_code)
    lines = [f"{json.dumps(key)} = {json.dumps(kept[key], ensure_ascii=False)}" for key in sorted(kept)]
    return "\n".join(["[tool.pytest.ini_options]", *lines, ""]).encode()


def _is_plain(value: Any) -> bool:
    """Tell whether JSON and TOML write a value alike."""
    if isinstance(value, list):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float)


def _options_for_timing(words: list[str], suite_code: str) -> list[str]:
    """Return the options that affect imports, plugins and warnings, and those that the suite itself defines.

    The rest choose, distribute, watch or report the tests, or belong to a plugin that may not be installed.
    """
    defined = re.findall(r"-[\w-]+", " ".join(_ADDED_OPTION.findall(suite_code)))
    options: list[list[str]] = []  # each with its values
    for word in words:
        if word.startswith("-"):
            options.append([word])
        elif options:
            options[-1].append(word)
    kept = []
    for option in options:
        name = option[0].partition("=")[0]
        is_wanted = name in (*_KEPT_OPTIONS, *defined) or name.startswith(_KEPT_SHORT_OPTIONS)
        if is_wanted and not _ABOUT_TIMING.match(" ".join(option)):
            kept += option
    return kept
