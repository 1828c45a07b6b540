"""Has a build or a suite note all that it reads, by preloading watcher.c into its processes."""

import os
import re
import subprocess
from collections.abc import Callable, Iterable
from enum import Enum
from pathlib import Path

from ..build_result import Footprint
from ..spec import Home

COMMAND_LOG_VARIABLE = "BUILDMATRIX_COMMAND_LOG"  # names a further log, for the processes of one compiler command
# Set while Python or pytest goes through a folder to find modules. A look that only finds a file is then not noted.
SEARCHING_VARIABLE = "BUILDMATRIX_SEARCHING"
KERNEL_FILES = re.compile(r"/(proc|sys|dev(?!/shm/))/")

_SEEN_SLOTS = 1 << 19
_SLOT_BYTES = 8
# glibc 2.27 changed what glob expects of its caller. Older programs must keep the older function.
_VERSION_SCRIPT = "GLIBC_2.27 { global: glob; glob64; };\n"
_LOADER_FILES = ("/etc/ld.so.cache", "/etc/ld.so.preload")


class PathEvent(Enum):
    """What a build did with a path, by the letter that watcher.c writes for it."""

    FOUND = "F"
    OPENED = "O"  # found, and opened to be read
    ABSENT = "A"
    TRIED = "T"  # with no word on whether it was there
    LISTED = "L"
    SEARCHED = "S"  # listed, only to find modules
    CREATED = "C"
    ESCAPED = "E"  # its text is no path, but says how the build got out of sight
    VARIABLE = "V"  # its text is the name of one that was looked up. Only a command's own log has these


class ReadSet:
    """What a build, a compile or a suite was seen to do. `escape` says how it got out of sight, if it did."""

    def __init__(self, events: Iterable[tuple[PathEvent, str]]) -> None:
        self.escape: str | None = None
        self.variables: set[str] = set()
        self.history: dict[str, list[PathEvent]] = {}  # by path, in order
        for event, text in events:
            if event is PathEvent.ESCAPED:
                self.escape = self.escape or text
            elif event is PathEvent.VARIABLE:
                self.variables.add(text)
            elif not KERNEL_FILES.match(f"{text}/"):
                self.history.setdefault(text, []).append(event)

    def paths(self, kind: PathEvent | None = None) -> list[str]:
        """Return the paths with an event of this kind, or of any."""
        return [path for path, seen in self.history.items() if kind is None or kind in seen]

    def footprint(self, name_of: Callable[[str], Iterable[str]]) -> Footprint:
        """Return what it did in a project. `name_of` gives the project's names for a path: none if it is outside."""
        touched, opened, listed, searched = (
            sorted({name for path in self.paths(kind) for name in name_of(path)})
            for kind in (None, PathEvent.OPENED, PathEvent.LISTED, PathEvent.SEARCHED)
        )
        return Footprint(None if self.escape else touched, opened, listed, searched)


def was_found(seen: list[PathEvent]) -> bool:
    """Return whether any of a path's events shows that it was there."""
    return PathEvent.FOUND in seen or PathEvent.OPENED in seen


class Watch:
    """The watching of a suite, or of one build. The host asks for that by creating `folder`."""

    def __init__(self, home: Home, folder: Path | None = None) -> None:
        self.home = home
        self.folder = folder or home.root / "watch"  # of the library and its notes

    @property
    def log(self) -> Path:
        """Return the file of the whole build's events."""
        return self.folder / "events"

    @property
    def _seen(self) -> Path:
        return self.folder / "seen"

    def start(self, env: dict[str, str], programs: list[str]) -> dict[str, str]:
        """Compile the library, and return the variables to add to the build's. There are none if it is not watched.

        `programs` are those that the worker itself has looked for on the build's PATH.
        """
        if not self.folder.is_dir():
            return {}
        try:
            preloaded = self.compile(self.home.tools / "bin/cc", env)
            # The shell's own notes prove that the library loads and works here.
            subprocess.run(["/bin/sh", "-c", ":"], env=env | {"LD_PRELOAD": preloaded}, check=True, capture_output=True)
            is_working = self.log.stat().st_size > 0
        except (OSError, subprocess.CalledProcessError):
            is_working = False
        if not is_working:
            self._note(PathEvent.ESCAPED, ["its C compiler could not make the library that watches it"])
            return {}
        searched = [os.path.join(folder, name) for folder in os.get_exec_path(env) for name in programs]
        self._note(PathEvent.TRIED, [*_LOADER_FILES, *map(os.path.abspath, searched)])
        return {"LD_PRELOAD": f"{env.get('LD_PRELOAD', '')} {preloaded}".strip()}

    def read_set(self, command_log: Path | None = None) -> ReadSet:
        """Return what the build did, or one of its commands. A lost or damaged note counts as an escape."""
        try:
            notes = os.fsdecode((command_log or self.log).read_bytes()).split("\0")[:-1]
            events = [(PathEvent(note[:1]), note[1:]) for note in notes]
            with self._seen.open("rb") as seen:
                is_whole = bool(events) and not any(seen.read(_SLOT_BYTES))
        except (OSError, ValueError):
            is_whole = False
        return ReadSet(events if is_whole else [(PathEvent.ESCAPED, "the notes of what it read are incomplete")])

    def compile(self, compiler: Path | str, env: dict[str, str], **more: str) -> str:
        """Make the library, with `more` texts defined, and return its name for LD_PRELOAD."""
        library = self.folder / "watcher.so"
        preloaded = str(library)
        if " " in preloaded or ":" in preloaded:
            # The loader cuts LD_PRELOAD at both. The descriptor stays open for as long as this process lives.
            preloaded = f"/proc/{os.getpid()}/fd/{os.open(self.folder, os.O_RDONLY)}/{library.name}"
        self._seen.write_bytes(bytes(_SEEN_SLOTS * _SLOT_BYTES))
        self.log.touch()
        texts = {"HOME": self.home.root, "LOG": self.log, "SEEN": self._seen, "SELF": preloaded}
        texts |= {"COMMAND_LOG": COMMAND_LOG_VARIABLE, "SEARCHING": SEARCHING_VARIABLE, **more}
        defines = [f"#define {name} {_c_string(str(text))}\n" for name, text in texts.items()]
        (self.folder / "settings.h").write_text("".join(defines) + f"#define SEEN_SLOTS {_SEEN_SLOTS}\n")
        (self.folder / "versions").write_text(_VERSION_SCRIPT)
        source = Path(__file__).with_name("watcher.c")
        options = ["-w", "-std=gnu11", "-shared", "-fPIC", "-include", "settings.h", "-Wl,--version-script=versions"]
        subprocess.run(
            [compiler, *options, "-x", "c", source, "-o", library.name, "-ldl"],
            cwd=self.folder,
            # The wrapper then neither records the command nor adds the variant's flags.
            env=env | {"BUILDMATRIX_IN_COMPILER": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
        )
        return preloaded

    def _note(self, event: PathEvent, texts: list[str]) -> None:
        with self.log.open("ab") as log:
            log.writelines(os.fsencode(f"{event.value}{text}\0") for text in texts)


def in_sight(command: list[str]) -> list[str]:
    """Return the command as started by a shell, so that the search for its program is watched too."""
    return ["/bin/sh", "-c", 'exec "$@"', "sh", *command]


def _c_string(text: str) -> str:
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'
