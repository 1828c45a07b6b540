"""The one seam. A backend prepares a toolchain, builds a variant, and starts a process beside the build."""

from abc import ABC, abstractmethod
from pathlib import Path

from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.job import Job


class Backend(ABC):
    name: str

    @abstractmethod
    def prepare(self, job: Job) -> str:
        """Installs the job's tools if need be, and returns what tells them from any others."""

    @abstractmethod
    def build(self, job: Job, entry: Path) -> None:
        """Builds cold. Leaves the worker's out/ folder in this cache entry."""

    @abstractmethod
    def holds(self, entry: Path) -> bool:
        """Whether this entry's build can still be started."""

    @abstractmethod
    def discard(self, entry: Path) -> None:
        """Frees what the entry holds outside the cache."""

    @abstractmethod
    def connect(self, job: Job, entry: Path) -> Channel: ...

    @abstractmethod
    def may_have_gpu(self) -> bool:
        """False only when it is certain, before anything is built, that there is none."""

    @abstractmethod
    def provenance(self, job: Job) -> dict[str, str]:
        """Files for the run folder that say what the build was made with."""

    def image_of(self, entry: Path) -> str | None:
        return None
