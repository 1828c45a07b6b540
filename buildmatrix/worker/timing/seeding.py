"""Gives each test the same random numbers in every process, so that both sides compute on the same inputs."""

import random
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import pytest

from ..hooks.start import after_import


class Seeding:
    """The pytest plugin that seeds Python's, numpy's and torch's global generators. A suite's own seeds come later."""

    def __init__(self) -> None:
        self._seed = 0
        self._reseed()
        after_import("numpy.random", lambda module: module.seed(self._seed))
        after_import("torch", lambda torch: torch.manual_seed(self._seed))

    def start_test(self, name: str) -> None:
        """Seed for the test of this name, which is the same in all variants."""
        self._seed = zlib.crc32(name.encode(errors="replace"))
        self._reseed()

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        """Seed for what a test file draws as it is imported."""
        if isinstance(collector, pytest.Module):
            self.start_test(collector.path.name)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Iterator[None]:
        """Seed a shared fixture by itself. Which test sets it up differs from process to process."""
        if fixturedef.scope == "function":
            yield
            return
        of_the_test = self._seed
        self.start_test(fixturedef.argname)
        yield
        self._seed = of_the_test
        self._reseed()

    def _reseed(self) -> None:
        random.seed(self._seed)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(self._seed)
        if manual_seed := getattr(sys.modules.get("torch"), "manual_seed", None):
            manual_seed(self._seed)
