"""The server's end of its talk with one wrapper, client.c, which a build has started in place of a compiler."""

import os
import select
import socket
import struct
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..process_tree import SAMPLE_SECONDS, memory_below

_LENGTH = struct.Struct("I")
_STREAMS = (0, 1, 2)
_MICROSECONDS = 1e6
_BYTES_PER_KIB = 1024


class Usage(NamedTuple):
    """How a compiler ended, and what it took with all the processes that it started."""

    exit_code: int
    cpu: float
    largest_process: int
    memory: list[int]  # of all its processes together, at even steps of time


class Caller:
    """One call of a wrapper. Any method raises ConnectionError if the build has killed it."""

    def __init__(self, connection: socket.socket) -> None:
        """Take on the wrapper's streams, folder and variables, so that this process can act in its place."""
        self._connection = connection
        (facts, *texts), files = self._receive()
        self._pid, mask, microseconds, count = map(int, facts.split())
        self.own_cpu = microseconds / _MICROSECONDS  # which a build without wrappers would not spend
        self.words = texts[:count]
        for stream in _STREAMS:
            os.dup2(files[stream], stream)
        os.fchdir(files[-1])
        for file in files:
            os.close(file)
        os.umask(mask)
        variables = {name: value for name, _, value in (text.partition("=") for text in texts[count:]) if name}
        if variables != os.environ:
            os.environ.clear()
            os.environ.update(variables)

    def run(self, command: list[str], env: Mapping[str, str], captures: Sequence[str] = ("", "")) -> Usage:
        """Have the wrapper run a command. `captures` may name the files for its output and its errors."""
        self._send(["run", str(len(command)), *captures, *command, "", *map("=".join, env.items())])
        waiting = select.poll()
        waiting.register(self._connection, select.POLLIN)
        memory = []
        while not waiting.poll(SAMPLE_SECONDS * 1000):
            memory.append(memory_below(self._pid))
        (facts,), _ = self._receive()
        status, microseconds, largest, own = map(int, facts.split())
        self.own_cpu = own / _MICROSECONDS
        return Usage(os.waitstatus_to_exitcode(status), microseconds / _MICROSECONDS, largest * _BYTES_PER_KIB, memory)

    def become(self, command: list[str]) -> None:
        """Have the wrapper give way to a command."""
        self._send(["exec", str(len(command)), "", "", *command, "", *map("=".join, os.environ.items())])

    def exit(self, code: int) -> None:
        """Have the wrapper end."""
        sys.stdout.flush()
        sys.stderr.flush()
        self._send(["exit", str(code)])

    def _send(self, texts: list[str]) -> None:
        message = os.fsencode("\0".join([*texts, ""]))
        self._connection.sendall(_LENGTH.pack(len(message)) + message)

    def _receive(self) -> tuple[list[str], list[int]]:
        header, files, _flags, _address = socket.recv_fds(self._connection, _LENGTH.size, len(_STREAMS) + 1)
        size = _LENGTH.unpack(header)[0] if header else 0
        message = b""
        while len(message) < size and (more := self._connection.recv(size - len(message))):
            message += more
        if not size or len(message) < size:
            raise ConnectionResetError
        return os.fsdecode(message).split("\0")[:-1], files


def release_the_caller() -> None:
    """Let go of a wrapper's streams and folder. A build waits until all have closed the pipe that it reads."""
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in _STREAMS:
        os.dup2(nothing, stream)
    os.close(nothing)
    sys.stdout.flush()
    sys.stderr.flush()
    os.chdir("/")
