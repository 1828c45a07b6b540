"""Serves the host for one variant: answers its requests, or passes them on to the benchmark process.

It speaks the lines of `protocol` on standard input and output, so both backends need only a pipe to it.
When its input ends, it kills what it started and removes what it wrote.
"""

import base64
import contextlib
import importlib.util
import json
import os
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from . import gpu, gpu_state, machine, protocol
from .building import moving
from .building.replays import kept_replay
from .building.watching import Watch
from .costs.replaying import time_replays
from .costs.tracing import trace
from .environment import suite_environment
from .processes import HostGoneError
from .secrets import masked_in
from .spec import Home
from .timing.command import run_command
from .timing.forking.requesting import Parents
from .timing.isolation.launch import Launch, prepare
from .timing.isolation.view import View
from .timing.sampling.answers import answer_file
from .timing.supervisor import ProcessSupervisor

_SUITE_NEEDS = ("pytest", "pytest_benchmark")
_CHUNK_BYTES = 1 << 20


class Agent:
    """Answers requests about the variant in `home`. It writes only under `scratch`."""

    def __init__(self, home: Home, scratch: Path) -> None:
        self._home = home
        self._scratch = scratch
        self._view: View | None = None
        self._suite: protocol.StoreSuite | None = None
        self._prepared: tuple[Launch, dict[str, str]] | None = None
        self._start = protocol.StartProcess(clear_l2=False)  # the latest
        self.parents = Parents()
        self._earlier_log = ""  # of the processes that a test file's import ended
        self._supervisor: ProcessSupervisor | None = None
        self._watch: gpu_state.GpuWatch | None = None
        self._files = Watch(home, scratch / "watch")

    def answer(self, request: protocol.AnyRequest) -> bytes:
        """Carry out a request, and return the line to send back."""
        match request:
            case protocol.Probe():
                return _probe(self._home).to_line()
            case protocol.WatchGpu():
                self._watch = gpu_state.GpuWatch(request.board)
                return protocol.Done().to_line()
            case protocol.ReadGpu():
                watch, self._watch = self._watch, None
                return (watch.stop() if watch else gpu_state.count_processes(request.board)).to_line()
            case protocol.ReadAnswer():
                return _chunk_of(answer_file(self._scratch, request.test), request.offset).to_line()
            case protocol.StoreSuite():
                self._suite = request
                self._view = View(self._home, request, self._scratch)
                return protocol.Done().to_line()
            case protocol.WatchFiles():
                _launch, variables = self._prepare()
                self._files.folder.mkdir()
                variables |= self._files.start(variables, programs=[])
                return protocol.Done().to_line()
            case protocol.ReadFootprint():
                assert self._view, "the host has stored no suite"
                reads = self._files.read_set()
                in_the_checkout = reads.footprint(self._view.names_in_the_checkout).opened
                return protocol.Watched(reads.footprint(self._view.names_of), in_the_checkout).to_line()
            case protocol.ReadPackedBuild():
                return self._read_packed_build(request.offset).to_line()
            case protocol.AskRoom():
                return protocol.Room(sorted(os.sched_getaffinity(0)), machine.free_memory()).to_line()
            case protocol.TimeCompiles():
                replays = [kept_replay(self._home, number) for number in request.commands]
                return protocol.CompilesTimed(time_replays(replays, request.cores, self._scratch)).to_line()
            case protocol.TraceCompile():
                return trace(kept_replay(self._home, request.command), self._home, self._scratch).to_line()
            case protocol.StartProcess():
                return self._start_process(request).to_line()
            case protocol.StopProcess():
                return self.stop_process().to_line()
            case protocol.AwaitCollection():
                return self._await_collection(request.timeout)
            case protocol.RunCommand():
                launch, variables = self._prepare()
                return run_command(request, launch.start, variables, self._scratch, self._home.spec().secrets).to_line()
            case protocol.ProcessRequest():
                return self._running().relay(request)

    def stop_process(self) -> protocol.Stopped:
        """Kill the benchmark process, if there is one, and return its log."""
        supervisor = self._supervisor
        self._supervisor = None
        log = self._earlier_log + (supervisor.stop() if supervisor else "")
        self._earlier_log = ""
        return protocol.Stopped(log)

    def _prepare(self) -> tuple[Launch, dict[str, str]]:
        assert self._view and self._suite, "the host has stored no suite"
        self._prepared = self._prepared or prepare(self._view, self._suite)
        return self._prepared

    def _start_process(self, start: protocol.StartProcess) -> protocol.Done:
        self.stop_process()
        launch, variables = self._prepare()
        self._start = start
        address = Path(start.parent) if start.parent else None
        fork = partial(self.parents.fork, address) if address and address.parent.is_dir() else None
        self._supervisor = ProcessSupervisor(variables, self._scratch, launch, start.clear_l2, fork)
        return protocol.Done()

    def _await_collection(self, timeout: float) -> bytes:
        """Wait for the suite's import. If one of its files ends the process, start another that leaves it out."""
        deadline = time.monotonic() + timeout
        reply = self._running().await_reply(timeout)
        while fatal := self._running().fatal_file():
            launch, _variables = self._prepare()
            path, ending = fatal
            if path == launch.suite or path in launch.fatal_files:
                break
            launch.fatal_files[path] = ending
            log = self.stop_process().log
            self._start_process(self._start)
            self._earlier_log = log
            reply = self._running().await_reply(deadline - time.monotonic())
        return reply

    def _running(self) -> ProcessSupervisor:
        assert self._supervisor is not None, "the host has started no benchmark process"
        return self._supervisor

    def _read_packed_build(self, offset: int) -> protocol.Chunk:
        archive = self._scratch / "built.tar.gz"
        if not archive.exists():
            moving.pack(self._home, archive)
        return _chunk_of(archive, offset)


def _chunk_of(path: Path, offset: int) -> protocol.Chunk:
    with path.open("rb") as file:
        file.seek(offset)
        return protocol.Chunk(base64.b64encode(file.read(_CHUNK_BYTES)).decode())


def _probe(home: Home) -> protocol.Probed:
    spec = home.spec()
    cuda = gpu.ask_cuda(gpu.inquiry_for(spec), env=suite_environment(home, spec))
    return protocol.Probed(
        machine=machine.describe(),
        cuda=cuda if cuda.gpus or cuda.problem else replace(cuda, problem=os.environ.get(gpu.PROBLEM_OUTSIDE)),
        missing_modules=[name for name in _SUITE_NEEDS if not importlib.util.find_spec(name)],
    )


def serve(home: Home) -> None:
    """Answer the requests on standard input until the host closes it or is gone."""
    with tempfile.TemporaryDirectory(prefix="buildmatrix-") as scratch:
        agent = Agent(home, Path(scratch).resolve())
        secrets = home.spec().secrets
        try:
            for line in sys.stdin:
                reply = agent.answer(protocol.read_request(line))
                with contextlib.suppress(ValueError):  # the host says what is wrong with it
                    reply = json.dumps(masked_in(json.loads(reply), secrets)).encode() + b"\n"
                sys.stdout.buffer.write(reply)
                sys.stdout.buffer.flush()
        except (HostGoneError, BrokenPipeError):
            pass
        finally:
            agent.stop_process()
            agent.parents.close()
