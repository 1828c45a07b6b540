"""Measures variants in blocks: one fresh process each, taking short turns, until every verdict is in."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from buildmatrix.errors import UnavailableError
from buildmatrix.execute.backends.channel import Channel
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.credentials import redact
from buildmatrix.execute.progress import say, step
from buildmatrix.execute.timing.driver import WHOLE_SUITE, BenchProcess
from buildmatrix.execute.timing.suite import Suite
from buildmatrix.judge.benchmarks import Measurements
from buildmatrix.judge.comparison import compare
from buildmatrix.results.folder import Run, RunFolder
from buildmatrix.results.records import GpuState, Process, Profile

LEAST_BLOCKS = 5  # for what is not compared: references, and variants with no base
MOST_PROCESSES = 8  # alive at once; each holds torch and a GPU context
TURNS = 8
TURNS_SECONDS = 1.0  # a slow benchmark takes fewer turns
MOST_PROFILES = 6
NO_GPU = "The recipe requires a GPU (bench.require_gpu), and there is none here. Run it on a machine with one."


class Bencher:
    def __init__(
        self, folder: RunFolder, run: Run, suite: Suite, connections: dict[str, Callable[[], Channel]], cache: Cache
    ) -> None:
        self._folder, self._run, self._suite, self._connections, self._cache = folder, run, suite, connections, cache
        self._open: dict[str, tuple[Channel, BenchProcess]] = {}
        self._random, self._seen = random.Random(), Measurements(run)

    def measure(self, only: set[str] | None = None, profile: bool = True) -> None:
        with ExitStack() as held:
            held.callback(self._keep_only, [])
            gpu = self._process(next(iter(self._connections))).machine.gpu
            if self._suite.settings.require_gpu and not gpu:
                raise UnavailableError(NO_GPU)
            held.enter_context(self._cache.locks.timing(gpu.uuid if gpu else None))
            while work := self._open_work():
                if self._is_out_of_time() and all(tests is not None for tests in work.values()):
                    say("The time budget is spent. What is undecided is reported as inconclusive.")
                    break
                for group in self._groups(work):
                    # Every variant gets one process, whatever the budget.
                    if not self._is_out_of_time() or any(work[key] is None for key in group):
                        self._run_block({key: work[key] for key in group}, only)
            if profile:
                self._profile_slowdowns()

    def _is_out_of_time(self) -> bool:
        spent = sum({process.block: process.block_seconds for process in self._run.processes}.values())
        return spent >= self._suite.settings.time_budget

    def _open_work(self) -> dict[str, set[str] | None]:
        """Variant to the tests that it still needs; None for one that has not run yet."""
        seen = self._seen
        usable = [key for key in self._connections if not seen.problem(key, WHOLE_SUITE)]
        started = {process.variant for process in self._run.processes}
        work = {
            key: {test for test in seen.tests(key) if 0 < len(seen.values(key, test, "runtime")) < LEAST_BLOCKS}
            for key in usable
        }
        for base, head in self._run.manifest.pairs:
            if base in work and head in work:
                undecided = seen.open_tests(base, head)
                work[base] |= undecided
                work[head] |= undecided
        return {key: tests if key in started else None for key, tests in work.items() if tests or key not in started}

    def _groups(self, work: dict[str, set[str] | None]) -> Iterator[list[str]]:
        """The two sides of a pair are always in one block."""
        pairs = [list(pair) for pair in self._run.manifest.pairs if pair[0] in work and pair[1] in work]
        alone = [[key] for key in work if not any(key in pair for pair in pairs)]
        group: list[str] = []
        for members in pairs + alone:
            if len({*group, *members}) > MOST_PROCESSES:
                yield group
                group = []
            group += [key for key in members if key not in group]
        yield group

    def _process(self, key: str) -> BenchProcess:
        if key not in self._open:
            with ExitStack() as undo:
                channel = undo.enter_context(closing(self._connections[key]()))
                self._open[key] = channel, BenchProcess(channel, self._suite)
                undo.pop_all()
        return self._open[key][1]

    def _keep_only(self, keys: list[str]) -> None:
        for key in [key for key in self._open if key not in keys]:
            self._open.pop(key)[0].close()

    def _shuffled(self, processes: list[BenchProcess]) -> list[BenchProcess]:
        return self._random.sample(processes, len(processes))

    def _run_block(self, work: dict[str, set[str] | None], only: set[str] | None) -> None:
        block = max((process.block for process in self._run.processes), default=0) + 1
        # Every process runs the same tests, so that none meets a benchmark with a different heap or cache.
        wanted = None if None in work.values() else {test for tests in work.values() for test in tests or ()}
        self._keep_only(list(work))
        processes = {key: self._process(key) for key in work}
        everyone, seen, started = list(processes.values()), self._seen, time.monotonic()
        still_open = "" if wanted is None else f", {len(wanted)} benchmark{'s' * (len(wanted) != 1)} open"
        with step(f"Measuring block {block}: {len(work)} process{'es' * (len(work) > 1)}{still_open}"):
            others = everyone[0].gpu_state().get("processes", 0)
            for process in self._shuffled(everyone):
                process.launch()
            for process in everyone:
                process.await_collection()
            plans = {
                process: [
                    t for t in process.tests if t in (wanted or only or process.tests) and not seen.problem(key, t)
                ]
                for key, process in processes.items()
            }
            state = {}
            for test in dict.fromkeys(test for plan in plans.values() for test in plan):
                self._run_test(test, plans)
                if any(process.cells[test].uses_gpu for process in everyone if test in process.cells):
                    state = everyone[0].gpu_state()  # now, before the clocks fall back to idle
            others = max(others, state.pop("processes", 0) - len(everyone))
            for process in everyone:
                process.stop()
        for key, process in processes.items():
            record = Process(
                variant=key,
                block=block,
                block_seconds=time.monotonic() - started,
                cells=process.cells,
                machine=process.machine,
                gpu_state=GpuState(other_processes=others, **state) if process.machine.gpu else None,
            )
            if any(cell.status not in ("ok", "skipped") for cell in process.cells.values()):
                name = f"{self._folder.variant_folder(key)}/bench-{block}.log"
                record.log = self._folder.write_text(name, redact(process.log))
            self._folder.add_process(record)
            self._run.processes.append(record)
            self._seen.add(record)

    def _run_test(self, test: str, plans: dict[BenchProcess, list[str]]) -> None:
        def following(process: BenchProcess) -> str | None:
            return next(iter(plans[process][plans[process].index(test) + 1 :]), None)

        runners = self._shuffled([process for process in plans if test in plans[process]])
        timing = [process for process in runners if process.begin(test, following(process))]
        deadline = time.monotonic() + TURNS_SECONDS * len(timing)
        for _ in range(TURNS):
            timing = [process for process in self._shuffled(timing) if process.take_turn()]
            if time.monotonic() > deadline or not all(process.has_time_for_a_turn for process in timing):
                break
        for process in timing:
            process.finish()

    def _profile_slowdowns(self) -> None:
        """In processes of their own, after all timing, since a profiler slows what it watches."""
        slower = [
            (delta.ratio or 1, delta.name, pair.base.entry, pair.head.entry)
            for pair in compare(self._run).pairs
            for delta in pair.of("runtime")
            if delta.verdict == "worse"
        ]
        for _, test, *sides in sorted(slower, key=lambda item: -item[0])[:MOST_PROFILES]:
            for entry in sides:
                if not self._run.profile_of(entry.key, test):
                    with step(f"Profiling {test} in {entry.label}"):
                        self._profile(entry.key, test)

    def _profile(self, key: str, test: str) -> None:
        self._keep_only([key])
        process = self._process(key)
        process.launch()
        process.await_collection()
        found = process.profile() if process.begin(test, None) else None
        process.stop()
        record = Profile(variant=key, benchmark=test, **found or {"note": "the process ended while it was profiled"})
        self._folder.add_profile(record)
        self._run.profiles.append(record)
