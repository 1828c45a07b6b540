"""Serves the host for one variant: starts benchmark processes, relays requests, and enforces time limits.

It speaks JSON lines on standard input and output, so both backends need only a pipe to it.
When its input ends, it kills what it started and removes what it wrote.
"""

import base64
import contextlib
import importlib.util
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from . import machine
from .building import moving
from .environment import run_environment
from .processes import OWNER_VARIABLE, describe_exit, kill_owned
from .spec import Home

Message = dict[str, Any]
_LOG_TAIL_BYTES = 200_000


class BenchProcess:
    def __init__(self, home: Home, scratch: Path, suite: Path, clear_l2: bool) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        env = run_environment(home, home.spec())
        env["PYTHONPATH"] += os.pathsep + str(Path(__file__).parent.parent)
        # A new folder for each process: the driver would otherwise reuse the PTX that it compiled before.
        env |= {"CUDA_CACHE_PATH": str(self._folder / "jit"), OWNER_VARIABLE: str(self._folder)}
        their_requests, self._requests = os.pipe()
        self._replies, their_replies = os.pipe()
        arguments = [str(their_requests), str(their_replies), str(int(clear_l2)), str(suite)]
        with (self._folder / "log").open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.timing.session", *arguments],
                cwd=suite.parent,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=(their_requests, their_replies),
                start_new_session=True,
            )
        os.close(their_requests)
        os.close(their_replies)

    def ask(self, request: Message | None, timeout: float) -> Message:
        # Frozen between requests, so that its threads don't spin through another variant's turn.
        self._signal(signal.SIGCONT)
        if request:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._requests, json.dumps(request).encode() + b"\n")
        deadline, received = time.monotonic() + timeout, b""
        while not received.endswith(b"\n"):
            remaining = deadline - time.monotonic()
            if remaining <= 0:
                return {"event": "died", "status": "timeout"}
            readable, _, _ = select.select([self._replies, sys.stdin], [], [], min(remaining, 1))
            if sys.stdin in readable:
                raise EOFError  # the host sends nothing while it waits, so it has gone
            chunk = os.read(self._replies, 1 << 20) if readable else b""
            if not chunk and self._process.poll() is not None:
                code = self._process.returncode
                status = "oom" if code == -signal.SIGKILL else "crashed"
                return {"event": "died", "status": status, "reason": describe_exit(code)}
            if readable and not chunk:
                time.sleep(0.01)
            received += chunk
        self._signal(signal.SIGSTOP)
        reply: Message = json.loads(received)
        return reply

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, number)

    def stop(self) -> str:
        self._signal(signal.SIGKILL)
        self._process.wait()
        kill_owned(str(self._folder), self._process.pid)
        os.close(self._requests)
        os.close(self._replies)
        with (self._folder / "log").open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            text = log.read().decode(errors="replace")
        shutil.rmtree(self._folder, ignore_errors=True)
        return text


class Agent:
    def __init__(self, home: Home, scratch: Path) -> None:
        self._home, self._scratch = home, scratch
        self._suite = scratch
        self._process: BenchProcess | None = None

    def probe(self) -> Message:
        missing = [name for name in ("pytest", "pytest_benchmark") if not importlib.util.find_spec(name)]
        return {"machine": machine.describe(), "gpus": machine.visible_gpus(), "missing": missing}

    def gpu_state(self, uuid: str) -> Message:
        return machine.gpu_state(uuid)

    def receive_suite(self, name: str, files: dict[str, str]) -> Message:
        for relative, content in files.items():
            path = self._scratch / "suite" / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(base64.b64decode(content))
        self._suite = self._scratch / "suite" / name
        return {}

    def packed_build(self, offset: int) -> Message:
        archive = self._scratch / "built.tar.gz"
        if not archive.exists():
            moving.pack(self._home, archive)
        with archive.open("rb") as file:
            file.seek(offset)
            return {"chunk": base64.b64encode(file.read(1 << 20)).decode()}

    def start(self, clear_l2: bool) -> Message:
        self.stop()
        self._process = BenchProcess(self._home, self._scratch, self._suite, clear_l2)
        return {}

    def ask(self, request: Message | None, timeout: float) -> Message:
        assert self._process is not None
        return self._process.ask(request, timeout)

    def stop(self) -> Message:
        process, self._process = self._process, None
        return {"log": process.stop() if process else ""}


def serve(home: Home) -> None:
    with tempfile.TemporaryDirectory(prefix="buildmatrix-") as scratch:
        agent = Agent(home, Path(scratch))
        try:
            for line in sys.stdin:
                message = json.loads(line)
                print(json.dumps(getattr(agent, message.pop("do"))(**message)), flush=True)
        except (EOFError, BrokenPipeError):
            pass
        finally:
            agent.stop()
