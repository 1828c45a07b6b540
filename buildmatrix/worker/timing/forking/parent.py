"""The parent: imports torch and pytest once, and forks a process for each agent that connects.

It serves several variants, so it runs as text, and imports no variant's copy of the worker. Its arguments are
descriptors: the socket on which it listens, and then the slots of its library path.
"""

import contextlib
import ctypes
import gc
import importlib
import json
import os
import signal
import socket
import sys
from typing import Any

_PR_SET_PDEATHSIG = 1


def _die_with_the_parent() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def _preload() -> dict[str, Any]:
    """Import what is shared, and return the modules that came of it and the variables that they set."""
    modules, variables = set(sys.modules), dict(os.environ)
    gc.disable()
    with contextlib.suppress(Exception):  # a fork that lacks torch starts afresh
        importlib.import_module("pytest")
        importlib.import_module("torch")
    gc.freeze()
    gc.enable()
    return {
        "modules": [name for name in sys.modules if name not in modules],
        "variables": dict(os.environ.items() - variables.items()),
    }


def _next_connection(listener: socket.socket) -> socket.socket:
    """Serve for good. This returns only in a fork, with the connection that it was made for."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        connection, _ = listener.accept()
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _die_with_the_parent()
            listener.close()
            return connection
        connection.close()


def _report_on(pid: int, connection: socket.socket) -> None:
    """Tell the agent the process's id and, when it ends, its exit code. Only its own parent can learn that."""
    try:
        connection.sendall(b"%d\n" % pid)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _enter(root: int) -> None:
    """Take the agent's files for this process's own, if the agent is in another container."""
    if not os.path.samestat(os.fstat(root), os.stat("/")):
        os.fchdir(root)
        os.chroot(".")
    os.close(root)


def main() -> None:
    """Serve, and in each fork run the benchmark process that was asked for."""
    listener, *slots = map(int, sys.argv[1:])
    _die_with_the_parent()
    preloaded = _preload()
    connection = _next_connection(socket.socket(fileno=listener))
    _, (root, *pipes), _, _ = socket.recv_fds(connection, 1, 3)
    with connection.makefile("rb") as lines:
        order = json.loads(lines.readline())
    if pid := os.fork():
        for pipe in pipes:
            os.close(pipe)
        _report_on(pid, connection)
    connection.close()
    os.setsid()
    _enter(root)
    sys.path.insert(0, order["worker_parent"])
    child = importlib.import_module(order["child"])
    child.become(child.Order(**order), pipes, slots, **preloaded)


if __name__ == "__main__":
    main()
