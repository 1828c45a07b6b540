"""Decides which of a block's processes are forks of one parent, and for how long a parent serves.

Forks keep their parent's memory layout. That is harmless while all that is compared has the same one. Otherwise a
lasting parent would tilt every block the same way, so each block gets new ones.
"""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from buildmatrix.execute.timing.processes.driver import VariantDriver
from buildmatrix.judge.variants.cells import WHOLE_SUITE


class ParentPlan:
    """Names parents by their sockets in `folder`. They `may_last` if the times are compared only within a block."""

    def __init__(self, folder: Path | None, may_last: bool) -> None:
        self._folder = folder
        self._may_last = may_last
        self._is_given_up = folder is None
        self._known_problems: set[str] = set()  # the names of cells

    def assign(self, drivers: Collection[VariantDriver], block: int) -> None:
        """Give each driver the parent of its processes in this block, or none if they are to be fresh."""
        self._is_given_up |= any(driver.has_refused_a_parent for driver in drivers)
        self._known_problems.update(*map(_problems_of, drivers))
        sharers = Counter(driver.start_key for driver in drivers)
        lasts = self._may_last and len(sharers) == 1
        for driver in drivers:
            key = driver.start_key
            shares = key and sharers[key] > 1 and not self._is_given_up
            driver.parent = f"{self._folder}/{key}-{0 if lasts else block}" if shares else None

    def may_be_to_blame(self, drivers: Collection[VariantDriver]) -> bool:
        """Return whether a fork did not start, or all have one new problem, as if a library does not survive a fork."""
        problems = [_problems_of(driver) - self._known_problems for driver in drivers if driver.parent]
        return any(WHOLE_SUITE in each for each in problems) or bool(problems and set.intersection(*problems))

    def give_up(self, drivers: Collection[VariantDriver]) -> None:
        """Make these drivers' processes, and all later ones, fresh."""
        self._is_given_up = True
        for driver in drivers:
            driver.parent = None


def _problems_of(driver: VariantDriver) -> set[str]:
    return {name for name, cell in driver.cells.items() if cell.status != "ok"}
