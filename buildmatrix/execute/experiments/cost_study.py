"""Runs some compiler commands of finished builds again: in pairs to time them, and alone to trace them."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from buildmatrix.atomic import write_atomically
from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.progress import step
from buildmatrix.judge.costs.build_cost import USABLE_MEMORY, BuildCosts
from buildmatrix.judge.costs.next_pairs import next_pairs
from buildmatrix.judge.costs.time_causes import (
    Grown,
    causes_inside,
    flag_causes,
    grown_commands,
    has_the_same_text,
    under_heads_name,
)
from buildmatrix.metrics import METRICS
from buildmatrix.results.folder import Run, RunFolder
from buildmatrix.results.records import Cause, Command, CostStudy, PairedTime
from buildmatrix.worker.protocol import AskRoom, TimeCompiles, Trace, TraceCompile

_MOST_TRACED = 3  # files of a gate. A matrix traces one for each variant
_TRACED_SHARE = 0.8  # of the growth
_MATRIX_TRACE_SECONDS, _MATRIX_TRACE_SHARE = 30, 0.1  # a trace may take either


class CostStudies:
    """Makes the studies of one run's build times. Each goes on from what the run folder or the cache has."""

    def __init__(self, run: Run, folder: RunFolder, cache: Cache, connect: Callable[[str], Channel]) -> None:
        self._run = run
        self._folder = folder
        self._cache = cache
        self._connect = connect
        self._channels: dict[str, Channel] = {}
        self._closing = ExitStack()
        self._traces: dict[tuple[str, int], Trace] = {}

    def of_a_pair(self, base: str, head: str, title: str, must_decide: bool) -> None:
        """Time the commands that set two builds apart, and find out why head's take longer if they do."""
        with self._studying(base, head) as study:
            costs = BuildCosts(self._run, base, head)
            if not costs.is_comparable:
                return
            if next_pairs(costs, 1, must_decide):
                with step(f"Timing the compiles of {title} beside the base's"):
                    while self._time_some(costs, base, head, must_decide):
                        study.causes = None
                        self._keep(study)
            work = costs.work()
            has_grown = work.low > 1 and work.ratio > 1 + METRICS["build_time"].notable / 2
            # The variants of a matrix have one source, so other targets or tools are the whole cause.
            old, new = ((build.tools, build.binary.targets.keys()) for build in (costs.base, costs.head))
            differs_by_an_axis = costs.kind == "run" and old != new
            if study.causes is None and has_grown and not differs_by_an_axis:
                with step(f"Tracing what grew in {title}"):
                    study.causes = list(self._causes_of_growth(costs, base, head))

    def of_the_baseline(self, key: str, title: str) -> None:
        """Trace a baseline's longest file."""
        with self._studying(None, key) as study:
            if study.causes is None:
                study.causes = []
                for longest in grown_commands(None, self._run.builds[key])[:1]:
                    if self._is_traceable(longest):
                        with step(f"Tracing the longest file of {title}"):
                            study.causes = causes_inside(longest, None, self._trace(key, longest.number))

    @contextmanager
    def _studying(self, base: str | None, head: str) -> Iterator[CostStudy]:
        study = self._run.study_of(base, head)
        if not study.times and study.causes is None:
            with suppress(OSError, ValueError):
                kept = CostStudy.model_validate_json(self._cache_file(study).read_bytes())
                study = kept.model_copy(update={"base": base, "head": head})
        self._run.studies[base, head] = study
        with self._cache.locks.building(), self._closing:
            self._channels.clear()
            yield study
        if study.times or study.failed or study.causes is not None:
            self._keep(study)
        else:
            del self._run.studies[base, head]

    def _cache_file(self, study: CostStudy) -> Path:
        return self._cache.folder("builds/studies") / f"{key_of(study.build_ids)}.json"

    def _keep(self, study: CostStudy) -> None:
        self._folder.add_study(study)
        write_atomically(self._cache_file(study), study.model_dump_json())

    def _channel(self, key: str) -> Channel:
        if key not in self._channels:
            self._channels[key] = self._closing.enter_context(closing(self._connect(key)))
        return self._channels[key]

    def _time_some(self, costs: BuildCosts, base: str, head: str, must_decide: bool) -> bool:
        """Time one round of pairs, each on a core of its own, and return whether there was any."""
        old, new = self._channel(base), self._channel(head)
        room = old.call(AskRoom())
        cores = sorted(set(room.cores).intersection(new.call(AskRoom()).cores), reverse=True)
        numbers = next_pairs(costs, len(cores), must_decide)
        if not numbers:
            return False
        partners = [costs.matching.partners[number] for number in numbers]
        needs = accumulate(
            costs.head.commands[number].peak_memory + costs.base.commands[partner].peak_memory
            for number, partner in zip(numbers, partners, strict=True)
        )
        fitting = sum(need <= USABLE_MEMORY * room.memory for need in needs)
        count = max(fitting, 1)
        requests = [TimeCompiles(commands[:count], cores[:count]) for commands in (partners, numbers)]
        if fitting:
            pool = ThreadPoolExecutor(1)
            beside = pool.submit(old.call, requests[0])
            pool.shutdown(wait=False)  # an interrupt must not wait for a compile
            after = new.call(requests[1])
            before = beside.result()
        else:
            before, after = old.call(requests[0]), new.call(requests[1])
        for number, partner, theirs, ours in zip(numbers, partners, before.seconds, after.seconds, strict=False):
            if theirs and ours:
                time = PairedTime(base=partner, head=number, base_seconds=theirs, head_seconds=ours)
                costs.study.times.append(time.model_copy(update={"shared_a_core": bool(fitting)}))
            else:
                costs.study.failed.append(number)
        return True

    def _causes_of_growth(self, costs: BuildCosts, base: str, head: str) -> Iterator[Cause]:
        grown = grown_commands(costs.base, costs.head_by_the_bases_clock())
        is_matrix = self._run.manifest.kind == "run"
        unexplained = _TRACED_SHARE * sum(each.seconds for each in grown)
        for each in grown[: 1 if is_matrix else _MOST_TRACED]:
            if unexplained <= 0:
                break
            unexplained -= each.seconds
            is_same_text = is_matrix
            is_same_compiler = costs.base.tools == costs.head.tools
            if is_same_compiler and self._is_traceable(each):
                old = None if each.twin is None else under_heads_name(self._trace(base, each.twin), each)
                new = self._trace(head, each.number)
                if new.headers and (old is None or old.headers):
                    is_same_text = old is not None and has_the_same_text(old, new)
                    if old is None or _targets(each.before) == _targets(each.command):
                        yield from causes_inside(each, old, new)
            if each.before and is_same_text and is_same_compiler and _targets(each.before) == _targets(each.command):
                yield from flag_causes(each)

    def _is_traceable(self, grown: Grown) -> bool:
        commands = [command for command in (grown.before, grown.command) if command]
        whole = sum(build.seconds or 0 for build in self._run.builds.values())
        most = max(_MATRIX_TRACE_SECONDS, _MATRIX_TRACE_SHARE * whole)
        is_affordable = self._run.manifest.kind != "run" or sum(command.seconds for command in commands) <= most
        return is_affordable and all(command.is_replayable and len(command.sources) == 1 for command in commands)

    def _trace(self, key: str, number: int) -> Trace:
        if (key, number) not in self._traces:
            self._traces[key, number] = self._channel(key).call(TraceCompile(number))
        return self._traces[key, number]


def _targets(command: Command | None) -> set[str]:
    return set(command.arch_seconds) if command else set()
