"""A channel to the worker in a container, over the engine's attached stream."""

import contextlib
import socket
from collections.abc import Callable
from typing import Any

from docker.utils.socket import SocketError, next_frame_header, read_exactly

from buildmatrix.execute.backends.channel import Channel

_STDOUT = 1  # the first byte of a frame says which stream it is from


class ContainerChannel(Channel):
    """Sorts the engine's frames into replies and error output. Closing it removes the container."""

    def __init__(self, container: str, stream: Any, remove_container: Callable[[str], None]) -> None:
        self.container = container
        self._stream = stream
        self._remove_container = remove_container
        self._socket: socket.socket = getattr(stream, "_sock", stream)
        self._socket.settimeout(None)
        self._errors = b""

    def _exchange(self, line: bytes) -> bytes:
        self._socket.sendall(line)
        reply = b""
        with contextlib.suppress(SocketError):
            while not reply.endswith(b"\n"):
                kind, size = next_frame_header(self._socket)
                if size < 0:
                    break
                if kind == _STDOUT:
                    reply += read_exactly(self._socket, size)
                else:
                    self._errors += read_exactly(self._socket, size)
        return reply

    def _last_words(self) -> str:
        return self._errors.decode(errors="replace").strip().rpartition("\n")[2]

    def close(self) -> None:
        self._remove_container(self.container)
        self._stream.close()
        self._socket.close()
