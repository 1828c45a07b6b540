"""Turns one process's turns at a benchmark into its runtime: the mean time of a call, without others' interference.

A median would hide a cost that only some calls pay. A plain mean would count each moment in which another program had
the processor. So time is left out only where there is reason to think that it was not the benchmark's own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from buildmatrix.worker.protocol import Sampled

# A cost that recurs within this many calls is in every stretch, so leaving some out does not hide it.
_STRETCH_CALLS = 50
_ONE_LEFT_OUT_IN = 4  # of the stretches that may hold stalls


@dataclass
class _Stretch:
    """Some turns in a row."""

    seconds: float = 0
    calls: int = 0
    may_hold_stalls: bool = False


def mean_runtime(turns: Sequence[Sampled]) -> float | None:
    """Return the seconds per call, or None if the turns hold no time at all."""
    if not any(turn.seconds > 0 for turn in turns):
        return None
    stretches = _stretches(turns)
    # Not every stall shows as a wait: a GPU's or a hypervisor's does not.
    doubtful = [stretch for stretch in stretches if stretch.may_hold_stalls]
    doubtful.sort(key=lambda stretch: stretch.seconds / stretch.calls, reverse=True)
    for stretch in doubtful[: len(doubtful) // _ONE_LEFT_OUT_IN]:
        stretches.remove(stretch)
    return sum(stretch.seconds for stretch in stretches) / sum(stretch.calls for stretch in stretches)


def by_one_clock(processes: Sequence[Sequence[Sampled]]) -> list[float | None]:
    """Return the runtimes of one block's processes. If one of them must be timed by the clock, all are.

    On a busy machine, processor time is less than the clock's, and a side that had it alone would seem faster.
    """
    if any(2 * sum(turn.may_hold_stalls for turn in turns) > len(turns) for turns in processes):
        return [mean_runtime([_on_the_clock(turn) for turn in turns]) for turns in processes]
    return [mean_runtime(turns) for turns in processes]


def _on_the_clock(turn: Sampled) -> Sampled:
    return replace(turn, samples=turn.on_the_clock, may_hold_stalls=True) if turn.on_the_clock else turn


def mean_device_time(turns: Sequence[Sampled]) -> float | None:
    """Return the GPU's seconds per call, or None if no turn has them. Another program's work on it is a stall."""
    on_device = [turn for turn in turns if turn.device_samples]
    return mean_runtime([Sampled(t.device_samples, t.calls_per_device_sample, may_hold_stalls=True) for t in on_device])


def _stretches(turns: Sequence[Sampled]) -> list[_Stretch]:
    typical = median(sample for turn in turns for sample in turn.samples)
    stretches = [_Stretch()]
    calls_left = sum(turn.calls for turn in turns)
    for turn in turns:
        if stretches[-1].calls >= _STRETCH_CALLS and calls_left >= _STRETCH_CALLS:
            stretches.append(_Stretch())
        stretch = stretches[-1]
        stretch.seconds += _without_waits(turn, typical) if turn.may_hold_stalls else turn.seconds
        stretch.calls += turn.calls
        stretch.may_hold_stalls |= turn.may_hold_stalls
        calls_left -= turn.calls
    return stretches


def _without_waits(turn: Sampled, typical: float) -> float:
    """Return a turn's seconds less its waits for a processor, which excuse only time beyond the typical call's.

    Threads also wait for each other, and a wait need not delay the result, so the whole of it can't be taken off.
    """
    beyond_typical = sum(max(0, sample - typical) for sample in turn.samples) * turn.calls_per_sample
    return turn.seconds - min(turn.waited, beyond_typical)
