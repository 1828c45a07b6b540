"""The line between the host and a variant's agent. `worker/protocol.py` defines what is said on it."""

import base64
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any, TypeVar

from pydantic import TypeAdapter

from buildmatrix.errors import UnavailableError
from buildmatrix.worker.protocol import Chunk, Message, ReadAnswer, ReadPackedBuild, Request
from buildmatrix.worker.secrets import masked

ReplyT = TypeVar("ReplyT", bound=Message)
_QUOTED_CHARACTERS = 200


class CutOffError(UnavailableError):
    """A worker was killed, through no fault of its variant. Another try may well succeed."""


class BadReplyError(UnavailableError):
    """A worker sent a line that does not answer the request."""


class Channel(ABC):
    """A line to the worker's agent in a variant's environment. A backend supplies the way that bytes travel."""

    def call(self, request: Request[ReplyT]) -> ReplyT:
        """Send a request, and return its reply once that is checked against the type that the request names."""
        try:
            line = self._exchange(request.to_line())
        except OSError:
            line = b""
        if not line.endswith(b"\n"):
            raise CutOffError(
                "The benchmark worker was cut off, as by a restarted engine or a full disk. "
                f"Run the same command again to resume. {self._last_words()}".strip()
            )
        try:
            reply: ReplyT = _checker(request.reply_type()).validate_python(_fields(line))
        except ValueError:  # which the errors of both json and pydantic are
            quoted = masked(line.decode(errors="replace")).strip()[:_QUOTED_CHARACTERS]
            raise BadReplyError(
                f"The benchmark worker's reply to {type(request).__name__} cannot be read: {quoted!r}. "
                "Check that Python prints nothing when it starts there (as from a sitecustomize.py or a .pth file), "
                "and that no test carries on in a forked process."
            ) from None
        return reply

    def packed_build(self) -> Iterator[bytes]:
        """Yield, piece by piece, the archive from which another machine can time this variant's build."""
        return self._pieces(ReadPackedBuild)

    def answer_of(self, test: str) -> Iterator[bytes]:
        """Yield, piece by piece, the answer that the survey of a test kept."""
        return self._pieces(partial(ReadAnswer, test))

    def _pieces(self, request_from: Callable[[int], Request[Chunk]]) -> Iterator[bytes]:
        offset = 0
        while chunk := base64.b64decode(self.call(request_from(offset)).base64):
            yield chunk
            offset += len(chunk)

    @abstractmethod
    def _exchange(self, line: bytes) -> bytes:
        """Send one line, and return the line that comes back, or as much of it as came."""

    @abstractmethod
    def _last_words(self) -> str:
        """Return the end of what the agent wrote to standard error."""

    @abstractmethod
    def close(self) -> None:
        """End the agent, and all that it started."""


def _fields(line: bytes) -> object:
    """Parse a reply. It must name its kind, or an empty object would pass for any reply that has only defaults."""
    fields = json.loads(line)
    if not (isinstance(fields, dict) and "kind" in fields):
        raise ValueError("not a message")
    return fields


@cache
def _checker(reply_type: Any) -> TypeAdapter[Any]:
    return TypeAdapter(reply_type)
