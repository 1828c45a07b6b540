"""The benchmark process: a pytest session that runs a test, or takes a turn, when it is told to.

It reads each `protocol.ProcessRequest` from one inherited pipe, and writes the reply to another. Its first line,
`Collected`, is sent without being asked for.
"""

import contextlib
import ctypes
import os
import re
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from ..protocol import (
    EXPECTED_FAILURE,
    AnyRequest,
    Collected,
    Finished,
    Message,
    Outcome,
    RunTest,
    read_request,
)
from .collection import Collection, pytest_arguments
from .fixture import TimedFixture
from .launch import LAUNCH_FILE, PROGRESS_FILE, Launch
from .names import Names
from .origins import Origins
from .parameters import positional_digests
from .startup import QuickStart

_PR_SET_PDEATHSIG = 1
_FIRST_TO_BE_KILLED = "1000"  # the highest oom_score_adj
_REASON_CHARACTERS = 300
_LARGEST_NUMBER = 1e300  # leaves out infinity, NaN, and integers that no float holds
_UNEXPECTED_PASSES = ("[XPASS(strict)]", "Unexpected success")  # pytest's words, and those for unittest
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|cannot allocate memory|bad_alloc", re.IGNORECASE)


class Session:
    """The pytest plugin that lets the host choose what runs. `requests` and `replies` are file descriptors."""

    def __init__(self, requests: int, replies: int, clear_l2: bool, launch: Launch, collection: Collection) -> None:
        self._requests = os.fdopen(requests, "rb")
        self._replies = os.fdopen(replies, "wb")
        self._clear_l2 = clear_l2
        self._launch = launch
        self._collection = collection
        self._names = Names(launch)
        self._origins = Origins(launch)
        self._collection_errors = _known_errors(launch)
        self._ending = Finished(Outcome("ok"))  # of the running test, as far as it is known

    def _receive(self) -> AnyRequest:
        line = self._requests.readline()
        if not line:
            os._exit(0)
        return read_request(line)

    def _send(self, reply: Message) -> None:
        self._replies.write(reply.to_line())
        self._replies.flush()

    def timed_fixture(self) -> TimedFixture:
        """Return the plugin that answers the host while a test is inside its `benchmark` call."""
        return TimedFixture(self._receive, self._send, self._clear_l2)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        """Note a file that was skipped or could not be imported."""
        if report.passed:
            return
        print(report.longreprtext, file=sys.__stderr__, flush=True)
        if report.skipped:
            outcome = Outcome("skipped", _skip_reason(report))
        else:
            outcome = Outcome("error", _last_error_line(report.longreprtext))
        self._collection_errors[self._names.of_file(report.nodeid)] = self._unless_lost(outcome)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        """Run the tests that the host names, in place of pytest's own loop."""
        collected = [*session.items, *self._collection.deselected]
        items = dict(zip(self._names.of_tests([item.nodeid for item in collected]), collected, strict=True))
        deselected = set(self._collection.deselected) - set(session.items)
        foreign = self._origins.objection()
        digests = positional_digests(session.items)  # before any test can change the objects
        lacking = {name: fixture for name, item in items.items() if (fixture := _missing_fixture(item))}
        self._send(Collected(list(items), self._collection_errors, lacking))
        while isinstance(request := self._receive(), RunTest):
            item = items[request.test]
            following = items.get(request.following) if request.following else None
            if foreign:
                self._send(Finished(Outcome("error", foreign)))
            elif item in deselected:
                self._send(Finished(Outcome("skipped", "a conftest.py or a plugin deselects it")))
            else:
                finished = self._run(item, None if following in deselected else following)
                self._send(replace(finished, parameters=digests.get(item)))
        session.testsfailed = 0  # the host has those, so that the exit code tells only of what goes wrong from here on
        return True

    def _run(self, item: pytest.Item, following: pytest.Item | None) -> Finished:
        """Run one test, and return how it ended. With code that is not this variant's, that is an error."""
        self._ending = Finished(Outcome("ok"))
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        module = getattr(item, "module", None)
        if foreign := self._origins.objection(vars(module).values() if module else ()):
            return replace(self._ending, outcome=Outcome("error", foreign, needs_new_process=True))
        return replace(self._ending, outcome=self._unless_lost(self._ending.outcome))

    def _unless_lost(self, outcome: Outcome) -> Outcome:
        """Return the outcome, but an error for a skip or a wrong answer that a lost artifact may have caused."""
        if self._launch.lost_artifacts and outcome.status in ("skipped", "incorrect"):
            return replace(_lost(self._launch), needs_new_process=outcome.needs_new_process)
        return outcome

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Any:
        """Note how a test's set-up, call or teardown went. The first failure gives the outcome, or else a skip."""
        report = (yield).get_result()
        self._ending = replace(self._ending, is_benchmark="benchmark" in getattr(item, "fixturenames", ()))
        if fixture := (getattr(item, "funcargs", None) or {}).get("benchmark"):
            self._ending = replace(
                self._ending,
                group=None if fixture.group is None else str(fixture.group),
                reference=bool(fixture.extra_info.get("reference")),
                extra_info={str(key): value for key, value in fixture.extra_info.items() if _is_number(value)},
            )
        so_far = self._ending.outcome.status
        is_graver = so_far == "ok" or (so_far == "skipped" and report.failed)
        if report.passed or _is_unexpected_pass(report) or not is_graver:
            return
        if report.skipped and hasattr(report, "wasxfail") and call.excinfo:
            outcome = Outcome("skipped", _expected_failure(report, call.excinfo.value))
        elif report.skipped:
            outcome = Outcome("skipped", _skip_reason(report))
        else:
            print(f"{item.nodeid}\n{report.longreprtext}", file=sys.__stderr__, flush=True)
            error = call.excinfo.value if call.excinfo else AssertionError(report.longreprtext)
            outcome = classify(error, is_benchmark="benchmark" in getattr(item, "fixturenames", ()), phase=call.when)
        self._ending = replace(self._ending, outcome=outcome)


