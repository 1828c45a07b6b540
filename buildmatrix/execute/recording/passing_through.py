"""Runs a command as if nothing stood between it and its caller."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def callers_environment() -> dict[str, str]:
    """Return the variables that this process was given. Python adds LC_CTYPE where it finds no locale."""
    env = dict(os.environ)
    with suppress(OSError):
        if b"\0LC_CTYPE=" not in b"\0" + Path("/proc/self/environ").read_bytes():
            env.pop("LC_CTYPE", None)
    return env


def start(command: list[str], env: dict[str, str]) -> "subprocess.Popen[bytes]":
    """Start a command with all of this process's open files. `env` finds it as a shell would, with a shell's codes."""
    return subprocess.Popen(["/usr/bin/env", "--", *command], env=env, close_fds=False)


@contextmanager
def passing_signals_to(process: "subprocess.Popen[bytes]") -> Iterator[None]:
    """Outlive the signals that would end this process while the block runs, and hand them to another."""

    def pass_on(number: int, _frame: object) -> None:
        if process.returncode is None and not (number in (signal.SIGINT, signal.SIGQUIT) and _has_the_terminal()):
            with suppress(ProcessLookupError):
                os.kill(process.pid, number)

    numbers = _PASSED_ON if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _has_the_terminal() -> bool:
    """Return whether the keys that send signals reach this process's group, and so the command itself."""
    _state, _parent, group, _session, _terminal, foreground, *_ = (
        Path("/proc/self/stat").read_text().rpartition(")")[2].split()
    )
    return group == foreground


def end_like(code: int) -> int:
    """Die of the signal that a negative return code stands for. Any other code is returned."""
    if code < 0:
        with suppress(OSError, ValueError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return code if code >= 0 else 128 - code
