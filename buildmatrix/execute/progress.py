"""Progress on standard error: a spinner on a terminal, a line now and then in a log."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from buildmatrix.units import format_seconds

_FIRST_HEARTBEAT_SECONDS = 10
_HEARTBEAT_SECONDS = 30
_UNNOTICED_SECONDS = 2


def say(message: str) -> None:
    """Print one line of progress."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def said_if_slow(title: str) -> Iterator[None]:
    """Name some work that is usually over at once, if it is not."""
    timer = threading.Timer(_UNNOTICED_SECONDS, say, [f"{title} ..."])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


@contextmanager
def step(title: str) -> Iterator[Callable[[str], None]]:
    """Show that something is going on for as long as the block runs. The block is given a way to say how far it is."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as spinner:
            task = spinner.add_task(title)
            yield lambda how_far: spinner.update(task, description=f"{title}: {how_far}")
        return
    done, started = threading.Event(), time.monotonic()
    latest: deque[str] = deque(maxlen=1)

    def beat() -> None:
        seconds = _FIRST_HEARTBEAT_SECONDS
        while not done.wait(seconds):
            say(f"  {title}: " + "; ".join([f"{format_seconds(time.monotonic() - started)} so far", *latest]))
            seconds = _HEARTBEAT_SECONDS

    say(f"{title} ...")
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield latest.append
    finally:
        done.set()
