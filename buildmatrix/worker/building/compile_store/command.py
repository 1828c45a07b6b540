"""One compiler command's place in the store: its key, the entry that fits, and that entry's files."""

import os
import sys
from collections.abc import Iterable

from ...compiler_command import Argument, Kind, has_option, leaves
from .entries import StoredCompile
from .passing_names import masks_for, passing_names, renamed, renamed_in_file
from .records import Reads, StoreRequest
from .states import States, digest_of

_FORMAT = 4  # raise it when an entry is to mean something else
_MOST_ENTRIES_TRIED = 32
# The loader, the shell and the C library read these out of the watcher's sight.
_UNSEEN_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "LANG", "LC_ALL", "LC_CTYPE", "LC_MESSAGES", "TZ")
_STREAMS = ("/dev/", "/proc/")


def can_be_stored(arguments: list[Argument]) -> bool:
    """Return whether all that a command takes and gives is in files."""
    files = [leaf.value or "" for leaf in leaves(arguments) if leaf.kind in (Kind.INPUT, Kind.OUTPUT)]
    uses_a_stream = any(file == "-" or file.startswith(_STREAMS) for file in files)
    return not uses_a_stream and not has_option(arguments, "-run", "-time")


class StoredCommand:
    """A command, as it is run in the working folder with this process's variables."""

    def __init__(self, real: str, arguments: list[Argument], home: str, request: StoreRequest) -> None:
        self.home = home
        self.request = request
        self.arguments = arguments
        words = [f"{os.getcwd()}/", real, *(word for argument in arguments for word in argument.words)]
        self.names = passing_names(home, words)
        self._masks = masks_for(self.names)
        self._states = self.fresh_states()
        self.inputs = [os.path.abspath(argument.spelling) for argument in arguments if argument.kind is Kind.INPUT]
        known = [
            _FORMAT,
            [self.masked(word) for word in words],
            [self._states.of(path) for path in self.inputs],
            [self.variable(name) for name in _UNSEEN_VARIABLES],
            _processor() if any("=native" in word for word in words) else None,
        ]
        self.key = digest_of(ascii(known).encode())

    def fresh_states(self) -> States:
        """Return a reader of paths that has looked at none yet."""
        return States(self.names, os.path.join(self.home, self.request["write_to"], "digests"))

    def masked(self, text: str) -> str:
        """Return a text without this build's passing names."""
        return renamed(text, self.names, self._masks)

    def variable(self, name: str) -> str | None:
        """Return a digest of a variable's value, or None if it is not set."""
        return digest_of(os.fsencode(self.masked(os.environ[name]))) if name in os.environ else None

    def find(self) -> StoredCompile | None:
        """Return the entry of a run that read just what this one would, if there is one."""
        for path in self._candidates():
            try:
                entry = StoredCompile(path)
                if self._is_unchanged(entry.manifest["reads"]):
                    return entry
            except (OSError, ValueError, KeyError):
                continue  # damaged, or just removed
        return None

    def restore(self, entry: StoredCompile) -> bool:
        """Write an entry's files as this build would have, and return whether that worked."""
        manifest = entry.manifest
        try:
            for output, content in zip(manifest["outputs"], entry.contents(), strict=True):
                path = self.unmasked(output["path"])
                os.makedirs(os.path.dirname(path), exist_ok=True)
                if os.path.lexists(path):
                    os.unlink(path)
                with open(path, "wb") as file:
                    file.write(renamed_in_file(content, manifest["names"], self.names))
                os.chmod(path, output["mode"])
            os.utime(entry.path)  # those that were used longest ago are removed first
        except (OSError, ValueError, KeyError):
            return False
        for stream, text in zip((sys.stdout, sys.stderr), manifest["printed"], strict=True):
            stream.buffer.write(os.fsencode(self.unmasked(text)))
        return True

    def in_the_source(self, paths: Iterable[str]) -> list[str]:
        """Return those of some paths, masked or not, that are files of the source, by their names from there."""
        source = os.path.join(self.home, "src", "")
        own = (os.path.normpath(path) for path in map(self.unmasked, paths) if path.startswith(source))
        return sorted({path.removeprefix(source) for path in own if os.path.isfile(path)})

    def unmasked(self, text: str) -> str:
        """Return a stored text with this build's passing names."""
        return renamed(text, self._masks, self.names)

    def _candidates(self) -> list[str]:
        """Return the entries under the key, the most recently used first."""
        found = []
        for store in {self.request["read_from"], self.request["write_to"]}:
            try:
                with os.scandir(os.path.join(self.home, store, self.key)) as files:
                    found += [(file.stat().st_mtime, file.path) for file in files if not file.name.startswith(".")]
            except OSError:
                continue
        return [path for _, path in sorted(found, reverse=True)[:_MOST_ENTRIES_TRIED]]

    def _is_unchanged(self, reads: Reads) -> bool:
        return (
            all(self.variable(name) == value for name, value in reads["variables"].items())
            and all(self._states.of(self.unmasked(path)) == state for path, state in reads["paths"].items())
            and all(self._states.listing(self.unmasked(path)) == names for path, names in reads["listings"].items())
        )


def _processor() -> list[str]:
    """Return what `-march=native` goes by."""
    with open("/proc/cpuinfo") as file:
        first = file.read().partition("\n\n")[0]
    return [line for line in first.splitlines() if line.startswith(("model", "flags", "Features", "CPU part"))]
