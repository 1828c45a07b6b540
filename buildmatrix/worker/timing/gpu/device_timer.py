"""Takes a benchmark's device time: what the GPU spends on a call, however long the host takes to launch it.

Each GPU's stream is held up, calls are queued behind the hold between two events, and then the hold ends. So the GPU
runs them back to back. The hold ends by itself, and a sample counts only if it lasted until all was queued.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import perf_counter

from .gpus import GpuInUse

MOST_CALLS = 32  # behind one hold; more could fill the GPU's queue
SYNCHRONISES = "it waits for the GPU inside the call, or queues more than the GPU can hold"
ELSEWHERE = "part of its work is on another stream, which the call does not both fork and join"
_SAMPLE_SECONDS = 2e-3
_TURN_SECONDS = 2e-3
_LEAST_HOLD_SECONDS = 200e-6
_PATIENCE_SECONDS = 0.05  # a hold this long outlasts the time that other programs take the processor for
_GROWTH = 3
_LOOKS = 3
# Two events with nothing between them are this far apart at most, beyond what they were seen to be.
_EVENT_JITTER_SECONDS = 1.5e-6
_SHORTEST_KERNEL_SECONDS = 0.1e-6
_UNSEEN_FACTOR = 1.5
_SYNCHRONISATION_SECONDS = 30e-6


@dataclass(frozen=True)
class _Held:
    """The seconds that some calls took behind a hold."""

    on_device: float
    queueing: float


class DeviceTimer:
    """Times one call on these GPUs. `runtime` is about what one call takes, with the wait for them."""

    def __init__(self, call: Callable[[], object], gpus: Sequence[GpuInUse], runtime: float, clear_l2: bool) -> None:
        self._call = call
        self._gpus = gpus
        self._clear_l2 = clear_l2
        self._batch = max(1, min(MOST_CALLS, int(_SAMPLE_SECONDS / runtime)))
        self._hold = _LEAST_HOLD_SECONDS
        self.calls_per_sample = 1 if clear_l2 else self._batch
        self.obstacle: str | None = None  # why device time cannot be taken
        self.is_host_work = False

    def look(self) -> None:
        """Find out whether the call queues work at all, and whether that can be timed."""
        self._behind_a_hold(0, 0, self._clear_l2)  # the first loads the hold's kernel, which takes the host a while
        unheld = [self._unheld() for _ in range(_LOOKS if self._batch > 1 else 1)]
        launch, whole = map(min, zip(*unheld, strict=True))
        self._hold += 2 * launch
        # Work that does not wait for the current stream is over before this hold is, and so shows in no event.
        held = self._patiently(self._batch, clear_l2=False, at_least=whole)
        if held is None:
            self.obstacle = SYNCHRONISES
        elif all(ended - launched > self._longest_wait(launched, held.on_device) for launched, ended in unheld):
            self.obstacle = ELSEWHERE
        elif empty := self._patiently(0, clear_l2=False):
            least = max(_EVENT_JITTER_SECONDS, self._batch * _SHORTEST_KERNEL_SECONDS)
            self.is_host_work = held.on_device - empty.on_device < least
        if self._clear_l2:
            self._hold = _LEAST_HOLD_SECONDS + 2 * launch / self._batch

    def turn(self) -> list[float]:
        """Return the samples of one turn, in seconds per call. There are none once device time cannot be taken."""
        samples: list[float] = []
        deadline = perf_counter() + _TURN_SECONDS
        while not (self.obstacle or self.is_host_work) and (not samples or perf_counter() < deadline):
            if held := self._patiently(self.calls_per_sample, self._clear_l2):
                samples.append(held.on_device / self.calls_per_sample)
            else:
                self.obstacle = SYNCHRONISES
        return [] if self.obstacle else samples

    def _longest_wait(self, launch: float, on_device: float) -> float:
        """Return how long a batch may go on after its launch, with no hold, if the events saw all of its work."""
        last_call = _UNSEEN_FACTOR * on_device / self._batch
        backlog = max(0, _UNSEEN_FACTOR * on_device - last_call - launch)
        return backlog + last_call + launch / self._batch + _SYNCHRONISATION_SECONDS

    def _unheld(self) -> tuple[float, float]:
        """Return the seconds that a batch takes to launch, and to end."""
        started = perf_counter()
        for _ in range(self._batch):
            self._call()
        launched = perf_counter()
        self._synchronize()
        return launched - started, perf_counter() - started

    def _patiently(self, calls: int, clear_l2: bool, at_least: float = 0) -> _Held | None:
        """Time the calls behind ever longer holds, and return None if none lasts until they are queued."""
        hold = self._hold + at_least
        while (held := self._behind_a_hold(hold, calls, clear_l2)) is None:
            if hold > max(_PATIENCE_SECONDS, self._hold):
                return None
            hold *= _GROWTH
        # One stall should not make every later sample slow.
        self._hold = min(hold, max(self._hold, 2 * held.queueing))
        return held

    def _behind_a_hold(self, seconds: float, calls: int, clear_l2: bool) -> _Held | None:
        started = perf_counter()
        for gpu in self._gpus:
            gpu.hold(seconds)
            if clear_l2:
                gpu.clear_l2()
        starts = [(gpu, gpu.record()) for gpu in self._gpus]
        for _ in range(calls):
            self._call()
        spans = [(gpu, start, gpu.record()) for gpu, start in starts]
        queueing = perf_counter() - started
        has_lasted = not any(gpu.has_reached(start) for gpu, start in starts)
        self._synchronize()
        on_device = max([gpu.seconds_between(start, end) for gpu, start, end in spans])
        return _Held(on_device, queueing) if has_lasted else None

    def _synchronize(self) -> None:
        for gpu in self._gpus:
            gpu.synchronize()
