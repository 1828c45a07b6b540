"""Has pytest collect the shared suite, and nothing that only this side's tree holds."""

import os
import sys
from pathlib import Path
from typing import Any

import pytest

from .isolation.launch import Launch

_UNWANTED_PLUGINS = ("cacheprovider", "xdist", "xdist.looponfail", "randomly", "timeout", "hypothesispytest")
# About settings and marks of plugins that are off or absent. A project may turn all warnings into errors.
_IGNORED_WARNINGS = ("pytest.PytestConfigWarning", "pytest.PytestUnknownMarkWarning")


def pytest_arguments(launch: Launch) -> list[str]:
    """Return pytest's command line, which heeds no settings or conftest.py but the shared ones."""
    options = ["-c", launch.settings or os.devnull, "--rootdir", launch.rootdir, "--confcutdir", launch.rootdir]
    options += ["-q", "-s", "--continue-on-collection-errors"]
    if not (launch.settings or "").endswith(".toml"):  # the host has not been through these settings
        options += ["-o", "addopts=", "-o", "python_files=test_*.py *_test.py bench_*.py"]
    for plugin in _UNWANTED_PLUGINS:
        options += ["-p", f"no:{plugin}"]
    for warning in _IGNORED_WARNINGS:
        options += ["-W", f"ignore::{warning}"]
    return [launch.suite, *options]


class CollectingPlugin:
    """The pytest plugin that says which files are collected.

    While a test file is being imported, `progress` holds its path, in case that ends the process.
    """

    def __init__(self, launch: Launch, progress: Path) -> None:
        self._progress = progress
        files = {Path(name) for name in launch.shared if name not in launch.fatal_files}
        self._wanted = files | {folder for file in files for folder in file.parents}
        self._folder = Path(launch.folder)
        self._root = Path(launch.root)
        self.deselected: list[pytest.Item] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self) -> None:
        """Let the suite import its helpers in any import mode, as a last resort."""
        sys.path += [str(path) for path in (self._folder, self._folder.parent) if path.is_relative_to(self._root)]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Leave out what is not shared, and let pytest decide about the rest."""
        return None if collection_path in self._wanted else True

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Any:
        """Note which file is being imported."""
        is_file = isinstance(collector, pytest.File)
        if is_file:
            self._progress.write_bytes(os.fsencode(collector.path))
        outcome = yield
        if is_file and outcome.excinfo is None:
            self._progress.unlink(missing_ok=True)

    def pytest_deselected(self, items: list[pytest.Item]) -> None:
        """Note the tests that a conftest.py takes out of the run."""
        self.deselected += items
