import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from projects import Project

_TOOLCHAINS = "BUILDMATRIX_TEST_CACHE"
_SHARED = ("docker", "example", "slurm")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="write the golden reports again")


def pytest_configure(config):
    if _TOOLCHAINS not in os.environ:  # the parallel processes inherit it
        folder = tempfile.TemporaryDirectory(prefix="buildmatrix-toolchains-")
        os.environ[_TOOLCHAINS] = folder.name
        config.add_cleanup(folder.cleanup)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Put the tests that share an engine, a cluster or torch in one process each, and start with those."""

    def shared(item):
        return next((name for name in _SHARED if item.get_closest_marker(name)), None)

    for item in items:
        item.add_marker(pytest.mark.xdist_group(shared(item) or item.path.stem))
    items.sort(key=lambda item: (*_SHARED, None).index(shared(item)))


@pytest.fixture(scope="session")
def toolchains():
    return Path(os.environ[_TOOLCHAINS])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("BUILDMATRIX_TEST_ENGINE"):
        report.outcome, report.longrepr = "failed", f"CI runs every test, but this one was skipped: {report.longrepr}"
    return report


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
