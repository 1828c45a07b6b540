"""The unit tier needs no compiler, engine or network."""

import pytest

from buildmatrix.execute.own_settings.own_variants import OwnVariants, Sighting


@pytest.fixture(autouse=True)
def empty_cache(tmp_path_factory, monkeypatch):
    """No test here may read the user's cache or find the user's engine."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("BUILDMATRIX_CACHE", str(folder))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/no-engine.sock")


@pytest.fixture(autouse=True)
def no_dry_runs(monkeypatch):
    """Setting a gate up would install compilers for them."""
    monkeypatch.setattr(OwnVariants, "needed_for", lambda self, pairs: Sighting())
