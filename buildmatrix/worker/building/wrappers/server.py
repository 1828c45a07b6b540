"""Keeps processes ready to answer the compilers' wrappers, for as long as a build lasts."""

import os
import select
import signal
import socket
import struct
import subprocess
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ...spec import Home
from .caller import Caller, release_the_caller
from .settings import ShimSettings, read_settings
from .shim import carry_out
from .toolchain import CLIENT, MissingToolError, worker_command

_CREDENTIALS = struct.Struct("iII")  # a process, its user and its group
_WAITING_CALLS = 1024


@contextmanager
def serving(home: Home, env: dict[str, str], c_compiler: Path | str) -> Iterator[None]:
    """Make the home's wrappers work while the block runs. `env` is the build's, so the watcher sees the server too."""
    address = f"buildmatrix-{os.urandom(16).hex()}"
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"\0{address}")  # it has no file, so the home may be on any file system
        listener.listen(_WAITING_CALLS)
        server = subprocess.Popen(
            worker_command("server", str(home.tools), str(listener.fileno())),
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    try:
        _compile_the_client(home, env, c_compiler, address)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _compile_the_client(home: Home, env: dict[str, str], c_compiler: Path | str, address: str) -> None:
    source = Path(__file__).with_name("client.c")
    command = [c_compiler, "-w", f'-DADDRESS="{address}"', "-x", "c", source, "-o", home.tools / CLIENT]
    unwatched = {name: value for name, value in env.items() if name != "LD_PRELOAD"} | {"BUILDMATRIX_IN_COMPILER": "1"}
    done = subprocess.run(
        command, env=unwatched, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        cause = next(iter(done.stderr.strip().splitlines()), f"exit code {done.returncode}")
        raise MissingToolError(
            f"The variant's C compiler cannot build a small program: {cause}. "
            'Install the C library\'s headers, or set tools = "managed".'
        )


def main() -> None:
    """Answer calls without end. Whichever process takes a call while no other is idle starts one more."""
    tools, descriptor = sys.argv[1:]
    listener = socket.socket(fileno=int(descriptor))
    settings = read_settings(tools)
    idle, becomes_idle = os.pipe()  # it holds a byte for each idle process
    while True:
        os.write(becomes_idle, b".")
        connection, _address = listener.accept()
        os.read(idle, 1)
        with connection:
            is_new_process = not select.select([idle], [], [], 0)[0] and os.fork() == 0
            if not is_new_process and _is_from_this_user(connection):
                with suppress(ConnectionError):
                    _answer(Caller(connection), tools, settings)
                release_the_caller()


def _is_from_this_user(connection: socket.socket) -> bool:
    _, user, _ = _CREDENTIALS.unpack(connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    return user in (0, os.geteuid())


def _answer(caller: Caller, tools: str, settings: ShimSettings) -> None:
    try:
        carry_out(caller, tools, settings)
    except Exception:  # a full disk, say. That call fails, and the server goes on
        with suppress(OSError):
            traceback.print_exc()
        caller.exit(1)
