"""Builds on this machine, with tools from the cache or from PATH."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO

from buildmatrix.execute.backends.backend import Backend, Hear
from buildmatrix.execute.backends.channel import Channel, CutOffError
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.compile_store import StoreUse
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.toolchains.conda import CondaPackages, tools_of, trust
from buildmatrix.execute.toolchains.errors import ToolchainError
from buildmatrix.execute.toolchains.job_locks import lock_files
from buildmatrix.execute.toolchains.pip import PipPackages
from buildmatrix.worker import gpu, machine
from buildmatrix.worker.building.environment import job_count
from buildmatrix.worker.building.watching import Watch
from buildmatrix.worker.building.wrappers.toolchain import MissingToolError, find_toolchain
from buildmatrix.worker.environment import common_environment, suite_environment
from buildmatrix.worker.processes import describe_exit, kill_owned
from buildmatrix.worker.protocol import AskCuda, CudaAnswer
from buildmatrix.worker.spec import Home

_DESCRIBE_PYTHON = """
import importlib.util, os, sys
torch = importlib.util.find_spec("torch")
print(sys.executable, sys.version, torch and (torch.origin, os.stat(torch.origin).st_mtime), sep="\\n")
"""


@dataclass(frozen=True)
class Tools:
    """Where a job's tools are on this machine."""

    python: str
    identity: str
    prefixes: dict[str, Path] = field(default_factory=dict)


class LocalBackend(Backend):
    """Runs the worker as a child process."""

    name = "local"
    is_hermetic = False

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._conda = CondaPackages(cache)
        self._installed: dict[str, Tools] = {}

    def _tools(self, job: Job) -> Tools:
        if job.variant.image:
            raise ToolchainError(f"The image {job.variant.image} needs Docker. Use --backend docker.")
        if not job.spec.managed:
            try:
                toolchain = None if job.prebuilt else find_toolchain(job.spec, None, None)
            except MissingToolError as error:
                raise ToolchainError(str(error)) from None
            python = _system_python(os.environ.get("PATH"))
            return Tools(python.partition("\n")[0], key_of(python, toolchain))
        key = key_of(job.tools_key, job.locks)
        if key not in self._installed:
            self._installed[key] = self._install(job)
        return self._installed[key]

    def _install(self, job: Job) -> Tools:
        trust(job.environment.ca_bundle)
        prefixes = {name: self._conda.prefix(tool) for name, tool in tools_of(job).items() if name != "python"}
        environment = PipPackages(self._cache, self._conda, job).environment()
        return Tools(str(environment / "bin/python"), key_of(environment, prefixes), prefixes)

    def prepare(self, job: Job) -> str:
        """Return a key for the tools, and for what a build learns from no file: its variables and the processor."""
        variables = common_environment(Home(self._cache.root), job.spec)
        return key_of(self._tools(job).identity, variables, job_count(job.spec), machine.describe().cpu)

    def build(self, job: Job, home: Path, store: StoreUse | None = None, hear: Hear | None = None) -> None:
        """Build the job in a worker process, which notes all that the build reads."""
        tools = self._tools(job)
        job.write_home(home)
        if store:
            Watch(Home(home)).folder.mkdir()
            store.link(home)
        options = [f"--{name}={prefix}" for name, prefix in tools.prefixes.items()]
        with _worker(job, tools, home, "build", "--watch-stdin", *options) as (worker, errors):
            for line in worker.stdout or []:
                if hear:
                    hear(line.decode(errors="replace"))
            code = worker.wait()
            if code:
                kill_owned(str(home))
                raise CutOffError(
                    f"The build worker ended early ({describe_exit(code)}). "
                    f"Run the same command again to resume. {_tail(errors)}".strip()
                )

    def holds(self, home: Path) -> bool:
        """Return whether the home has its source."""
        return (home / "src").is_dir()

    def discard(self, home: Path) -> None:
        """Kill the processes that the build left."""
        kill_owned(str(home))

    def connect(self, job: Job, home: Path) -> Channel:
        """Start the worker in the home, and return the pipe to it."""
        return PipeChannel(_worker(job, self._tools(job), home, "serve"))

    @contextlib.contextmanager
    def meeting_place(self, job: Job, home: Path) -> Iterator[Path]:
        """Provide a temporary folder."""
        with tempfile.TemporaryDirectory(prefix="buildmatrix-") as folder:
            yield Path(folder)

    def ask_cuda(self, job: Job) -> CudaAnswer:
        """Ask the driver with the suite's variables, and if it offers a GPU, ask the variant's own Python."""
        variables = suite_environment(Home(self._cache.root), job.spec)
        answer = gpu.ask_cuda(AskCuda(), env=variables)
        return gpu.ask_cuda(gpu.inquiry_for(job.spec), self._tools(job).python, variables) if answer.usable else answer

    def provenance(self, job: Job) -> dict[str, str]:
        """Return the locks of the managed tools."""
        return lock_files(self._cache, job)


@cache
def _system_python(path: str | None) -> str:
    python = shutil.which("python3", path=path)
    done = python and subprocess.run([python, "-c", _DESCRIBE_PYTHON], capture_output=True, text=True, cwd="/")
    if not done or done.returncode:
        raise ToolchainError('There is no working python3 on PATH. Install it, or set tools = "managed".')
    return done.stdout


Worker = tuple["subprocess.Popen[bytes]", IO[bytes]]


@contextlib.contextmanager
def _worker(job: Job, tools: Tools, home: Path, *arguments: str) -> Iterator[Worker]:
    """Start the worker in a session of its own, so that it lives to clean up if our whole group is killed."""
    command = [tools.python, *(["-I"] if job.spec.managed else []), str(home / "worker"), *arguments]
    with tempfile.TemporaryFile() as errors:
        pipe = subprocess.PIPE
        worker = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, cwd=home, start_new_session=True)
        try:
            yield worker, errors
        finally:
            try:
                worker.communicate(timeout=20)
            except subprocess.TimeoutExpired:
                worker.kill()
                worker.wait()


def _tail(errors: IO[bytes]) -> str:
    errors.seek(0)
    return errors.read().decode(errors="replace").strip().rpartition("\n")[2]


class PipeChannel(Channel):
    """A channel over a child process's standard input and output."""

    def __init__(self, worker: contextlib.AbstractContextManager[Worker]) -> None:
        self._stack = contextlib.ExitStack()
        self._process, self._errors = self._stack.enter_context(worker)

    def _exchange(self, line: bytes) -> bytes:
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(line)
        self._process.stdin.flush()
        return self._process.stdout.readline()

    def _last_words(self) -> str:
        return _tail(self._errors)

    def close(self) -> None:
        """End the worker's input, and wait for it to exit."""
        self._stack.close()
