"""Times a function that may be called as often as we like: first call, memory, warm-up, and then a turn at a time."""

import math
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter

from ...protocol import Ready, Sampled
from ..gpu.device_timer import DeviceTimer
from .contention import ContentionWatch
from .stopwatch import Call, Sample, Stopwatch

TURN_SECONDS = 0.0025
WARM_UP_SECONDS = 0.01
# A sample is long enough to drown the clock's cost or, on a GPU, that of one synchronisation.
HOST_SAMPLE_SECONDS = 50e-6
GPU_SAMPLE_SECONDS = 1e-3
# When the timer asks for more turns.
LEAST_SECONDS = 0.04  # over which the machine's changes of speed even out
WANTED_CALLS = 50  # which show a cost that comes once in so many
WANTED_CALLS_SECONDS = 1.25  # but no more calls than fit in this at their fastest
MOST_SECONDS = 3.0
CALLS_AMID_STALLS = 220  # enough to tell a stall from a cost that recurs
SECONDS_AMID_STALLS = 0.3
SLOW_CALL_SECONDS = 1.0  # a call this long is too dear to spend on memory alone
_STEADY_TOLERANCE = 0.2  # two calls whose times are this close, as a share, show that no warm-up is going on
_SHORTEST_CALL_SECONDS = 1e-8  # stands in for a call that the clock could not see
_QUICKEST_LAUNCH_SECONDS = 3e-6  # with the wait for it
_TOO_LONG_TO_HOLD = "a call takes over a second, which is too long to repeat for it"


@dataclass(frozen=True)
class WarmUp:
    """The warm-up that a test asks for. It ends at whichever limit comes first."""

    calls: int
    seconds: float


