"""Puts a build's compiler calls in the order of time, and works out what the build would have cost cold."""

from buildmatrix.judge.costs.cold_builds import cold_costs
from buildmatrix.results.records import Build, Step
from buildmatrix.worker.build_result import Attempt, CompilerCall


def add_costs(build: Build, attempt: Attempt, command_id: str) -> None:
    """Fill in a record's steps and times. `command_id` is that of the command that made the attempt."""
    calls = sorted((call for call in [*attempt.commands, *attempt.trials] if call.ended), key=lambda call: call.started)
    build.steps = [_step(call, lanes, command_id) for call, lanes in zip(calls, _lanes(calls), strict=True)]
    build.spent = build.wall = attempt.ending.wall
    build.cpu = attempt.ending.cpu
    build.other_seconds = max(0, attempt.ending.wall - _busy_seconds(calls))
    build.other_cpu = max(0, attempt.ending.cpu - sum(call.cpu_seconds for call in calls if not call.reused))
    if not build.is_cold:
        build.wall, build.cpu, _, _ = cold_costs(build)


def _step(call: CompilerCall, lanes: int, command_id: str) -> Step:
    return Step(
        name=" ".join(call.sources),
        identity=call.identity,
        lanes=lanes,
        seconds=call.seconds,
        cpu=call.cpu_seconds,
        peak_memory=call.peak_memory,
        reused=call.reused,
        is_carried_over=call.reused and call.timed_by != command_id,
        earlier=(call.earlier[0], call.earlier[1]) if call.earlier else None,
    )


def _lanes(calls: list[CompilerCall]) -> list[int]:
    """Return for each call, given in the order of their starts, the most that ran at once while it did."""
    lanes = [1] * len(calls)
    running: list[int] = []
    for number, call in enumerate(calls):
        running = [*(other for other in running if calls[other].ended > call.started), number]
        for other in running:
            lanes[other] = max(lanes[other], len(running))
    return lanes


def _busy_seconds(calls: list[CompilerCall]) -> float:
    """Return the time during which any call ran."""
    busy = until = 0.0
    for call in calls:
        busy += max(0, call.ended - max(until, call.started))
        until = max(until, call.ended)
    return busy
