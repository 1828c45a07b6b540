"""The benchmark process: a pytest session that runs a test, or takes a turn, when it is told to.

It reads each `protocol.ProcessRequest` from one inherited pipe, and writes the reply to another. Its first line,
`Collected`, is sent without being asked for.
"""

import contextlib
import ctypes
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from ..building.watching import SEARCHING_VARIABLE
from ..protocol import (
    AnyRequest,
    Collected,
    Finished,
    Message,
    Outcome,
    RunTest,
    SurveyTest,
    read_request,
)
from .collection import CollectingPlugin, pytest_arguments
from .errors import REASON_CHARACTERS, classify, summary
from .forking.observing import StartWatch
from .gpu.devices import free_cached_memory, gpus_in_use, unchecked_failure
from .isolation.launch import LAUNCH_FILE, PROGRESS_FILE, Launch
from .isolation.origins import Origins
from .names import Names
from .parameters import positional_digests
from .sampling.answers import answer_file
from .sampling.fixture import TimedFixture
from .sampling.survey import Surveyor
from .searches import mark_searches
from .seeding import Seeding
from .startup import QuickStart

_PR_SET_PDEATHSIG = 1
_FIRST_TO_BE_KILLED = "1000"  # the highest oom_score_adj
_LARGEST_NUMBER = 1e300  # leaves out infinity, NaN, and integers that no float holds
_UNEXPECTED_PASSES = ("[XPASS(strict)]", "Unexpected success")  # pytest's words, and those for unittest


class Session:
    """The pytest plugin that lets the host choose what runs. `requests` and `replies` are file descriptors."""

    def __init__(self, requests: int, replies: int, clear_l2: bool, folder: Path) -> None:
        launch = Launch.read(folder / LAUNCH_FILE)
        self._scratch = folder.parent  # the agent's, which outlasts this process
        self._start_watch = None if "torch" in sys.modules else StartWatch(launch.own_code["own"])
        self._requests = os.fdopen(requests, "rb")
        self._replies = os.fdopen(replies, "wb")
        self._fixture = TimedFixture(self._receive, self._send, clear_l2)
        self._seeding = Seeding()
        self._launch = launch
        self._collection = CollectingPlugin(launch, folder / PROGRESS_FILE)
        self._names = Names(launch)
        self._origins = Origins(launch)
        self._collection_errors = _known_errors(launch)
        self._ending = Finished(Outcome("ok"))  # of the running test, as far as it is known
        self._is_spoiled = False  # CUDA has failed in this process, and may go on failing

    def _receive(self) -> AnyRequest:
        line = self._requests.readline()
        if not line:
            os._exit(0)
        return read_request(line)

    def _send(self, reply: Message) -> None:
        self._replies.write(reply.to_line())
        self._replies.flush()

    def run(self) -> int:
        """Run pytest with this plugin and its helpers, and return its exit code."""
        plugins = [self, self._collection, self._fixture, self._seeding, QuickStart()]
        return pytest.main(pytest_arguments(self._launch), plugins=plugins)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Any:
        """Keep it from the watcher that pytest looks at every file of a folder, only to see whether it is a test."""
        if not isinstance(collector, pytest.File | pytest.Class):
            os.environ[SEARCHING_VARIABLE] = "1"
        yield
        os.environ.pop(SEARCHING_VARIABLE, None)

    def pytest_collectstart(self) -> None:
        """Let the watcher see all that a file does as it is imported, even while a folder is being collected."""
        os.environ.pop(SEARCHING_VARIABLE, None)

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
        start_key = self._start_watch.finish(self._scratch) if self._start_watch else None
        self._send(Collected(list(items), self._collection_errors, lacking, start_key, not self._start_watch))
        while isinstance(request := self._receive(), RunTest | SurveyTest):
            item = items[request.test]
            following = items.get(request.following) if request.following else None
            if foreign:
                self._send(Finished(Outcome("error", foreign)))
            elif item in deselected:
                self._send(Finished(Outcome("skipped", "a conftest.py or a plugin deselects it")))
            else:
                self._seeding.start_test(request.test)
                self._fixture.survey = survey = self._survey_for(request)
                finished = self._run(item, None if following in deselected else following)
                if not finished.outcome.needs_new_process:
                    free_cached_memory()
                finished = replace(finished, has_context=bool(gpus_in_use()), parameters=digests.get(item))
                self._send(replace(finished, surveyed=survey.findings() if survey else None))
        session.testsfailed = 0  # the host has those, so that the exit code tells only of what goes wrong from here on
        return True

    def _survey_for(self, request: RunTest | SurveyTest) -> Surveyor | None:
        if isinstance(request, RunTest):
            return None
        return Surveyor(answer_file(self._scratch, request.test) if request.keeps_answer else None)

    def _run(self, item: pytest.Item, following: pytest.Item | None) -> Finished:
        """Run one test, and return how it ended. With code that is not this variant's, that is an error."""
        self._ending = Finished(Outcome("ok"))
        item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        module = getattr(item, "module", None)
        if foreign := self._origins.objection(vars(module).values() if module else ()):
            return replace(self._ending, outcome=Outcome("error", foreign, needs_new_process=True))
        outcome = self._unless_lost(self._ending.outcome)
        return replace(self._ending, outcome=replace(outcome, needs_new_process=True) if self._is_spoiled else outcome)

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
        # A launch that failed unchecked is the cause of whatever else went wrong, and must not reach the next test.
        if failure := unchecked_failure():
            self._is_spoiled = True
            has_raised = call.excinfo and not call.excinfo.errisinstance((AssertionError, pytest.fail.Exception))
            if so_far == "ok" and not (has_raised or report.skipped):
                print(f"{item.nodeid}\n{failure}", file=sys.__stderr__, flush=True)
                self._ending = replace(self._ending, outcome=classify(failure, is_benchmark=True, phase=call.when))
                return
        is_graver = so_far == "ok" or (so_far == "skipped" and report.failed and not self._is_spoiled)
        if report.passed or _is_unexpected_pass(report) or not is_graver:
            return
        if report.skipped and hasattr(report, "wasxfail") and call.excinfo:
            outcome = Outcome("skipped", _expected_failure(report, call.excinfo.value), skip="expected failure")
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
    return f"{_skip_reason(report)} ({summary(error)})"


def _last_error_line(traceback: str) -> str:
    """Return the last line that pytest marked with "E", or else the end of the text."""
    marked = [line.removeprefix("E").strip() for line in traceback.splitlines() if line.startswith("E ")]
    return marked[-1] if marked else traceback[-REASON_CHARACTERS:]


def _skip_reason(report: pytest.CollectReport | pytest.TestReport) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail {report.wasxfail}".strip()
    if isinstance(report.longrepr, tuple):
        _path, _line, reason = report.longrepr
    else:
        reason = str(report.longrepr)
    return reason.removeprefix("Skipped: ")


def main() -> None:
    """Run the session with the arguments that the supervisor gives."""
    mark_searches()
    requests, replies, l2_handling, folder = sys.argv[1:]
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)  # die with the agent
    for descriptor in (requests, replies):
        os.set_inheritable(int(descriptor), False)
    # If memory runs out, the kernel should pick this process and not the tool.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write(_FIRST_TO_BE_KILLED)
    sys.exit(Session(int(requests), int(replies), l2_handling == "clear-l2", Path(folder)).run())


if __name__ == "__main__":
    main()
