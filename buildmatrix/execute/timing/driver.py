"""Drives one variant's benchmark process, one request at a time."""

import base64
import re
import time
from dataclasses import asdict
from statistics import median
from typing import Any

from pydantic import TypeAdapter

from buildmatrix.errors import UnavailableError
from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.identity import machine_identity
from buildmatrix.execute.timing.suite import Suite
from buildmatrix.results.records import Cell, Gpu, Machine
from buildmatrix.units import format_seconds

WHOLE_SUITE = "."
_CELL = TypeAdapter(Cell)
_START_SECONDS = 300  # importing torch from a cold disk
_PROFILE_SECONDS = 60
_ABOUT_A_GPU = re.compile(r"\b(gpu|cuda)", re.IGNORECASE)


class BenchProcess:
    """A test that kills the process becomes its cell, and the next test gets a new process."""

    def __init__(self, channel: Channel, suite: Suite) -> None:
        self._channel, self._settings = channel, suite.settings
        probe = channel.call("probe")
        if probe["missing"]:
            raise UnavailableError(
                "The suite needs pytest and pytest-benchmark in the python3 on PATH. "
                'Install them, or set tools = "managed".'
            )
        gpu = Gpu(**probe["gpus"][0]) if probe["gpus"] else None
        self.machine = Machine(**probe["machine"], identity=machine_identity(), gpu=gpu)
        files = {name: base64.b64encode(content).decode() for name, content in suite.files.items()}
        channel.call("receive_suite", name=suite.name, files=files)
        self.tests: list[str] = []
        self.cells: dict[str, Cell] = {}
        self.log = ""
        self._is_alive = False
        self._test = WHOLE_SUITE
        self._spent = 0.0
        self._facts: dict[str, Any] = {}
        self._samples: list[float] = []

    def launch(self) -> None:
        """Returns at once, so that a block's processes import their modules side by side."""
        self.cells, self.log = {}, ""
        self._channel.call("start", clear_l2=self._settings.clear_l2)

    def await_collection(self) -> None:
        self._is_alive, self._test, self._spent = True, WHOLE_SUITE, 0.0
        reply = self._ask(None, max(_START_SECONDS, self._settings.timeout))
        self.tests = reply["tests"] if reply else []
        for path, outcome in (reply["errors"] if reply else {}).items():
            self._close_cell(path, outcome)
        if not self.tests and not self.cells:
            self._close_cell(WHOLE_SUITE, {"status": "error", "reason": "it has no tests; name its files test_*.py"})

    def begin(self, test: str, following: str | None) -> bool:
        """Runs the test up to its `benchmark` call. False if it ended without reaching one."""
        if not self._is_alive:
            self._channel.call("start", clear_l2=self._settings.clear_l2)
            self.await_collection()
        if test not in self.tests:
            return False
        self._test, self._spent, self._samples = test, 0.0, []
        self._facts = self._ask({"op": "run", "test": test, "next": following}) or {}
        return bool(self._facts)

    def take_turn(self) -> bool:
        reply = self._ask({"op": "turn"})
        self._samples += reply["samples"] if reply else []
        return bool(reply)

    def profile(self) -> dict[str, Any] | None:
        return self._ask({"op": "profile"}, _PROFILE_SECONDS + self._settings.timeout)

    def finish(self) -> None:
        self._ask({"op": "finish"})

    @property
    def has_time_for_a_turn(self) -> bool:
        """A slow benchmark should not be pushed over its limit by our wish for more samples."""
        return self._spent + 2 * max(self._samples, default=0) < self._settings.timeout / 2

    def gpu_state(self) -> dict[str, Any]:
        return self._channel.call("gpu_state", uuid=self.machine.gpu.uuid) if self.machine.gpu else {}

    def stop(self) -> None:
        self.log += self._channel.call("stop")["log"]
        self._is_alive = False

    def _ask(self, request: dict[str, Any] | None, limit: float | None = None) -> dict[str, Any] | None:
        """The reply, or None when the test is over, in which case its cell is written."""
        limit, started = limit or self._settings.timeout, time.monotonic()
        reply = self._channel.call("ask", request=request, timeout=limit - self._spent)
        self._spent += time.monotonic() - started
        if reply["event"] not in ("finished", "died"):
            return reply
        if reply["event"] == "died" or reply.get("restart"):
            self.stop()
        if reply["status"] == "timeout":
            reply["reason"] = f"stopped after {format_seconds(limit)}; raise bench.timeout if it needs longer"
        elif reply["event"] == "died" and request is None:
            last = [line for line in self.log.splitlines() if line.strip()][-1:]
            reply["reason"] = ": ".join([reply["reason"], *(line.removeprefix("E ").strip()[:300] for line in last)])
        self._close_cell(self._test, reply)
        return None

    def _close_cell(self, test: str, outcome: dict[str, Any]) -> None:
        cell = _CELL.validate_python({**outcome, "duration": self._spent if "::" in test else 0})
        if cell.status == "skipped" and not self.machine.gpu and _ABOUT_A_GPU.search(cell.reason or ""):
            cell.reason = "no GPU"
        if cell.status == "ok" and self._samples:
            measured = {**self._facts, "runtime": median(self._samples), "samples": len(self._samples)}
            cell = _CELL.validate_python({**asdict(cell), **measured})
        self.cells[test] = cell