class Timer:
    """Times one call over and over. Call `prepare`, and then `turn` any number of times."""

    def __init__(self, call: Call, stopwatch: Stopwatch, warm_up: WarmUp | None = None) -> None:
        self._call = call
        self._stopwatch = stopwatch
        self._asked_warm_up = warm_up
        self._first_call = 0.0
        self._is_warm = False
        self._calls_per_sample = 1
        self._timed_calls = 0
        self._timed_seconds = 0.0
        self._turns = 0
        self._fastest = math.inf
        self._device_timer: DeviceTimer | None = None

    @property
    def uses_gpu(self) -> bool:
        """Return whether the function may be using a GPU."""
        return self._stopwatch.uses_gpu

    def prepare(self) -> Ready:
        """Time the first call, measure the second call's memory, and warm up for the turns.

        After a slow first call the rest is left to the first turn, where the second call can serve as a sample too.
        """
        self._first_call = self._stopwatch.take_sample(self._call).elapsed
        self._stopwatch.note_answer()
        if self._first_call < SLOW_CALL_SECONDS or self._asked_warm_up:
            self._warm_up(self._stopwatch.take_sample(self._call, watch_memory=True))
        return self._facts()

    def turn(self) -> Sampled:
        """Return the samples that fit in one turn, of which there is at least one."""
        if not self._is_warm:
            watch = ContentionWatch()
            second = self._stopwatch.take_sample(self._call, watch_memory=True)
            if self._is_like_the_first(second):
                self._is_warm = True
                return self._reply([second], watch)
            self._warm_up(second)
        watch = ContentionWatch()
        deadline = perf_counter() + TURN_SECONDS
        samples = [self._stopwatch.take_sample(self._call, self._calls_per_sample)]
        while perf_counter() < deadline:
            samples.append(self._stopwatch.take_sample(self._call, self._calls_per_sample))
        return self._reply(samples, watch)

    def call_once(self) -> None:
        """Call the function, and wait for the GPU."""
        self._call.function(*self._call.args, **self._call.kwargs)
        self._stopwatch.synchronize()

    def _reply(self, samples: list[Sample], watch: ContentionWatch) -> Sampled:
        turn = self._stopwatch.describe_turn(samples, watch.stop())
        self._timed_calls += turn.calls
        self._timed_seconds += turn.seconds
        self._turns += 1
        self._fastest = min(self._fastest, *turn.samples)
        wants_more = self._wants_more(turn.may_hold_stalls)
        if timer := self._device_timer:
            turn = replace(turn, device_samples=timer.turn(), calls_per_device_sample=timer.calls_per_sample)
        return replace(turn, wants_more=wants_more, facts=self._facts())

    def _facts(self) -> Ready:
        obstacle = self._device_timer.obstacle if self._device_timer else _TOO_LONG_TO_HOLD
        return self._stopwatch.facts(self._first_call, obstacle)

    def _wants_more(self, may_hold_stalls: bool) -> bool:
        """Return whether the calls so far are too few for a steady mean, and more can be afforded."""
        calls = self._timed_calls
        # A test's own timer may stand still, and the turns must end all the same.
        seconds = max(self._timed_seconds, self._turns * TURN_SECONDS)
        if seconds < LEAST_SECONDS:
            return True
        if may_hold_stalls and calls < CALLS_AMID_STALLS and seconds < SECONDS_AMID_STALLS:
            return True
        return calls < WANTED_CALLS and calls * self._fastest < WANTED_CALLS_SECONDS and seconds < MOST_SECONDS

    def _is_like_the_first(self, second: Sample) -> bool:
        return math.isclose(second.elapsed, self._first_call, rel_tol=_STEADY_TOLERANCE)

    def _warm_up(self, second: Sample) -> None:
        """Call the function for a while, and choose from its speed how many calls make one sample."""
        self._is_warm = True
        if second.elapsed >= WARM_UP_SECONDS and self._is_like_the_first(second):
            fastest = second.elapsed
        else:
            fastest = self._fastest_of(math.inf, WARM_UP_SECONDS)
        if self._asked_warm_up:
            fastest = min(fastest, self._fastest_of(self._asked_warm_up.calls, self._asked_warm_up.seconds))
        fastest = max(fastest, _SHORTEST_CALL_SECONDS)
        if self._stopwatch.gpus and fastest < SLOW_CALL_SECONDS:
            self._start_device_timer(fastest)
        if self._stopwatch.is_host_work:
            # It is still waited for, in case it uses a stream that we cannot see. So one call says little of its speed.
            many = math.ceil(GPU_SAMPLE_SECONDS / fastest)
            if many > 1 and not self._stopwatch.has_own_timer:
                fastest = min(fastest, self._stopwatch.take_sample(self._call, many).elapsed / many)
                self._stopwatch.is_too_short_to_launch = fastest < _QUICKEST_LAUNCH_SECONDS
        if not self._stopwatch.clears_l2:
            wanted = GPU_SAMPLE_SECONDS if self._stopwatch.gpus else HOST_SAMPLE_SECONDS
            self._calls_per_sample = math.ceil(wanted / fastest)

    def _start_device_timer(self, runtime: float) -> None:
        call = partial(self._call.function, *self._call.args, **self._call.kwargs)
        self._device_timer = DeviceTimer(call, self._stopwatch.gpus, runtime, self._stopwatch.clears_l2)
        self._device_timer.look()
        self._stopwatch.is_host_work = self._device_timer.is_host_work

    def _fastest_of(self, most_calls: float, seconds: float) -> float:
        """Call the function until either limit is reached, and return the time of the fastest call."""
        deadline = perf_counter() + seconds
        fastest = math.inf
        calls = 0
        while calls == 0 or (calls < most_calls and perf_counter() < deadline):
            started = perf_counter()
            sample = self._stopwatch.take_sample(self._call)
            # A test's own timer may be too coarse to say how many calls fit in a sample.
            fastest = min(fastest, perf_counter() - started if self._stopwatch.has_own_timer else sample.elapsed)
            calls += 1
        return fastest
