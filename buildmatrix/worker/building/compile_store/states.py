"""Describes what is at a path by its content, so that the description holds on another machine too."""

import hashlib
import os
import stat
import time

from .passing_names import masks_for, renamed_in_file

ABSENT = "absent"
FOLDER = "folder"
_REMEMBERED_FROM_BYTES = 1 << 18
_SETTLED_SECONDS = 2  # a younger file could change again without getting another time
_DIGEST_LENGTH = 64
_CHUNK_BYTES = 1 << 20
_DIGESTS: dict[tuple[object, ...], str] = {}  # of the files that this process has read for earlier commands


def digest_of(content: bytes) -> str:
    """Return the SHA-256 of some bytes, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def masked_digest(content: bytes, names: list[str]) -> str:
    """Return a digest of a file's content that is the same whichever passing names it holds."""
    return digest_of(renamed_in_file(content, names, masks_for(names)))


class States:
    """The state of each path, as one command finds it. `memo` is a folder for the digests of large files."""

    def __init__(self, names: list[str], memo: str) -> None:
        self._names = names
        self._memo = memo
        self._known: dict[str, str] = {}

    def of(self, path: str) -> str:
        """Return ABSENT, FOLDER, or a digest of the file's content. Links are followed."""
        if path not in self._known:
            try:
                self._known[path] = self._read(path)
            except (FileNotFoundError, NotADirectoryError):
                self._known[path] = ABSENT
            except OSError as error:
                self._known[path] = f"error {error.errno}"
        return self._known[path]

    def listing(self, folder: str) -> str:
        """Return a digest of the names in a folder."""
        try:
            return masked_digest(os.fsencode("\0".join(sorted(os.listdir(folder)))), self._names)
        except OSError as error:
            return f"error {error.errno}"

    def _read(self, path: str) -> str:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            return FOLDER if stat.S_ISDIR(status.st_mode) else f"kind {stat.S_IFMT(status.st_mode)}"
        stamp = (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, *self._names)
        digest = _DIGESTS.get(stamp) or self._digest(path, status)
        if time.time() - status.st_ctime > _SETTLED_SECONDS:
            _DIGESTS[stamp] = digest
        return digest

    def _digest(self, path: str, status: os.stat_result) -> str:
        if status.st_size >= _REMEMBERED_FROM_BYTES:
            path = os.path.realpath(path)
            if not any(name in path for name in self._names):
                return self._remembered(path, status)
        with open(path, "rb") as file:
            return masked_digest(file.read(), self._names)

    def _remembered(self, path: str, status: os.stat_result) -> str:
        """Return the digest of a large file, such as a compiler, which is read once for as long as it is untouched."""
        stamp = (path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        note = os.path.join(self._memo, digest_of(ascii(stamp).encode()))
        if os.path.exists(note):
            with open(note, errors="replace") as text:
                if len(known := text.read()) == _DIGEST_LENGTH:
                    return known
        state = hashlib.sha256()
        with open(path, "rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                state.update(chunk)
        if time.time() - status.st_ctime > _SETTLED_SECONDS:
            try:
                os.makedirs(self._memo, exist_ok=True)
                with open(note, "w") as text:
                    text.write(state.hexdigest())
            except OSError:
                pass  # it is only read again next time
        return state.hexdigest()
