"""Keeps the garbage collector from slowing a benchmark process's start."""

import gc

_NEVER = 0  # as the first threshold, it stops automatic collection


class QuickStart:
    """The pytest plugin that holds off garbage collection from its making until the suite is imported.

    Importing torch makes a great many objects that live for good, and each full collection would walk them all.
    A suite that switches the collector off, or sets its thresholds, keeps its choice.
    """

    def __init__(self) -> None:
        self._usual_threshold, *_ = gc.get_threshold()
        gc.set_threshold(_NEVER)

    def pytest_collection_finish(self) -> None:
        """Put what was imported out of the collector's sight, and let it run as usual on what the tests make."""
        gc.freeze()
        threshold, *_ = gc.get_threshold()
        if threshold == _NEVER:
            gc.set_threshold(self._usual_threshold)
