"""The agent's side: gets a benchmark process from a shared parent, and starts that parent if no other agent has."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from ...processes import OWNER_VARIABLE, kill_owned
from .child import Order
from .observing import parents_variables

_PARENT = Path(__file__).with_name("parent.py")


class ForkedProcess:
    """A process that the parent makes, seen as through `subprocess.Popen`. It has no `pid` until it is there."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._lines = connection.makefile("rb", buffering=0)
        self._pid: int | None = None
        self.returncode: int | None = None

    @property
    def pid(self) -> int | None:
        """Return the process's id, which is also its session's."""
        self.poll()
        return self._pid

    def poll(self) -> int | None:
        """Return the exit code, or None if the process has not ended."""
        while self.returncode is None and select.select([self._connection], [], [], 0)[0]:
            self._read_line()
        return self.returncode

    def wait(self) -> None:
        """Kill the process, and wait for its end. One that is not there yet ends when it finds nobody listening."""
        if self.pid and self.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)  # it may not have led a session yet when that was killed
            self._read_line()
        self._lines.close()
        self._connection.close()
        self.returncode = -signal.SIGKILL if self.returncode is None else self.returncode

    def _read_line(self) -> None:
        line = b""
        with contextlib.suppress(ConnectionResetError):
            line = self._lines.readline()
        if not line:
            self.returncode = -signal.SIGKILL  # the parent is gone, and its forks with it
        elif self._pid is None:
            self._pid = int(line)
        else:
            self.returncode = int(line)


class Parents:
    """One agent's way to the parents that the host names. It keeps alive the latest, if it started that one."""

    def __init__(self) -> None:
        self._started: tuple[Path, subprocess.Popen[bytes]] | None = None

    def fork(self, address: Path, order: Order, pipes: tuple[int, int], own: list[str]) -> ForkedProcess:
        """Order a process from the parent at this address. The host asks one agent at a time."""
        if self._started and self._started[0] != address:
            self.close()
        connection = socket.socket(socket.AF_UNIX)
        folder = os.open(address.parent, os.O_RDONLY)
        short_address = f"/proc/self/fd/{folder}/{address.name}"  # a socket's path has a low limit
        if connection.connect_ex(short_address):
            self.close()
            address.unlink(missing_ok=True)
            with socket.create_server(short_address, family=socket.AF_UNIX) as listener:
                connection.connect(short_address)
                self._started = address, _start_parent(listener, address, order, own)
        os.close(folder)
        root = os.open("/", os.O_PATH)
        with contextlib.suppress(ConnectionError):  # the parent has died, which the process's first poll finds
            socket.send_fds(connection, [b"\0"], [root, *pipes])
            connection.sendall(json.dumps(asdict(order)).encode() + b"\n")
        os.close(root)
        return ForkedProcess(connection)

    def close(self) -> None:
        """End the parent that this agent started."""
        if self._started:
            address, parent = self._started
            self._started = None
            kill_owned(str(address), parent.pid)
            parent.wait()


def _start_parent(listener: socket.socket, address: Path, order: Order, own: list[str]) -> "subprocess.Popen[bytes]":
    slots = [os.open(folder, os.O_RDONLY) for folder in order.library_folders]
    variables = parents_variables(order.variables, own, [f"/proc/self/fd/{slot}" for slot in slots])
    descriptors = [listener.fileno(), *slots]
    parent = subprocess.Popen(
        [sys.executable, "-c", _PARENT.read_text(), *map(str, descriptors)],
        cwd=address.parent,
        env={"HOME": os.path.expanduser("~"), **variables, OWNER_VARIABLE: str(address)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=descriptors,
        start_new_session=True,
    )
    for slot in slots:
        os.close(slot)
    return parent
