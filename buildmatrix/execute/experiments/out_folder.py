"""Takes a folder for one command's results, and never somebody else's."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from buildmatrix.errors import InputError
from buildmatrix.execute.progress import say
from buildmatrix.execute.trees.listing import OUT_MARKER
from buildmatrix.results.folder import RunFolder


def _new_out_folder() -> Path:
    path = Path("buildmatrix-runs", time.strftime("%Y%m%d-%H%M%S"))
    return path.with_name(f"{path.name}-{os.getpid()}") if path.exists() else path


@contextmanager
def claim(out: Path | None) -> Iterator[Path]:
    """Take a run folder for as long as the block runs. With none given, a new one is made."""
    out = out or _new_out_folder()
    if out.exists() and (not out.is_dir() or (not _is_ours(out) and any(out.iterdir()))):
        raise InputError(f"{out}: exists, and is not a run folder. Give --out a new or empty folder.")
    out.mkdir(parents=True, exist_ok=True)
    (out / OUT_MARKER).touch()
    (out / ".gitignore").write_text("*\n")
    try:
        lock = FileLock(out / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"{out}: another run is writing to it. Wait for that one, or give another --out.") from None
    with lock:
        say(f"Run folder: {out}")
        yield out


def _is_ours(out: Path) -> bool:
    # Artifact stores drop hidden files, so the manifest counts too.
    return (out / OUT_MARKER).exists() or RunFolder(out).exists
