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
from collections.abc import Callable
from pathlib import Path

from ..building.watching import SEARCHING_VARIABLE
from ..processes import OWNER_VARIABLE, HostGoneError, describe_exit, kill_owned
from ..protocol import Died, Message, ProcessRequest, TimedOut
from .forking.child import Order
from .forking.observing import own_library_folders
from .forking.requesting import ForkedProcess
from .isolation.launch import LAUNCH_FILE, PROGRESS_FILE, Launch

_WORKER_PARENT = Path(__file__).parents[2]  # the folder from which the worker's package can be imported
_LOG_TAIL_BYTES = 200_000
_READ_BYTES = 1 << 20
# A dead process's children can hold its pipe open, so we also look at the process itself this often.
_LIFE_CHECK_SECONDS = 1
_EXIT_WAIT_SECONDS = 0.01  # a process closes its pipe just before its exit code is known

Fork = Callable[[Order, tuple[int, int], list[str]], ForkedProcess]  # given its pipes, and the variant's own folders


class ProcessSupervisor:
    """The agent's hold on one benchmark process, which starts when this is made.

    `variables` is the environment in which the variant's build can be imported. Without `fork`, the process is fresh.
    It is frozen between requests, so that its threads don't spin through another variant's turn.
    """

    def __init__(
        self, variables: dict[str, str], scratch: Path, launch: Launch, clear_l2: bool, fork: Fork | None
    ) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        their_requests, self._requests = os.pipe()
        self._replies, their_replies = os.pipe()
        launch.write(self._folder / LAUNCH_FILE)
        module = f"{__package__}.session"
        pipes = their_requests, their_replies
        arguments = ["clear-l2" if clear_l2 else "keep-l2", str(self._folder)]
        variables = variables | {SEARCHING_VARIABLE: "1"}  # for Python's own start
        self._process: subprocess.Popen[bytes] | ForkedProcess
        if fork:
            own, log = launch.own_code["own"], self._folder / "log"
            log.touch()
            order = Order(
                module=module,
                arguments=arguments,
                variables=_process_variables(variables, self._folder),
                start=launch.start,
                log=str(log),
                scratch=str(scratch),
                library_folders=own_library_folders(variables, own),
                worker_parent=str(_WORKER_PARENT),
            )
            self._process = fork(order, pipes, own)
        else:
            command = [sys.executable, "-m", module, *map(str, pipes), *arguments]
            self._process = start_process(command, launch.start, variables, self._folder, pipes)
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
            if not chunk and (code := self._process.poll()) is not None:
                return _death(code).to_line()
            if readable and not chunk:
                time.sleep(_EXIT_WAIT_SECONDS)
            received += chunk
        self._signal(signal.SIGSTOP)
        # If a test forks, two answers may come. As one line the host refuses them; as two, it would lose step.
        return received.replace(b"\n", b"") + b"\n"

    def fatal_file(self) -> tuple[str, str] | None:
        """Return the test file whose import ended the process, and how it ended, if that happened."""
        progress = self._folder / PROGRESS_FILE
        code = self._process.poll()
        if code is None or not progress.exists():
            return None
        return os.fsdecode(progress.read_bytes()), describe_exit(code)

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
        if pid := self._process.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, number)


def start_process(
    command: list[str], start: str, variables: dict[str, str], folder: Path, pass_fds: tuple[int, ...] = ()
) -> "subprocess.Popen[bytes]":
    """Start one benchmark process in the folder `start`. It has `folder` to itself, and prints to "log" there."""
    with (folder / "log").open("wb") as log:
        return subprocess.Popen(
            command,
            cwd=start,
            env=_process_variables(variables, folder),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=pass_fds,
            start_new_session=True,
        )


def _process_variables(variables: dict[str, str], folder: Path) -> dict[str, str]:
    # New folders for each process, so that its first calls find nothing that was compiled before.
    caches = {"TRITON_CACHE_DIR": str(folder / "triton"), "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor")}
    own = {
        "PYTHONPATH": variables["PYTHONPATH"] + os.pathsep + str(_WORKER_PARENT),
        "CUDA_CACHE_PATH": str(folder / "jit"),
        OWNER_VARIABLE: str(folder),
    }
    return caches | variables | own


def log_tail(path: Path) -> str:
    """Return the end of what a process printed."""
    with path.open("rb") as log:
        size = log.seek(0, os.SEEK_END)
        log.seek(max(0, size - _LOG_TAIL_BYTES))
        return log.read().decode(errors="replace")


def _death(code: int) -> Died:
    """Describe an exit. A SIGKILL that we did not send is taken for the kernel's, when memory ran out."""
    return Died("oom" if code == -signal.SIGKILL else "crashed", describe_exit(code), exit_code=code)
