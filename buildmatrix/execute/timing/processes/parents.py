"""Decides which of a block's processes are forks of one parent, and for how long a parent serves.

Forks keep their parent's memory layout. That is harmless while all that is compared has the same one. Otherwise a
lasting parent would tilt every block the same way, so each block gets new ones.
"""

from collections import Counter
from collections.abc import Collection
from pathlib import Path

from buildmatrix.execute.timing.processes.driver import VariantDriver


class ParentPlan:
    """Names parents by their sockets in `folder`. They `may_last` if the times are compared only within a block."""

    def __init__(self, folder: Path, may_last: bool) -> None:
        self._folder = folder
        self._may_last = may_last
        self._has_been_refused = False

    def assign(self, drivers: Collection[VariantDriver], block: int) -> None:
        """Give each driver the parent of its processes in this block, or none if they are to be fresh."""
        self._has_been_refused |= any(driver.has_refused_a_parent for driver in drivers)
        sharers = Counter(driver.start_key for driver in drivers)
        lasts = self._may_last and len(sharers) == 1
        for driver in drivers:
            key = driver.start_key
            shares = key and sharers[key] > 1 and not self._has_been_refused
            driver.parent = f"{self._folder}/{key}-{0 if lasts else block}" if shares else None
