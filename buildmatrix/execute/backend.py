"""The one seam. A backend prepares a toolchain, builds a variant, and starts a process beside the build."""

import json
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from buildmatrix.errors import UnavailableError
from buildmatrix.execute.job import Job


class ToolchainError(UnavailableError):
    """One variant's tools cannot be had. The other variants go on."""


class CutOffError(UnavailableError):
    """A worker was killed, through no fault of its variant. Another try may well succeed."""


class Channel(ABC):
    """A line to the worker's agent in a variant's environment."""

    def call(self, do: str, **arguments: Any) -> dict[str, Any]:
        try:
            line = self._exchange(json.dumps({"do": do, **arguments}).encode() + b"\n")
        except OSError:
            line = b""
        if not line.endswith(b"\n"):
            raise CutOffError(
                "The benchmark worker was cut off, as by a restarted engine or a full disk. "
                f"Run the same command again to resume. {self._last_words()}".strip()
            )
        reply: dict[str, Any] = json.loads(line)
        return reply

    @abstractmethod
    def _exchange(self, line: bytes) -> bytes: ...

    @abstractmethod
    def _last_words(self) -> str:
        """What the agent wrote to standard error."""

    @abstractmethod
    def close(self) -> None: ...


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
