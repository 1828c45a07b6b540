"""A history's folder. A file in it is written once, whole, under a name that no other night can choose."""

from collections.abc import Iterable
from pathlib import Path

from buildmatrix.atomic import write_atomically
from buildmatrix.errors import InputError
from buildmatrix.results.folder import read_record
from buildmatrix.results.nights import Night
from buildmatrix.results.records import StoredLock

# The pages are made anew from the records each night.
_IGNORED_BY_GIT = {".gitignore": "index.html\n.*.part\n", "reports/.gitignore": "*.html\n"}


def report_file(night: Night) -> str:
    """Return the path of a night's report, relative to the history."""
    return f"reports/{night.id}.md"


def report_page(night: Night) -> str:
    """Return the path of the page that is made from a night's report, relative to the history."""
    return f"reports/{night.id}.html"


class History:
    """The nights of one branch of one project."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.page = path / "index.html"
        self._nights = path / "nights"
        self._undelivered = path / "undelivered"  # has a file for each night whose signals nobody has been shown
        self._already_read: dict[Path, Night] = {}

    def prepare(self) -> None:
        """Make the folder, or raise InputError if something else is there."""
        if self.page.exists() and not self._nights.is_dir():
            raise InputError(f"{self.page} is not a history's page, and would be lost. Give --history another folder.")
        try:
            self._nights.mkdir(parents=True, exist_ok=True)
            for name, patterns in _IGNORED_BY_GIT.items():
                if not (self.path / name).exists():
                    write_atomically(self.path / name, patterns)
        except OSError as error:
            raise InputError(f"{self.path}: {error.strerror}. Give --history a folder that can be written.") from None

    def read(self) -> list[Night]:
        """Return every night, from the oldest commit to the newest."""
        for path in sorted(set(self._nights.glob("[0-9]*.json")) - self._already_read.keys()):
            self._already_read[path] = read_record(path, Night)
        by_id = {night.id: night for night in self._already_read.values()}  # a file may have been copied
        return sorted(by_id.values(), key=lambda night: night.place)

    def add(self, night: Night, report: str) -> None:
        """Store a night. Its record is written last, so a night that is killed is simply not there."""
        if night.signals:
            write_atomically(self._undelivered / night.id, "")
        if night.has_report:
            write_atomically(self.path / report_file(night), report)
        write_atomically(self._nights / f"{night.id}.json", night.model_dump_json(exclude_none=True))

    def undelivered(self) -> list[Night]:
        """Return the nights that were stored by a command which ended before it had reported their signals."""
        return [night for night in self.read() if (self._undelivered / night.id).exists()]

    def note_delivery(self, nights: Iterable[Night]) -> None:
        """Count these nights' signals as raised."""
        for night in nights:
            (self._undelivered / night.id).unlink(missing_ok=True)

    def add_lock(self, key: str, lock: StoredLock) -> None:
        """Store a tool's packages under their digest, unless an earlier night did."""
        if not self._lock_file(key).exists():
            write_atomically(self._lock_file(key), lock.model_dump_json())

    def lock(self, key: str) -> StoredLock | None:
        """Return a tool's packages, or None if their file was deleted."""
        return read_record(self._lock_file(key), StoredLock) if self._lock_file(key).exists() else None

    def _lock_file(self, key: str) -> Path:
        return self.path / "locks" / f"{key}.json"
