"""The benchmark process: a pytest session that runs a test, or takes a turn, when it is told to.

Requests and replies are JSON lines on two inherited pipes:

    (start)      -> {"event": "collected", "tests": [...], "errors": {...}}
    run          -> {"event": "ready", ...} when the test calls `benchmark`, else "finished"
    turn         -> {"event": "turn", "samples": [...]}
    profile      -> {"event": "profile", ...}
    finish       -> {"event": "finished", "status": ..., "reason": ...}
"""

import contextlib
import ctypes
import json
import os
import re
import signal
import sys
from collections.abc import Callable
from typing import Any

import pytest
from pytest_benchmark.fixture import BenchmarkFixture

from .timer import Timer

_PR_SET_PDEATHSIG = 1
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|cannot allocate memory|bad_alloc", re.IGNORECASE)


class Session:
    def __init__(self, requests: int, replies: int, clear_l2: bool) -> None:
        self._requests, self._replies = os.fdopen(requests), os.fdopen(replies, "w", buffering=1)
        self._clear_l2 = clear_l2
        self._collection_errors: dict[str, dict[str, Any]] = {}
        self._outcome: dict[str, Any] = {}

    def _receive(self) -> dict[str, Any]:
        line = self._requests.readline()
        if not line:
            os._exit(0)
        request: dict[str, Any] = json.loads(line)
        return request

    def _send(self, event: str, **fields: Any) -> None:
        self._replies.write(json.dumps({"event": event, **fields}) + "\n")

    def take_over_timing(self) -> None:
        """Keep pytest-benchmark's fixture, markers and checks, and replace only its two timing loops."""

        def call(fixture: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return self._serve(fixture, Timer(function, (args, kwargs), clear_l2=self._clear_l2))

        def pedantic(fixture: Any, target: Callable[..., Any], **options: Any) -> Any:
            arguments = options.get("args") or (), options.get("kwargs") or {}
            return self._serve(
                fixture, Timer(target, arguments, options.get("setup"), options.get("teardown"), self._clear_l2)
            )

        BenchmarkFixture._raw, BenchmarkFixture._raw_pedantic = call, pedantic

    def _serve(self, fixture: Any, timer: Timer) -> Any:
        facts = timer.prepare()
        self._send("ready", uses_gpu=timer.uses_gpu, **facts)
        stats = fixture._make_stats(1)
        while (request := self._receive())["op"] != "finish":
            if request["op"] == "profile":
                from .profiling import profile

                self._send("profile", **profile(timer))
                continue
            samples = timer.turn()
            for sample in samples:
                stats.update(sample)
            self._send("turn", samples=samples)
        return timer.result

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:
            print(report.longreprtext, file=sys.__stderr__, flush=True)
            lines = [line[1:].strip() for line in report.longreprtext.splitlines() if line.startswith("E ")]
            reason = _skip_reason(report) if report.skipped else (lines or [report.longreprtext[-300:]])[-1]
            status = "skipped" if report.skipped else "error"
            self._collection_errors[report.nodeid or "."] = {"status": status, "reason": reason}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {item.nodeid: item for item in session.items}
        self._send("collected", tests=list(items), errors=self._collection_errors)
        while (request := self._receive())["op"] == "run":
            item = items[request["test"]]
            self._outcome = {"status": "ok"}
            item.ihook.pytest_runtest_protocol(item=item, nextitem=items.get(request["next"]))
            self._send("finished", **self._outcome)
        return True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Any:
        report = (yield).get_result()
        if fixture := (getattr(item, "funcargs", None) or {}).get("benchmark"):
            group = None if fixture.group is None else str(fixture.group)
            numbers = {str(key): value for key, value in fixture.extra_info.items() if _is_number(value)}
            self._outcome |= {
                "group": group,
                "reference": bool(fixture.extra_info.get("reference")),
                "extra_info": numbers,
            }
        if report.passed or self._outcome["status"] != "ok":
            return
        if report.skipped:
            self._outcome |= {"status": "skipped", "reason": _skip_reason(report)}
            return
        print(f"{item.nodeid}\n{report.longreprtext}", file=sys.__stderr__, flush=True)
        error = call.excinfo.value if call.excinfo else AssertionError(report.longreprtext)
        self._outcome |= classify(error, is_benchmark="benchmark" in getattr(item, "fixturenames", ()), phase=call.when)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def classify(error: BaseException, is_benchmark: bool, phase: str) -> dict[str, Any]:
    summary = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}".rstrip(": ")
    if "no kernel image is available" in str(error):
        return {"status": "skipped", "reason": "no code for this GPU"}
    if isinstance(error, AssertionError | pytest.fail.Exception):
        return {"status": "incorrect", "reason": summary}
    # After these a CUDA context or a heap can't be trusted, so the next test gets a new process.
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(summary) or "OutOfMemory" in type(error).__name__:
        return {"status": "oom", "reason": summary, "restart": True}
    status = "incorrect" if phase == "call" and not is_benchmark else "error"
    return {"status": status, "reason": summary, "restart": True}


def _skip_reason(report: pytest.CollectReport | pytest.TestReport) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail {report.wasxfail}".strip()
    return str(report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longrepr).removeprefix("Skipped: ")


def main() -> None:
    requests, replies, clear_l2, suite = sys.argv[1:]
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    for descriptor in (requests, replies):
        os.set_inheritable(int(descriptor), False)
    # If memory runs out, the kernel should pick this process and not the tool.
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")
    session = Session(int(requests), int(replies), clear_l2 == "1")
    session.take_over_timing()
    root = suite if os.path.isdir(suite) else os.path.dirname(suite)
    settings = os.path.join(root, "pytest.ini")
    options = ["-c", settings if os.path.exists(settings) else os.devnull, "--rootdir", root, "--confcutdir", root]
    options += ["-q", "-s", "-o", "addopts=", "-o", "python_files=test_*.py *_test.py bench_*.py"]
    for plugin in ("cacheprovider", "xdist", "randomly", "timeout", "hypothesispytest"):
        options += ["-p", f"no:{plugin}"]
    sys.exit(pytest.main([suite, *options], plugins=[session]))


if __name__ == "__main__":
    main()
