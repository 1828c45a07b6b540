"""Trees as tar files, which keep the modes and links that a CI system's artifact store would drop."""

import os
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from buildmatrix.errors import InputError


@contextmanager
def new_file(path: Path) -> Iterator[IO[bytes]]:
    """It appears whole, or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with partial.open("wb") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def pack(folder: Path, archive: Path) -> None:
    with new_file(archive) as file, tarfile.open(fileobj=file, mode="w:gz", compresslevel=1) as tar:
        for path in sorted(folder.iterdir()):
            tar.add(path, path.name)


def unpack(archive: Path, folder: Path) -> None:
    """Over what is there. tarfile's own guard against paths that leave the folder needs Python 3.11.4."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tarfile.open(archive, "r:gz") as tar:
            for member in tar:
                path = folder / member.name
                if path.name == ".." or not path.parent.resolve().is_relative_to(folder.resolve()):
                    raise tarfile.TarError(f"{member.name} is outside it")
                if not member.isdir():
                    _write(tar, member, path)
    except (tarfile.TarError, EOFError, zlib.error, KeyError) as error:
        raise InputError(f"{archive}: damaged ({error}). Fetch its shard again, or build it again.") from None


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if member.issym():
        path.symlink_to(member.linkname)
    elif content := tar.extractfile(member):
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(0o755 if member.mode & 0o100 else 0o644)
        os.utime(path, (member.mtime, member.mtime))
