"""Short names for things, derived from what they are."""

import hashlib
import json
import platform
from functools import cache
from pathlib import Path

_KEY_LENGTH = 16


def key_of(*parts: object) -> str:
    """Return a short digest of the parts. Its length is fixed, so a build's path never changes the build's size."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:_KEY_LENGTH]


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def machine_identity() -> str:
    """Return a key that tells this machine from others without giving its name away."""
    machine_id = Path("/etc/machine-id")
    return key_of(platform.node(), machine_id.read_text() if machine_id.is_file() else "")
