"""Starts one benchmark process, passes requests to it, and notices when it dies or hangs."""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from ..building.watching import SEARCHING_VARIABLE
from ..processes import OWNER_VARIABLE, HostGoneError, describe_exit, kill_owned
from ..protocol import Died, Message, ProcessRequest, TimedOut
from .isolation.launch import LAUNCH_FILE, PROGRESS_FILE, Launch

_WORKER_PARENT = Path(__file__).parents[2]  # the folder from which the worker's package can be imported
_LOG_TAIL_BYTES = 200_000
_READ_BYTES = 1 << 20
# A dead process's children can hold its pipe open, so we also look at the process itself this often.
_LIFE_CHECK_SECONDS = 1
_EXIT_WAIT_SECONDS = 0.01  # a process closes its pipe just before its exit code is known


class ProcessSupervisor:
    """The agent's hold on one benchmark process, which starts when this is made.

    `variables` is the environment in which the variant's build can be imported. The process is frozen between
    requests, so that its threads don't spin through another variant's turn.
    """

    def __init__(self, variables: dict[str, str], scratch: Path, launch: Launch, clear_l2: bool) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        their_requests, self._requests = os.pipe()
        self._replies, their_replies = os.pipe()
        launch.write(self._folder / LAUNCH_FILE)
        l2_handling = "clear-l2" if clear_l2 else "keep-l2"
        arguments = [str(their_requests), str(their_replies), l2_handling, str(self._folder)]
        command = [sys.executable, "-m", f"{__package__}.session", *arguments]
        variables = variables | {SEARCHING_VARIABLE: "1"}  # for Python's own start
        self._process = start_process(command, launch.start, variables, self._folder, (their_requests, their_replies))
        os.close(their_requests)
        os.close(their_replies)

    def relay(self, request: ProcessRequest[Message]) -> bytes:
        """Wake the process, give it a request, and return the line that answers it."""
        self._signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # it is dead, which the wait will find
            os.write(self._requests, request.to_line())
        return self.await_reply(request.timeout)

    def await_reply(self, timeout: float) -> bytes:
        """Return the process's next line and freeze it, or return a line that says it died or timed out."""
        deadline = time.monotonic() + timeout
        received = b""
        while not received.endswith(b"\n"):
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                return TimedOut(timeout).to_line()
            readable, _, _ = select.select([self._replies, sys.stdin], [], [], min(remaining, _LIFE_CHECK_SECONDS))
            if sys.stdin in readable:
                raise HostGoneError  # the host sends nothing while it waits
            chunk = os.read(self._replies, _READ_BYTES) if readable else b""
            if not chunk and self._process.poll() is not None:
                return _death(self._process.returncode).to_line()
            if readable and not chunk:
                time.sleep(_EXIT_WAIT_SECONDS)
            received += chunk
        self._signal(signal.SIGSTOP)
        # If a test forks, two answers may come. As one line the host refuses them; as two, it would lose step.
        return received.replace(b"\n", b"") + b"\n"

    def fatal_file(self) -> tuple[str, str] | None:
        """Return the test file whose import ended the process, and how it ended, if that happened."""
        progress = self._folder / PROGRESS_FILE
        if self._process.poll() is None or not progress.exists():
            return None
        return os.fsdecode(progress.read_bytes()), describe_exit(self._process.returncode)

    def stop(self) -> str:
        """Kill the process and all that it started, remove its files, and return the end of its log."""
        self._signal(signal.SIGKILL)
        self._process.wait()
        kill_owned(str(self._folder), self._process.pid)
        os.close(self._requests)
        os.close(self._replies)
        text = log_tail(self._folder / "log")
        shutil.rmtree(self._folder, ignore_errors=True)
        return text

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)


def start_process(
    command: list[str], start: str, variables: dict[str, str], folder: Path, pass_fds: tuple[int, ...] = ()
) -> "subprocess.Popen[bytes]":
    """Start one benchmark process in the folder `start`. It has `folder` to itself, and prints to "log" there."""
    # New folders for each process, so that its first calls find nothing that was compiled before.
    caches = {"TRITON_CACHE_DIR": str(folder / "triton"), "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
    own = {
        "PYTHONPATH": variables["PYTHONPATH"] + os.pathsep + str(_WORKER_PARENT),
        "CUDA_CACHE_PATH": str(folder / "jit"),
        OWNER_VARIABLE: str(folder),
    }
    with (folder / "log").open("wb") as log:
        return subprocess.Popen(
            command,
            cwd=start,
            env=caches | variables | own,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=pass_fds,
            start_new_session=True,
        )


def log_tail(path: Path) -> str:
    """Return the end of what a process printed."""
    with path.open("rb") as log:
        size = log.seek(0, os.SEEK_END)
        log.seek(max(0, size - _LOG_TAIL_BYTES))
        return log.read().decode(errors="replace")


def _death(code: int) -> Died:
    """Describe an exit. A SIGKILL that we did not send is taken for the kernel's, when memory ran out."""
    return Died("oom" if code == -signal.SIGKILL else "crashed", describe_exit(code), exit_code=code)