def _known_errors(launch: Launch) -> dict[str, Outcome]:
    """Return what is known to be wrong before anything is imported, by the name of the file or "." for the suite."""
    errors = {
        os.path.relpath(path, launch.folder): Outcome("error", f"importing it ended the process ({ending})")
        for path, ending in launch.fatal_files.items()
    }
    if launch.lost_artifacts:
        errors["."] = _lost(launch)
    return errors


def _missing_fixture(item: pytest.Item) -> str | None:
    """Return a fixture that a test asks for and nothing defines. pytest would say so only on running the test."""
    wanted = getattr(item, "_fixtureinfo", None)
    if wanted is None or any(mark.name in ("skip", "skipif", "xfail") for mark in item.iter_markers()):
        return None
    given = {"request", *wanted.name2fixturedefs, *getattr(getattr(item, "callspec", None), "params", ())}
    return next((name for name in wanted.names_closure if name not in given), None)


def _lost(launch: Launch) -> Outcome:
    lost = ", ".join(launch.lost_artifacts)
    return Outcome("error", f"{lost} is gone from the cached build. Run `buildmatrix clean --yes`, and try again")


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _LARGEST_NUMBER


def _is_unexpected_pass(report: pytest.TestReport) -> bool:
    """Tell whether pytest fails a test only because it passed, which it was marked not to."""
    return report.failed and report.longreprtext.startswith(_UNEXPECTED_PASSES)


def _expected_failure(report: pytest.TestReport, error: BaseException) -> str:
    """Return why an xfail has no result, with what failed."""
    if isinstance(error, pytest.xfail.Exception):  # nothing ran that could fail
        return _skip_reason(report)
    return f"{_skip_reason(report)} ({_summary(error)})"


def _summary(error: BaseException) -> str:
    message = " ".join(str(error).split())[:_REASON_CHARACTERS]
    return f"{type(error).__name__}: {message}".rstrip(": ")


def classify(error: BaseException, is_benchmark: bool, phase: str) -> Outcome:
    """Return the outcome of a test that raised this error in this phase: "setup", "call" or "teardown"."""
    summary = _summary(error)
    if "no kernel image is available" in str(error):
        return Outcome("skipped", "no code for this GPU")
    if isinstance(error, AssertionError | pytest.fail.Exception):
        return Outcome("incorrect", summary)
    # After these a CUDA context or a heap can't be trusted, so the next test gets a new process.
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(summary) or "OutOfMemory" in type(error).__name__:
        return Outcome("oom", summary, needs_new_process=True)
    if phase == "call" and not is_benchmark:
        return Outcome("incorrect", summary, needs_new_process=True)
    return Outcome("error", summary, needs_new_process=True)


def _last_error_line(traceback: str) -> str:
    """Return the last line that pytest marked with "E", or else the end of the text."""
    marked = [line.removeprefix("E").strip() for line in traceback.splitlines() if line.startswith("E ")]
    return marked[-1] if marked else traceback[-_REASON_CHARACTERS:]


def _skip_reason(report: pytest.CollectReport | pytest.TestReport) -> str:
    if hasattr(report, "wasxfail"):
        return f"{EXPECTED_FAILURE} {report.wasxfail}".strip()
    if isinstance(report.longrepr, tuple):
        _path, _line, reason = report.longrepr
    else:
        reason = str(report.longrepr)
    return reason.removeprefix("Skipped: ")


def main() -> None:
    """Run the session with the arguments that the supervisor gives."""
    requests, replies, l2_handling, folder = sys.argv[1:]
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)  # die with the agent
    for descriptor in (requests, replies):
        os.set_inheritable(int(descriptor), False)
    # If memory runs out, the kernel should pick this process and not the tool.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write(_FIRST_TO_BE_KILLED)
    launch = Launch.read(Path(folder, LAUNCH_FILE))
    collection = Collection(launch, Path(folder, PROGRESS_FILE))
    session = Session(int(requests), int(replies), l2_handling == "clear-l2", launch, collection)
    sys.exit(
        pytest.main(pytest_arguments(launch), plugins=[session, collection, session.timed_fixture(), QuickStart()])
    )


if __name__ == "__main__":
    main()
