"""Serves the host for one variant: answers its requests, or passes them on to the benchmark process.

It speaks the lines of `protocol` on standard input and output, so both backends need only a pipe to it.
When its input ends, it kills what it started and removes what it wrote.
"""

import base64
import importlib.util
import sys
import tempfile
from pathlib import Path

from . import machine, protocol
from .building import moving
from .environment import run_environment
from .spec import Home
from .timing.supervisor import HostGoneError, ProcessSupervisor

_SUITE_NEEDS = ("pytest", "pytest_benchmark")
_CHUNK_BYTES = 1 << 20


class Agent:
    """Answers requests about the variant in `home`. It writes only under `scratch`."""

    def __init__(self, home: Home, scratch: Path) -> None:
        self._home = home
        self._scratch = scratch
        self._suite = scratch
        self._supervisor: ProcessSupervisor | None = None

    def answer(self, request: protocol.AnyRequest) -> bytes:
        """Carry out a request, and return the line to send back."""
        match request:
            case protocol.Probe():
                return _probe().to_line()
            case protocol.ReadGpu():
                return machine.gpu_state(request.uuid).to_line()
            case protocol.StoreSuite():
                return self._store_suite(request).to_line()
            case protocol.ReadPackedBuild():
                return self._read_packed_build(request.offset).to_line()
            case protocol.StartProcess():
                return self._start_process(request.clear_l2).to_line()
            case protocol.StopProcess():
                return self.stop_process().to_line()
            case protocol.AwaitCollection():
                return self._running().await_reply(request.timeout)
            case protocol.ProcessRequest():
                return self._running().relay(request)

    def stop_process(self) -> protocol.Stopped:
        """Kill the benchmark process, if there is one, and return its log."""
        supervisor = self._supervisor
        self._supervisor = None
        return protocol.Stopped(log=supervisor.stop() if supervisor else "")

    def _start_process(self, clear_l2: bool) -> protocol.Done:
        self.stop_process()
        variables = run_environment(self._home, self._home.spec())
        self._supervisor = ProcessSupervisor(variables, self._scratch, self._suite, clear_l2)
        return protocol.Done()

    def _running(self) -> ProcessSupervisor:
        assert self._supervisor is not None, "the host has started no benchmark process"
        return self._supervisor

    def _store_suite(self, request: protocol.StoreSuite) -> protocol.Done:
        for relative, content in request.files.items():
            path = self._scratch / "suite" / relative
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(base64.b64decode(content))
        self._suite = self._scratch / "suite" / request.name
        return protocol.Done()

    def _read_packed_build(self, offset: int) -> protocol.BuildChunk:
        archive = self._scratch / "built.tar.gz"
        if not archive.exists():
            moving.pack(self._home, archive)
        with archive.open("rb") as file:
            file.seek(offset)
            return protocol.BuildChunk(base64.b64encode(file.read(_CHUNK_BYTES)).decode())


def _probe() -> protocol.Probed:
    gpus = [
        protocol.GpuFacts(uuid=gpu["uuid"], name=gpu["name"], capability=gpu["capability"], driver=gpu["driver"])
        for gpu in machine.visible_gpus()
    ]
    return protocol.Probed(
        machine=protocol.MachineFacts(**machine.describe()),
        gpu=gpus[0] if gpus else None,
        missing_modules=[name for name in _SUITE_NEEDS if not importlib.util.find_spec(name)],
    )


def serve(home: Home) -> None:
    """Answer the requests on standard input until the host closes it or is gone."""
    with tempfile.TemporaryDirectory(prefix="buildmatrix-") as scratch:
        agent = Agent(home, Path(scratch))
        try:
            for line in sys.stdin:
                sys.stdout.buffer.write(agent.answer(protocol.read_request(line)))
                sys.stdout.buffer.flush()
        except (HostGoneError, BrokenPipeError):
            pass
        finally:
            agent.stop_process()
