"""Runs one compiler command, or takes its result from the store, and says what it cost."""

import os
import sys
import time
from pathlib import Path

from ...compiler_command import Argument
from ...spec import Home
from ..compile_store.command import StoredCommand, can_be_stored
from ..compile_store.keeping import keep
from ..compile_store.records import Cost, StoreRequest
from ..nvcc_times import take_nvcc_times
from ..process_tree import thinned
from ..watching import COMMAND_LOG_VARIABLE, PathEvent, Watch
from .caller import Caller


class CompilerRun:
    """A command that is ready to run. Its methods return fields of build_result.CompilerCall."""

    def __init__(
        self, caller: Caller, command: list[str], arguments: list[Argument], tools: str, splits_time: bool
    ) -> None:
        """`arguments` are the words with response files read. `splits_time` asks nvcc for its time by architecture."""
        # Once it has run, and if they are known: the files of the source that it read, and all that it left behind.
        self.files_read: list[str] | None = None
        self.files_written: list[str] = []
        self._caller = caller
        self._arguments = arguments
        self._home = os.path.dirname(tools)
        # The start of the names of this command's own files. A process id may come round again within one build.
        self._prefix = os.path.join(tools, f"command-{os.urandom(8).hex()}")
        self._table = f"{self._prefix}.csv"
        self._command = [*command, "--time", self._table] if splits_time else command

    def through_the_store(self, request: StoreRequest | None) -> dict[str, object]:
        """Give the command's files from the store if they are there, and else run it and store them."""
        if request is None or not can_be_stored(self._arguments):
            exit_code, cost = self._run({}, ["", ""], request["command_id"] if request else "")
            return {"exit_code": exit_code, **cost}
        command = StoredCommand(self._command[0], self._arguments, self._home, request)
        entry = command.find() if request["reuses"] else None
        if entry and command.restore(entry):
            self.files_read = command.in_the_source(entry.manifest["reads"]["paths"])
            self.files_written = [command.unmasked(output["path"]) for output in entry.manifest["outputs"]]
            return {"exit_code": 0, "identity": entry.identity, "reused": True, **entry.manifest["cost"]}

        log = f"{self._prefix}.events"
        open(log, "w").close()
        started_ns = time.time_ns()
        exit_code, cost, printed = self._run_watched({COMMAND_LOG_VARIABLE: log}, request["command_id"])
        fields: dict[str, object] = {"exit_code": exit_code, **cost}
        if exit_code == 0:
            reads = Watch(Home(Path(self._home))).read_set(Path(log))
            reads.history.pop(self._table, None)
            fields["identity"] = keep(command, reads, started_ns, printed, cost)
            self.files_read = None if reads.escape else command.in_the_source(reads.paths(PathEvent.OPENED))
            self.files_written = list(filter(os.path.isfile, reads.paths(PathEvent.CREATED)))
        os.unlink(log)
        return fields

    def _run_watched(self, variables: dict[str, str], command_id: str) -> tuple[int, Cost, list[str]]:
        """Run the compiler with a log of its own for the watcher. Pass on what it prints, and return that too."""
        captures = [f"{self._prefix}.{name}" for name in ("output", "errors")]
        exit_code, cost = self._run(variables, captures, command_id)
        printed = []
        for stream, capture in zip((sys.stdout, sys.stderr), captures, strict=True):
            with open(capture, "rb") as file:
                text = file.read()
            os.unlink(capture)
            stream.buffer.write(text)
            printed.append(os.fsdecode(text))
        return exit_code, cost, printed

    def _run(self, variables: dict[str, str], captures: list[str], command_id: str) -> tuple[int, Cost]:
        usage = self._caller.run(self._command, {**os.environ, **variables, "BUILDMATRIX_IN_COMPILER": "1"}, captures)
        by_arch, by_phase = take_nvcc_times(self._table, usage.cpu)
        return usage.exit_code, Cost(
            seconds=usage.cpu,
            peak_memory=max([usage.largest_process, *usage.memory]),
            largest_process=usage.largest_process,
            memory_curve=thinned(usage.memory),
            arch_seconds=by_arch,
            phase_seconds=by_phase,
            timed_by=command_id,
        )
