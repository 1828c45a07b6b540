"""Progress on standard error: a spinner on a terminal, a line now and then in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from buildmatrix.units import format_seconds

_HEARTBEAT_SECONDS = 30


def say(message: str) -> None:
    """Print one line of progress."""
    print(message, file=sys.stderr, flush=True)


@contextmanager
def step(title: str) -> Iterator[None]:
    """Show that something is going on for as long as the block runs."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
        with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=2) as spinner:
            spinner.add_task(title)
            yield
        return
    done, started = threading.Event(), time.monotonic()

    def beat() -> None:
        while not done.wait(_HEARTBEAT_SECONDS):
            say(f"  {title}: {format_seconds(time.monotonic() - started)} so far")

    say(f"{title} ...")
    threading.Thread(target=beat, daemon=True).start()
    try:
        yield
    finally:
        done.set()
