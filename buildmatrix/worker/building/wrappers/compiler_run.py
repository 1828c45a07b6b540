"""Runs one compiler command, or takes its result from the store, and says what it cost."""

import os
import sys
import time

from ...compiler_command import Argument
from ..compile_store.command import StoredCommand, can_be_stored

TYPE_CHECKING = False  # importing `typing` would slow every compile
if TYPE_CHECKING:
    from ..compile_store.records import Cost, StoreRequest

_BYTES_PER_KIB = 1024
_MILLISECONDS_PER_SECOND = 1000
_TIME_TABLE_COLUMNS = 8


class CompilerRun:
    """A command that is ready to run. Its methods return fields of build_result.CompilerCall."""

    def __init__(self, real: str, words: list[str], arguments: list[Argument], tools: str, splits_time: bool) -> None:
        """`arguments` are the words with response files read. `splits_time` asks nvcc for its time by architecture."""
        self.files_read: list[str] | None = None  # in the source, once it has run and if they are known
        self._arguments = arguments
        self._real = real
        self._home = os.path.dirname(tools)
        # The start of the names of this command's own files. A process id may come round again within one build.
        self._prefix = os.path.join(tools, f"command-{os.urandom(8).hex()}")
        self._table = f"{self._prefix}.csv"
        self._words = [*words, "--time", self._table] if splits_time else words

    def through_the_store(self, request: "StoreRequest | None") -> dict[str, object]:
        """Give the command's files from the store if they are there, and else run it and store them."""
        if request is None or not can_be_stored(self._arguments):
            exit_code, cost = self._run({}, [], "")
            return {"exit_code": exit_code, **cost}
        command = StoredCommand(self._real, self._arguments, self._home, request)
        entry = command.find() if request["reuses"] else None
        if entry and entry.identity not in request["again"]:
            if command.restore(entry, prints=True):
                self.files_read = command.in_the_source(entry.manifest["reads"]["paths"])
                return {"exit_code": 0, "identity": entry.identity, "reused": True, **entry.manifest["cost"]}
            entry = None

        # Imported only now, since a command that is reused needs none of these.
        from pathlib import Path

        from ...spec import Home
        from ..compile_store.keeping import keep
        from ..watching import COMMAND_LOG_VARIABLE, Event, Watch

        log = f"{self._prefix}.events"
        open(log, "w").close()
        started_ns = time.time_ns()
        exit_code, cost, printed = self._run_watched({COMMAND_LOG_VARIABLE: log}, request["command_id"])
        fields: dict[str, object] = {"exit_code": exit_code, **cost}
        # A command that ran only to be timed gives way to the stored files, so that those after it are still found.
        if exit_code == 0 and entry and command.restore(entry, prints=False):
            earlier = entry.manifest["cost"]
            fields["identity"] = entry.identity
            fields["earlier"] = [earlier["seconds"], earlier["cpu_seconds"]]
        elif exit_code == 0:
            reads = Watch(Home(Path(self._home))).read_set(Path(log))
            reads.history.pop(self._table, None)
            fields["identity"] = keep(command, reads, started_ns, printed, cost)
            self.files_read = None if reads.escape else command.in_the_source(reads.paths(Event.OPENED))
        os.unlink(log)
        return fields

    def _run_watched(self, variables: dict[str, str], command_id: str) -> tuple[int, "Cost", list[str]]:
        """Run the compiler with a log of its own for the watcher. Pass on what it prints, and return that too."""
        captures = [_nameless_file(f"{self._prefix}.{name}") for name in ("output", "errors")]
        exit_code, cost = self._run(variables, captures, command_id)
        printed = []
        for stream, capture in zip((sys.stdout, sys.stderr), captures, strict=True):
            with open(capture, "rb") as file:
                file.seek(0)
                text = file.read()
            stream.buffer.write(text)
            printed.append(os.fsdecode(text))
        return exit_code, cost, printed

    def _run(self, variables: dict[str, str], captures: list[int], command_id: str) -> tuple[int, "Cost"]:
        env = {**os.environ, **variables, "BUILDMATRIX_IN_COMPILER": "1"}
        redirections = [(os.POSIX_SPAWN_DUP2, capture, stream) for stream, capture in enumerate(captures, start=1)]
        started = time.perf_counter()
        pid = os.posix_spawn(self._real, [self._real, *self._words], env, file_actions=redirections)
        _, status, usage = os.wait4(pid, 0)
        return os.waitstatus_to_exitcode(status), {
            "seconds": time.perf_counter() - started,
            "cpu_seconds": usage.ru_utime + usage.ru_stime,
            "peak_memory": usage.ru_maxrss * _BYTES_PER_KIB,
            "arch_seconds": _take_seconds_by_arch(self._table),
            "timed_by": command_id,
        }


def _nameless_file(path: str) -> int:
    """Return a descriptor of a new file that goes when it is closed. conda's Python has no `os.memfd_create`."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
    os.unlink(path)
    return descriptor


def _take_seconds_by_arch(table: str) -> dict[str, float]:
    """Return the time that nvcc's `--time` table gives each architecture and the host, and delete the table."""
    if not os.path.exists(table):
        return {}
    with open(table, errors="replace") as file:
        rows = [[column.strip() for column in line.split(",")] for line in file]
    os.unlink(table)
    seconds: dict[str, float] = {}
    for row in rows:
        if len(row) < _TIME_TABLE_COLUMNS or row[-1] != "ms":
            continue
        _source, phase, *_files, arch, _tool, milliseconds, _unit = row
        # nvcc labels its host passes with the last architecture.
        on_device = arch and (phase in ("cicc", "ptxas", "nvlink") or "preprocessing 1" in phase)
        key = arch.partition("_")[2] if on_device else "host"
        seconds[key] = seconds.get(key, 0) + float(milliseconds) / _MILLISECONDS_PER_SECOND
    return seconds
