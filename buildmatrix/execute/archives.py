"""Trees as tar files, which keep the modes and links that a CI system's artifact store would drop."""

import os
import shutil
import stat
import tarfile
import zlib
from pathlib import Path

from buildmatrix.atomic import replacing
from buildmatrix.errors import InputError


def pack(folder: Path, archive: Path) -> None:
    """Write a folder's content to a compressed archive."""
    with replacing(archive) as partial, tarfile.open(partial, mode="w:gz", compresslevel=1) as tar:
        for path in sorted(folder.iterdir()):
            tar.add(path, path.name)


def unpack(archive: Path, folder: Path, symlinks: bool = True) -> None:
    """Extract an archive over what is in a folder, and never write outside that folder.

    Without `symlinks`, symbolic links are left out, so that reading the folder cannot lead elsewhere.
    tarfile's own guard is not used, since it needs Python 3.11.4 and Debian 12 has 3.11.2.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                path = folder / member.name
                if path.name == ".." or not path.parent.resolve().is_relative_to(folder.resolve()):
                    raise tarfile.TarError(f"{member.name} is outside it")
                if not member.isdir() and (symlinks or not member.issym()):
                    _write(tar, member, path)
    except (tarfile.TarError, EOFError, zlib.error, KeyError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise InputError(f"{archive}: damaged ({cause}). Fetch its shard again, or build it again.") from None


def _write(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    if member.issym():
        path.symlink_to(member.linkname)
    elif content := tar.extractfile(member):
        with path.open("wb") as file:
            shutil.copyfileobj(content, file)
        path.chmod(0o755 if member.mode & stat.S_IXUSR else 0o644)
        os.utime(path, (member.mtime, member.mtime))
