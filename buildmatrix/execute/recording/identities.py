"""Makes a recorded command the same in any folder and on any machine, and takes its secrets out."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from buildmatrix.execute.identity import key_of
from buildmatrix.worker.building.compile_store.states import digest_of
from buildmatrix.worker.building.recorded_commands import BUILD_FOLDER
from buildmatrix.worker.building.watching import KERNEL_FILES
from buildmatrix.worker.secrets import MASK, masked, secrets_in

# As mktemp, Python, pip, build, uv and nvcc make them up.
_TEMPORARY = re.compile(
    r"(?<=/)(?:\.?tmp\.?\w{6,10}|(?:pip|build)-[a-z-]+-\w{8}|sccache\w+)(?=[./]|$)|tmpxft_[0-9a-f_]+(?:-\d+)?"
)
_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|CREDENTIAL|AUTH(?!OR)|(^|^-D|_|API|ACCESS|PRIVATE|LICENSE)KEY|(^|^-D|_)(PAT|PASS)$",
    re.IGNORECASE,
)
# A value is all the rest of a macro's word. Among other words it is in quotes, or ends at a space or a comma.
_ASSIGNMENT = re.compile(r"""^-D\w+=.{6,}|[\w.-]+=(?:[\\"']+[^"']{6,}[\\"']+|[^\s,]{6,})""", re.DOTALL)
_LARGEST_READ = 8 << 20  # a larger shared library counts by its size
_NOT_INPUTS = ("/etc/", "/usr/lib/locale/", "/usr/share/locale/")


class Wording:
    """Rewrites the words of one recording. `env` is what its command started with."""

    def __init__(self, root: str, env: Mapping[str, str]) -> None:
        self._root = re.compile(re.escape(root) + r"(/|(?![\w.+-]))") if root != "/" else re.compile("$^")
        self._secrets = secrets_in(env, filter(_SECRET_NAME.search, env))

    def path(self, text: str) -> str:
        """Return a text without the project's folder, or the names of temporary ones."""
        if "rpath" in text:  # a relative one has another meaning
            text = self._root.sub(lambda root: BUILD_FOLDER + root[1], text)
        return _TEMPORARY.sub("<temporary>", self._root.sub(lambda root: "" if root[1] else ".", text))

    def without_secrets(self, text: str) -> str:
        """Return a text without passwords, or the values of variables and macros that are named like secrets."""
        return masked(_without_secret_values(text), self._secrets)


def _without_secret_values(text: str) -> str:
    def rewritten(assignment: re.Match[str]) -> str:
        name, _, value = assignment[0].partition("=")
        return f"{name}={MASK if _SECRET_NAME.search(name) else _without_secret_values(value)}"

    return _ASSIGNMENT.sub(rewritten, text)


class Identities:
    """Tells when two recordings' commands are the same: in their words, and in the content of all that they read."""

    def __init__(self, wording: Wording) -> None:
        self._wording = wording
        self._made_by: dict[str, str | None] = {}  # an object holds its folder's name, so it counts as its command
        self._known: dict[str, tuple[tuple[int, int], str]] = {}

    def of(self, words: list[str], programs: list[str], opened: set[str], created: set[str]) -> tuple[str | None, int]:
        """Return the identity of a command that has just ended, if it can be known, and the bytes that it read."""
        inputs = [path for path in opened - created if not (KERNEL_FILES.match(path) or path.startswith(_NOT_INPUTS))]
        states = [self._state(path) for path in inputs if "tmpxft_" not in path]
        digests = {digest for _, digest in states}
        compilers = {(os.path.basename(path), self._state(path)[0]) for path in programs}
        identity = None if None in digests else key_of(words, sorted(map(str, digests)), sorted(compilers))
        self._made_by |= dict.fromkeys(created, identity)
        return identity, sum(size for size, _ in states if size <= _LARGEST_READ)

    def _state(self, path: str) -> tuple[int, str | None]:
        if path in self._made_by:
            return 0, self._made_by[path]
        # A file that the build has deleted since is taken as it was last seen.
        with suppress(OSError):
            status = os.stat(path)
            stamp = status.st_size, status.st_mtime_ns
            if path not in self._known or self._known[path][0] != stamp:
                self._known[path] = stamp, self._digest(path, status.st_size)
        if path not in self._known:
            return 0, None
        (size, _), digest = self._known[path]
        return size, digest

    def _digest(self, path: str, size: int) -> str:
        if os.path.isdir(path):
            return "folder"
        if not os.path.isfile(path) or (size > _LARGEST_READ and ".so" in path):
            return f"{size} bytes"
        content = Path(path).read_bytes()
        # A generated header or a list of options may name the folder.
        return digest_of(os.fsencode(self._wording.path(os.fsdecode(content))) if size < 1 << 14 else content)
