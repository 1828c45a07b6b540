"""Follows a build's compiler commands while it runs, since it may delete what they read as soon as they end."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from buildmatrix.execute.recording.events import (
    LAUNCHERS,
    TARGET_VARIABLES,
    CommandLog,
    Start,
    read_built_code,
    read_command_log,
    read_requests,
)
from buildmatrix.execute.recording.identities import Identities, Wording
from buildmatrix.results.records import Command
from buildmatrix.worker import compiler_command
from buildmatrix.worker.building.process_tree import peak_of, thinned
from buildmatrix.worker.building.products.side_products import is_cmake_trial
from buildmatrix.worker.building.wrappers.shim import expand_response_files, handles_code
from buildmatrix.worker.compiler_command import Kind, has_option, read, shell_words, tool_of
from buildmatrix.worker.secrets import MASK


@dataclass
class Call:
    """One compile or link, as the build asked for it or as a compiler ran it."""

    command: Command
    started: float
    files: tuple[str, ...]  # which tell a request and its answer apart from others: its sources, or else its output
    output: str | None
    objects: list[str]
    folder: str
    launcher: str | None = None
    ended: float | None = None
    memory: list[int] = field(default_factory=list)
    made_objects: set[str] = field(default_factory=set)


class CommandFollower:
    """The commands of one build. `poll` is called often, and `calls` whenever the run folder is written."""

    def __init__(self, build_log: Path, folder: Path, wording: Wording, command_id: str) -> None:
        """`folder` is where the watcher gives each command its log."""
        self.variables: dict[str, str] = {}  # those that chose targets, as the compilers saw them
        self.drivers: set[str] = set()
        self.built_code: set[str] = set()  # the objects and libraries that were read
        self._build_log = build_log
        self._read_so_far = 0
        self._folder = folder
        self._wording = wording
        self._command_id = command_id
        self._identities = Identities(wording)
        self._requests: list[Call] = []
        self._running: dict[Path, Call | None] = {}
        self._ran: list[Call] = []

    def poll(self, is_last: bool = False) -> None:
        """Take in what is new, and sample the memory of what runs."""
        with self._build_log.open("rb") as log:
            log.seek(self._read_so_far)
            whole, end, _ = log.read().rpartition(b"\0")
        self._read_so_far += len(whole + end)
        self._requests += filter(None, map(self._call, read_requests(whole + end)))
        self.built_code |= read_built_code(whole + end)
        for path in sorted(self._folder.iterdir(), key=lambda path: int(path.name.partition("-")[0])):
            memory = peak_of(int(path.name.partition("-")[2]))
            if path not in self._running or not memory or is_last:
                self._look_at(path, is_over=not memory)
            if memory and (call := self._running.get(path)):
                call.memory.append(memory)
                call.command.peak_memory = max(call.memory)

    def _look_at(self, path: Path, is_over: bool) -> None:
        log = read_command_log(path)
        if path not in self._running and log.starts:
            self._running[path] = call = self._call(log.starts[0])
            self._ran += [call] if call else []
        if is_over or log.end:
            if call := self._running.pop(path, None):
                self._complete(call, log)
            path.unlink()

    def _call(self, start: Start) -> Call | None:
        """Return the call that some words make, or None for a question, a trial or a step of nvcc's."""
        behind = os.path.basename(os.path.realpath(start.program))  # a cache may be linked under a compiler's name
        launcher = behind if behind in LAUNCHERS else None
        program, *words = start.words or [""]
        while os.path.basename(program) in LAUNCHERS and words:
            launcher, program, *words = os.path.basename(program), *words
        role: Literal["nvcc", "host"] = "nvcc" if "nvcc" in os.path.basename(program) else "host"
        tool = tool_of(role)
        if role == "nvcc":
            before, after = (shell_words(start.variables.get(f"NVCC_{end}_FLAGS", "")) for end in ("PREPEND", "APPEND"))
            words = [*before, *words, *after]
        arguments = read(expand_response_files(words, tool, start.folder), tool)

        def whole(name: str) -> str:
            return os.path.normpath(os.path.join(start.folder, name))

        sources = list(map(whole, compiler_command.sources(arguments)))
        inputs = [whole(argument.spelling) for argument in arguments if argument.kind is Kind.INPUT]
        output = compiler_command.output_of(arguments)
        words = [word for argument in arguments for word in argument.words]
        is_a_question = (
            not handles_code(arguments)
            or output == os.devnull
            or any(each.kind is Kind.NO_OUTPUT for each in arguments)
        )
        is_a_step = any(mark in " ".join(inputs) for mark in ("tmpxft_", ".cudafe1.", "/sccache_nvcc"))
        if is_a_question or is_a_step or is_cmake_trial(sources, words) or program.startswith("-") or "-cc1" in words:
            return None
        self.variables |= {name: value for name, value in start.variables.items() if name in TARGET_VARIABLES}
        self._note_drivers(start, output or "")
        command = Command(
            role=role,
            program=self._wording.path(program),
            arguments=[self._wording.without_secrets(self._wording.path(word)) for word in words],
            sources=list(map(self._wording.path, sources)),
            seconds=0,
            peak_memory=0,
            exit_code=0,
            timed_by=self._command_id,
            unmeasured="unfinished",
        )
        if output is None and len(sources) == 1 and has_option(arguments, "-c", "-dc"):
            output = Path(sources[0]).with_suffix(".o").name
        made = output and whole(output)
        objects = [name for name in inputs if name.endswith(".o")]
        return Call(command, start.time, tuple(sources or [made or ""]), made, objects, start.folder, launcher)

    def _note_drivers(self, start: Start, output: str) -> None:
        signs = {
            "cmake": "CMakeFiles/" in output,
            "setuptools": "/temp.linux-" in output or "build-temp" in output,
            "make": "MAKELEVEL" in start.variables,
            "ninja": os.path.exists(os.path.join(start.folder, "build.ninja")),
        }
        self.drivers.update(driver for driver, is_shown in signs.items() if is_shown)

    def _complete(self, call: Call, log: CommandLog) -> None:
        command, end = call.command, log.end
        if end is None:
            return
        call.ended = end.time
        command.unmeasured, command.seconds, command.exit_code = None, end.cpu, end.exit_code
        command.peak_memory = max([end.largest_process, *call.memory])
        command.largest_process = end.largest_process or command.peak_memory
        command.memory_curve = thinned(call.memory)
        if command.role == "nvcc":
            command.arch_seconds, command.phase_seconds = log.nvcc_times()
        programs = [start.program for start in log.starts]
        # Where files lie does not matter, once their content is known.
        arguments = read(command.arguments, tool_of(command.role))
        settings = [each.spelling for each in arguments if each.kind not in (Kind.PATH, Kind.OUTPUT, Kind.INPUT)]
        created = log.created | ({call.output} if call.output else set())
        call.made_objects = {path for path in created if path.endswith(".o")}
        command.identity, command.bytes_read = self._identities.of(settings, programs, log.opened, created)
        if any(MASK in word for word in command.arguments):  # which may hide a change, as of -DMAX_TOKENS
            command.identity = None

    def calls(self) -> list[Call]:
        """Return every call so far, as they started. A request that no compiler was seen to run is marked."""
        answers: dict[tuple[str, ...], list[Call]] = {}
        for call in self._ran:
            answers.setdefault(call.files, []).append(call)
        # A request may be passed on, from a script to a launcher and from that to the compiler.
        firsts: dict[tuple[object, ...], Call] = {}
        for request in self._requests:
            first = firsts.setdefault((request.files, request.output), request)
            first.launcher = first.launcher or request.launcher
        unanswered = []
        for request in firsts.values():
            alike = answers.get(request.files, [])
            # A launcher may have the compiler write somewhere else first.
            fits = (each for each in alike if each.output == request.output or (each.files, each.output) not in firsts)
            answer = next(fits, None)
            if answer is None:
                # A miss of sccache's looks like a hit: its server compiles, and keeps the watcher out.
                request.command.reused = request.launcher in ("ccache", "buildcache")
                request.command.unmeasured = "cache" if "cache" in (request.launcher or "") else "unseen"
                unanswered.append(request)
            elif request.launcher:  # which adds options of its own on a miss
                answer.command.arguments = request.command.arguments
        return sorted([*self._ran, *unanswered], key=lambda call: call.started)
