"""Times the rounds of `benchmark.pedantic`, which pytest-benchmark's own loop goes on making.

That loop checks the arguments, and decides when the function, its set-up and its teardown are called. So a test gets
the calls that it gets anywhere else. We only supply what runs a round, and pause between two rounds when a turn ends.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from time import perf_counter
from typing import Any

from ...protocol import Sampled
from .contention import Contention, ContentionWatch
from .stopwatch import Call, Sample, Stopwatch
from .timer import TURN_SECONDS

_MOST_TURNS = 50  # turns grow longer where there would be more, since each costs a message
NO_CALLS_TO_HOLD = "benchmark.pedantic fixes the number of calls, and device time needs more"


class Rounds:
    """The rounds of one `pedantic` call. `end_turn` sends a turn's reply, and returns when the next may start."""

    def __init__(
        self, stopwatch: Stopwatch, warmup_rounds: int, rounds: int, end_turn: Callable[[Sampled], None]
    ) -> None:
        self._stopwatch = stopwatch
        self._warmup_rounds = warmup_rounds
        self._rounds = rounds
        self._end_turn = end_turn
        self._made = 0  # warm-up rounds included
        self._first_call: float | None = None

        # About the turn that is running.
        self._samples: list[Sample] = []
        self._watch = ContentionWatch()
        self._deadline = 0.0
        self._last_contention = Contention(worked_alone=False, waited=0)

    def run(self, call: Call, iterations: int) -> tuple[float, Any]:
        """Run the next round, and return its seconds and what its last call returned."""
        is_timed = self._made >= self._warmup_rounds
        if is_timed and not self._samples:
            self._watch = ContentionWatch()
            self._deadline = perf_counter() + TURN_SECONDS
        # Watching memory leaves the caches cold. That does least harm in a warm-up round, or else in the first.
        watch_memory = self._made == max(self._warmup_rounds - 1, 0)
        sample = self._stopwatch.take_sample(call, iterations, watch_memory)
        if self._made == 0 and iterations == 1:
            self._first_call = sample.elapsed
        if self._made == 0:
            self._stopwatch.note_answer()
        self._made += 1
        if is_timed:
            self._samples.append(sample)
            if self._rounds_left == 0:
                self._last_contention = self._watch.stop()
            elif self._is_turn_over():
                self._end_turn(self._reply(self._watch.stop()))
                self._samples = []
        return sample.elapsed, self._stopwatch.take_result()

    def last_turn(self) -> Sampled:
        """Return the reply for the turn that held the last round."""
        return self._reply(self._last_contention)

    @property
    def _rounds_left(self) -> int:
        return self._warmup_rounds + self._rounds - self._made

    def _is_turn_over(self) -> bool:
        return perf_counter() >= self._deadline and len(self._samples) >= math.ceil(self._rounds / _MOST_TURNS)

    def _reply(self, contention: Contention) -> Sampled:
        turn = self._stopwatch.describe_turn(self._samples, contention)
        facts = self._stopwatch.facts(self._first_call, NO_CALLS_TO_HOLD)
        return replace(turn, rounds_left=self._rounds_left, facts=facts)
