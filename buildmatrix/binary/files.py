"""Opens a shared library, object, archive, fatbin, cubin, PTX or wheel."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from buildmatrix.binary import native, wheels
from buildmatrix.binary.facts import Binary, Depth, Traits, UnknownFormatError, UnreadableError
from buildmatrix.binary.nvidia import loose
from buildmatrix.errors import InputError


def is_binary(path: Path) -> bool:
    """Return whether a file starts as a library, a program, an object, an archive, device code or a wheel does."""
    with path.open("rb") as file:
        start = file.read(loose.START_BYTES)
    return start.startswith((*native.MAGICS, native.THIN_ARCHIVE, wheels.MAGIC)) or loose.is_loose(start)


def read_binary(path: Path, depth: Depth = Depth.IDENTITIES, name: str | None = None) -> Binary:
    """Return what a built file holds, or raise InputError."""
    if not path.is_file():
        fault = "is not a file" if path.exists() else "no such file"
        raise InputError(f"{path}: {fault}. Name a library or a wheel.")
    binary = Binary(name or path.name, path.stat().st_size, traits=Traits())
    with unreadable_as_input_error(path), path.open("rb") as file:
        if file.read(len(wheels.MAGIC)) == wheels.MAGIC:
            wheels.read_wheel(file, binary, depth)
        else:
            native.read_code(file, binary, depth)
    return binary


@contextmanager
def unreadable_as_input_error(path: Path) -> Iterator[None]:
    """Turn a failure to read this file into an error for the user."""
    try:
        yield
    except UnknownFormatError as error:
        raise InputError(f"{path}: cannot be read: {error}. Upgrade buildmatrix.") from None
    except UnreadableError as error:
        advice = "Check the file, or build or fetch it again."
        raise InputError(f"{path}: cannot be read: {error}. {advice}") from None


def read_artifact(path: Path, name: str) -> Binary:
    """Return the facts of a built file. One that holds no code has only its size."""
    size = path.stat().st_size
    return read_binary(path, name=name) if is_binary(path) else Binary(name, size, {"other files": size})
