import os

import pytest
from hypothesis import settings
from projects import Project

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=150)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="write the golden reports again")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("BUILDMATRIX_TEST_ENGINE"):
        report.outcome, report.longrepr = "failed", f"CI runs every test, but this one was skipped: {report.longrepr}"
    return report


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")
