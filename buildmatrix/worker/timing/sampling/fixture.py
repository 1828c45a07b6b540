"""Takes over the timing of pytest-benchmark's `benchmark` fixture, and keeps its markers, checks and statistics."""

from collections.abc import Callable
from typing import Any

import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from pytest_benchmark.timers import default_timer

from ...protocol import AnyRequest, FinishTest, Message, Profiled, Sampled, TakeProfile
from .pedantic import NO_CALLS_TO_HOLD, Rounds
from .stopwatch import Call, Stopwatch
from .survey import Surveyor
from .timer import Timer, WarmUp

_PLAIN_PEDANTIC = BenchmarkFixture._raw_pedantic
_NO_CALLS_TO_PROFILE = "benchmark.pedantic fixes the number of calls, and a profile needs more"


class TimedFixture:
    """The pytest plugin that answers the host from inside a test's `benchmark` call."""

    def __init__(self, receive: Callable[[], AnyRequest], send: Callable[[Message], None], clear_l2: bool) -> None:
        self._receive = receive
        self._send = send
        self._clear_l2 = clear_l2
        self._is_finishing = False  # the host gives the running test no more turns
        self.survey: Surveyor | None = None  # takes the place of timing, while it is set

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Replace the fixture's two ways of timing, and undo a project's settings that switch benchmarks off."""

        def call(fixture: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return self.call(fixture, Call(function, args, kwargs))

        def pedantic(fixture: Any, target: Callable[..., Any], **options: Any) -> Any:
            return self.pedantic(fixture, target, options)

        BenchmarkFixture._raw = call
        BenchmarkFixture._raw_pedantic = pedantic
        settings = vars(session.config)["_benchmarksession"]
        settings.skip = False
        settings.disabled = False

    def call(self, fixture: Any, call: Call) -> Any:
        """Serve `benchmark(function)` for as many turns as the host gives, and return the function's result."""
        if self.survey:
            seconds, result = self.survey.run(call)
            fixture._make_stats(1).update(seconds)
            return result
        stopwatch = self._stopwatch(fixture)
        warm_up = WarmUp(fixture._warmup, fixture._max_time) if fixture._warmup else None
        timer = Timer(call, stopwatch, warm_up)
        self._send(timer.prepare())
        seconds_per_call = []
        while not isinstance(request := self._receive(), FinishTest):
            if isinstance(request, TakeProfile):
                from .profiling import profile  # a process that only times does not load it

                self._send(profile(timer))
            else:
                turn = timer.turn()
                seconds_per_call += turn.samples
                self._send(turn)
        stats = fixture._make_stats(1)  # the test may read benchmark.stats afterwards
        for seconds in seconds_per_call or timer.turn().samples:
            stats.update(seconds)
        return stopwatch.take_result()

    def pedantic(self, fixture: Any, target: Callable[..., Any], options: dict[str, Any]) -> Any:
        """Serve `benchmark.pedantic(target, **options)`, and return its result. All its rounds run, turns or not."""
        fixture.disabled = False
        if self.survey:
            fixture._make_runner = _runner_maker(self.survey.run_round)
            return _PLAIN_PEDANTIC(fixture, target, **options)
        stopwatch = self._stopwatch(fixture)
        rounds = Rounds(stopwatch, options["warmup_rounds"], options["rounds"], self._reply_and_await_turn)
        fixture._make_runner = _runner_maker(rounds.run)
        self._is_finishing = False
        self._reply_and_await_turn(stopwatch.facts(None, NO_CALLS_TO_HOLD))
        result = _PLAIN_PEDANTIC(fixture, target, **options)
        self._reply_and_await_turn(rounds.last_turn())
        while not self._is_finishing:
            self._reply_and_await_turn(Sampled([], rounds_left=0))
        return result

    def _reply_and_await_turn(self, reply: Message) -> None:
        """Answer the host, and wait until it gives a turn or finishes the test. After that, do nothing."""
        if self._is_finishing:
            return
        self._send(reply)
        while isinstance(request := self._receive(), TakeProfile):
            self._send(Profiled({}, {}, _NO_CALLS_TO_PROFILE))
        self._is_finishing = isinstance(request, FinishTest)

    def _stopwatch(self, fixture: Any) -> Stopwatch:
        own_timer = None if fixture._timer is default_timer else fixture._timer
        return Stopwatch(self._clear_l2, fixture._disable_gc, own_timer)


def _runner_maker(run: Callable[[Call, int], tuple[float, Any]]) -> Callable[..., Any]:
    """Return what pytest-benchmark's loop of rounds calls, given a function that returns a round's time and result."""

    def make_runner(function: Callable[..., Any], args: Any, kwargs: Any) -> Callable[[range | None], Any]:
        def runner(iterations: range | None) -> Any:
            if iterations is None:
                return run(Call(function, args, kwargs), 1)
            seconds, _result = run(Call(function, args, kwargs), len(iterations))
            return seconds

        return runner

    return make_runner
