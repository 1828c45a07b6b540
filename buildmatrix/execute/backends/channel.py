"""The line between the host and a worker."""

import json
from abc import ABC, abstractmethod
from typing import Any

from buildmatrix.errors import UnavailableError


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
