"""Drives one variant's benchmark process, one request at a time, and turns its replies into cells."""

import re
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from statistics import mode
from typing import TypeVar

from buildmatrix.errors import UnavailableError
from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.identity import machine_identity
from buildmatrix.execute.timing.processes.collisions import may_be_anothers_doing
from buildmatrix.execute.timing.processes.runtime import mean_device_time, mean_runtime
from buildmatrix.execute.timing.suites.suite import Suite
from buildmatrix.judge.variants.cells import WHOLE_SUITE
from buildmatrix.results.records import Cell, Gpu, Machine
from buildmatrix.units import format_seconds
from buildmatrix.worker import gpu_state, protocol

Clock = Callable[[], float]  # seconds, like time.monotonic
ReplyT = TypeVar("ReplyT", bound=protocol.Message)

START_SECONDS = 300  # importing torch from a cold disk
NO_TESTS = "it has no tests; name its files test_*.py"
_PROFILE_SECONDS = 60
_EXIT_SECONDS = 20
_LOG_LINE_CHARACTERS = 300
_ABOUT_A_GPU = re.compile(r"\b(gpu|cuda)", re.IGNORECASE)


class VariantDriver:
    """The host's hold on one variant's benchmark processes, of which one is alive at a time.

    Call `launch` and `await_collection`; then `begin`, `take_turn` and `finish` for each test; then `end`.
    A test that kills the process becomes its cell, and the next test gets a new process.
    """

    def __init__(self, channel: Channel, suite: Suite, clock: Clock) -> None:
        self.channel = channel
        self._settings = suite.settings
        self._clock = clock
        self.machine = machine_for(channel, suite)
        channel.call(suite.request())

        self.cannot_launch: protocol.Outcome | None = None  # why the GPU can run none of the variant's kernels
        self.tests: list[str] = []  # that the latest process collected
        self.cells: dict[str, Cell] = {}  # since `launch`
        self.log = ""  # of the processes that were stopped since `launch`
        # The names of the cells, since `launch`, that another process may be to blame for.
        self.refused: set[str] = set()  # something else held what they need
        self.stalled: set[str] = set()  # they ran out of time in an import, or before their first turn
        self.exits_cleanly: bool | None = None  # None if the latest process was not let exit
        self.is_alive = False  # a process is there that has imported the suite
        self._has_tried_exit = False
        self.start_key: str | None = None  # drivers with one key can share a parent
        self.parent: str | None = None  # the socket of the one to fork from
        self.has_refused_a_parent = False
        self.turns: dict[str, list[protocol.Sampled]] = {}  # of the cells that have a runtime

        # About the test that is running.
        self._test = WHOLE_SUITE
        self._spent = 0.0  # waiting for this process; other variants' turns don't count against its limit
        self._ready: protocol.Ready | None = None
        self._turns: list[protocol.Sampled] = []
        self._longest_turn = 0.0

    def launch(self) -> None:
        """Start a new process. This returns at once, so that a block's processes import side by side."""
        self.cells = {}
        self.turns = {}
        self.log = ""
        self.refused = set()
        self.stalled = set()
        self.exits_cleanly = None
        self._start_process()

    def await_collection(self) -> None:
        """Wait until the process has imported the suite, and fill `tests`. What can't be imported becomes a cell."""
        self.is_alive = True
        self.tests = []
        limit = max(START_SECONDS, self._settings.timeout)
        reply = self.channel.call(protocol.AwaitCollection(limit))
        if self.parent and not (isinstance(reply, protocol.Collected) and reply.came_with_torch):
            self.has_refused_a_parent = True
        match reply:
            case protocol.Collected():
                self.tests = reply.tests
                self.start_key = self.start_key if self.parent else reply.start_key
                for path, outcome in reply.errors.items():
                    self.cells[path] = self._cell_of(outcome)
                    self._note_refusal(path)
                if not self.tests and not self.cells:
                    self.cells[WHOLE_SUITE] = Cell("error", NO_TESTS)
            case protocol.Died():
                self.stop()
                self.cells[WHOLE_SUITE] = Cell(reply.status, with_last_line(reply.reason, self.log))
                self._note_refusal(WHOLE_SUITE, self.log)
            case protocol.TimedOut():
                self.stop()
                self.cells[WHOLE_SUITE] = timed_out(limit)
                self.stalled.add(WHOLE_SUITE)

    def begin(self, test: str, following: str | None) -> bool:
        """Run a test up to its `benchmark` call, and return whether it got there and awaits its turns."""
        if not self._turn_to(test):
            return False
        reply = self._ask(protocol.RunTest(self._time_left, test, following))
        if isinstance(reply, protocol.Ready):
            self._ready = reply
            return True
        if isinstance(reply, protocol.TimedOut):
            self.stalled.add(test)
        self._end_test(reply, self._settings.timeout)
        return False

    def survey(self, test: str, following: str | None, answer_file: Path | None) -> protocol.Surveyed | None:
        """Run a test untimed, and return what its benchmark did. With a file, write the answer's bytes there."""
        if not self._turn_to(test):
            return None
        limit = self._settings.timeout + _PROFILE_SECONDS
        reply = self._ask(protocol.SurveyTest(limit, test, following, keeps_answer=bool(answer_file)))
        self._end_test(reply, limit)
        surveyed = reply.surveyed if isinstance(reply, protocol.Finished) and reply.outcome.status == "ok" else None
        if surveyed and answer_file:
            with answer_file.open("wb") as file:
                file.writelines(self.channel.answer_of(test) if surveyed.parts else [])
        return surveyed

    def _turn_to(self, test: str) -> bool:
        """Make a test the running one, in a new process if the last has ended. Return whether the process has it."""
        if not self.is_alive:
            self._start_process()
            self.await_collection()
        self._test = test
        self._spent = 0.0
        self._ready = None
        self._turns = []
        self._longest_turn = 0.0
        return test in self.tests

    def take_turn(self) -> bool:
        """Time the benchmark for one turn, and return whether the test is still running."""
        spent_before = self._spent
        reply = self._ask(protocol.TakeTurn(self._time_left))
        if isinstance(reply, protocol.Sampled):
            self._turns.append(reply)
            self._ready = reply.facts or self._ready
            self._longest_turn = max(self._longest_turn, self._spent - spent_before)
            return True
        self._end_test(reply, self._settings.timeout)
        return False

    def profile(self) -> protocol.Profiled | None:
        """Return where the benchmark spends its time, or None if the test ended meanwhile."""
        reply = self._ask(protocol.TakeProfile(self._time_left + _PROFILE_SECONDS))
        if isinstance(reply, protocol.Profiled):
            return reply
        self._end_test(reply, self._settings.timeout + _PROFILE_SECONDS)
        return None

    def finish(self) -> None:
        """Run the rest of the test, and write its cell."""
        reply = self._ask(protocol.FinishTest(self._time_left))
        while isinstance(reply, protocol.Ready):  # a plugin runs the test again, which we don't time
            reply = self._ask(protocol.FinishTest(self._time_left))
        self._end_test(reply, self._settings.timeout)

    @property
    def has_time_for_a_turn(self) -> bool:
        """Return whether another turn would leave half of the test's time limit unused, even at half speed.

        A slow benchmark should not be pushed over its limit by our wish for more samples.
        """
        slow_turn = 2 * self._longest_turn
        return self._spent + slow_turn < self._settings.timeout / 2

    @property
    def wants_more_turns(self) -> bool:
        """Return whether too few calls have been timed for a steady mean."""
        return bool(self._turns) and self._turns[-1].wants_more

    @property
    def rounds_left(self) -> int | None:
        """Return how many rounds the test has yet to make, or None unless a turn has shown that it fixes them."""
        return self._turns[-1].rounds_left if self._turns else None

    @property
    def may_use_gpu(self) -> bool:
        """Return whether CUDA has started for the waiting benchmark."""
        return bool(self._ready and (self._ready.uses_gpu or self._ready.has_context))

    def watch_gpu(self) -> None:
        """Have the GPU's clocks read until `read_gpu`."""
        if self.machine.gpu:
            self.channel.call(protocol.WatchGpu(self.machine.gpu.board))

    def read_gpu(self) -> protocol.GpuReading | None:
        """Return the GPU's processes, and its clocks if they were watched. None: there is no GPU."""
        if not self.machine.gpu:
            return None
        reading = self.channel.call(protocol.ReadGpu(self.machine.gpu.board))
        here = None if reading.sees_all_processes else gpu_state.count_processes(self.machine.gpu.board)
        is_better = here is not None and here.sees_all_processes
        return replace(reading, processes=here.processes, sees_all_processes=True) if here and is_better else reading

    def end(self) -> None:
        """End a process that has run its tests. The first is let exit, so that a failure in its last hooks is seen."""
        if self.is_alive and not self._has_tried_exit:
            self._has_tried_exit = True
            reply = self.channel.call(protocol.Exit(_EXIT_SECONDS))
            if isinstance(reply, protocol.Died) and reply.status == "crashed":
                self.exits_cleanly = reply.exit_code == 0
        self.stop()

    def stop(self) -> None:
        """Kill the process, and add what it printed to `log`."""
        self.log += self.channel.call(protocol.StopProcess()).log
        self.is_alive = False

    def _start_process(self) -> None:
        self.channel.call(protocol.StartProcess(self._settings.clear_l2, self.parent))

    @property
    def _time_left(self) -> float:
        return self._settings.timeout - self._spent

    def _ask(self, request: protocol.ProcessRequest[ReplyT]) -> ReplyT:
        """Send a request about the running test, and count the wait against its time limit."""
        started = self._clock()
        reply = self.channel.call(request)
        self._spent += self._clock() - started
        return reply

    def _end_test(self, end: protocol.TestEnd, limit: float) -> None:
        """Write the running test's cell, and stop a process that can't run another."""
        if isinstance(end, protocol.Finished) and self.cannot_launch and end.has_context and not end.reference:
            # The next test gets a process in which CUDA has not started, so that one for the host is still timed.
            end = replace(end, outcome=self.cannot_launch)
        match end:
            case protocol.Finished():
                cell = self._finished_cell(end)
            case protocol.Died():
                cell = Cell(end.status, end.reason)
            case protocol.TimedOut():
                cell = timed_out(limit)
        cell.duration = self._spent
        self.cells[self._test] = cell
        logged_before = len(self.log)
        if not isinstance(end, protocol.Finished) or end.outcome.needs_new_process:
            self.stop()
        self._note_refusal(self._test, self.log[logged_before:])

    def _note_refusal(self, name: str, log: str = "") -> None:
        cell = self.cells[name]
        if may_be_anothers_doing(cell, log, has_gpu=bool(self.machine.gpu)):
            self.refused.add(name)

    def _finished_cell(self, finished: protocol.Finished) -> Cell:
        cell = self._cell_of(finished.outcome)
        cell.is_benchmark = finished.is_benchmark
        cell.group = finished.group
        cell.reference = finished.reference
        cell.extra_info = finished.extra_info
        cell.parameters = finished.parameters
        if cell.status == "ok" and self._ready and self._turns:
            self.turns[self._test] = self._turns
            cell.runtime = mean_runtime(self._turns)
            cell.threads = None if self._ready.uses_gpu else mode(turn.threads for turn in self._turns)
            cell.samples = sum(len(turn.samples) for turn in self._turns)
            cell.first_call = self._ready.first_call
            cell.cpu_memory = self._ready.cpu_memory
            cell.gpu_memory = self._ready.gpu_memory
            cell.uses_gpu = self._ready.uses_gpu
            cell.has_context = self._ready.has_context
            cell.no_device_time = self._ready.no_device_time
            cell.device_time = None if cell.no_device_time else mean_device_time(self._turns)
            cell.answer = self._ready.answer
        return cell

    def _cell_of(self, outcome: protocol.Outcome) -> Cell:
        """Return a cell with no measurements. Suites word "needs a GPU" in many ways, and reports show one."""
        if outcome.status == "skipped" and not self.machine.gpu and _ABOUT_A_GPU.search(outcome.reason or ""):
            return Cell("skipped", "no GPU", skip=outcome.skip)
        return Cell(outcome.status, outcome.reason, skip=outcome.skip)


def machine_for(channel: Channel, suite: Suite) -> Machine:
    """Return the machine at a channel's far end, having checked that the suite can run there."""
    probed = channel.call(protocol.Probe())
    if probed.missing_modules and not suite.settings.command:
        raise UnavailableError(
            "The suite needs pytest and pytest-benchmark in the python3 on PATH. "
            'Install them, or set tools = "managed".'
        )
    gpu = Gpu(**asdict(probed.cuda.usable)) if probed.cuda.usable else None
    return Machine(**asdict(probed.machine), identity=machine_identity(), gpu=gpu, gpu_problem=probed.cuda.problem)


def timed_out(limit: float) -> Cell:
    """Return the cell of what was stopped after this many seconds."""
    return Cell("timeout", f"stopped after {format_seconds(limit)}; raise bench.timeout if it needs longer")


def with_last_line(reason: str, log: str) -> str:
    """Add the log's last line to a reason, without the mark that pytest puts before an error."""
    lines = [line for line in log.splitlines() if line.strip()]
    if not lines:
        return reason
    return f"{reason}: {lines[-1].removeprefix('E ').strip()[:_LOG_LINE_CHARACTERS]}"
