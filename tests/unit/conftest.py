"""The unit tier needs no compiler, engine or network."""

import pytest


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    """No test here may read the user's cache or find the user's engine."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BUILDMATRIX_CACHE", str(folder))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/no-engine.sock")
