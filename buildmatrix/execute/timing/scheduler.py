"""Measures variants block after block, until every verdict is in or the time budget is spent."""

import random
import time
from contextlib import ExitStack

from buildmatrix.errors import UnavailableError
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.credentials import redact
from buildmatrix.execute.disk_space import require_room
from buildmatrix.execute.progress import say, step
from buildmatrix.execute.timing.agenda import OVERTIME_BLOCKS, Agenda, BlockPlan, Grounds
from buildmatrix.execute.timing.block import Block
from buildmatrix.execute.timing.driver import Clock
from buildmatrix.execute.timing.pool import Connections, DriverPool
from buildmatrix.execute.timing.slowdowns import profile_slowdowns
from buildmatrix.execute.timing.suite import Suite
from buildmatrix.results.folder import Run, RunFolder
from buildmatrix.results.records import Process

NO_GPU = "The recipe requires a GPU (bench.require_gpu), and there is none here. Run it on a machine with one."
_ANNOUNCEMENTS = {
    Grounds.FAIR_SHARE: "Slow benchmarks used up the time budget. The quick ones still get their half of it.",
    Grounds.OVERTIME: f"Time is up. What reads over its budget gets overtime, of at most {OVERTIME_BLOCKS} blocks.",
}


class Scheduler:
    """Runs a suite on the variants in `connections`, and adds what it measures to the run and its folder.

    `clock` and `chance` are its only sources of time and of random order, so that a test can supply its own.
    """

    def __init__(
        self,
        folder: RunFolder,
        run: Run,
        suite: Suite,
        connections: Connections,
        cache: Cache,
        *,
        clock: Clock = time.monotonic,
        chance: random.Random | None = None,
    ) -> None:
        self._folder = folder
        self._run = run
        self._settings = suite.settings
        self._variants = list(connections)
        self._cache = cache
        self._clock = clock
        self._chance = chance or random.Random()
        self._pool = DriverPool(connections, suite, clock)

    def measure(self, only: set[str] | None = None, profile: bool = True) -> None:
        """Run the blocks that the run still lacks, of all tests or `only` some, and then profile its slowdowns."""
        with ExitStack() as held:
            held.callback(self._pool.close)
            first = self._variants[0]
            gpu = self._pool.switch_to([first])[first].machine.gpu
            if self._settings.require_gpu and not gpu:
                raise UnavailableError(NO_GPU)
            held.enter_context(self._cache.locks.timing(gpu.uuid if gpu else None))
            self._work_through(Agenda(self._run, self._variants, self._settings.time_budget, only))
            if profile:
                profile_slowdowns(self._folder, self._run, self._pool)

    def _work_through(self, agenda: Agenda) -> None:
        announcements = dict(_ANNOUNCEMENTS)
        while plans := agenda.next_round():
            for plan in plans:
                if agenda.may_start(plan):  # the blocks before it may have spent what was left
                    if plan.grounds in announcements:
                        say(announcements.pop(plan.grounds))
                    self._run_block(agenda, plan)
        if agenda.has_open_tests():
            say("The time budget is spent. What is undecided is reported as inconclusive.")

    def _run_block(self, agenda: Agenda, plan: BlockPlan) -> None:
        """Run a block and record its processes. One that had a failure keeps its log."""
        number = agenda.next_block_number()
        drivers = self._pool.switch_to(plan.variants)
        meant_to_run: dict[str, list[str]] = {}

        def choose_tests(key: str, collected: list[str]) -> list[str]:
            meant_to_run[key] = agenda.tests_to_run(plan, key, collected)
            return meant_to_run[key]

        started = self._clock()
        with step(_title(number, plan)):
            gpu_state = Block(drivers, self._clock, self._chance).run(choose_tests)
        seconds = self._clock() - started
        for key, driver in drivers.items():
            process = Process(
                variant=key,
                block=number,
                block_seconds=seconds,
                cells=driver.cells,
                machine=driver.machine,
                gpu_state=gpu_state if driver.machine.gpu else None,
                collected=[] if agenda.has_started(key) else meant_to_run.get(key, []),
            )
            if any(cell.status not in ("ok", "skipped") for cell in driver.cells.values()):
                require_room(self._cache.root)  # a full disk is not the variant's failure
                name = f"{self._folder.variant_folder(key)}/bench-{number}.log"
                process.log = self._folder.write_text(name, redact(driver.log))
            self._folder.add_process(process)
            agenda.add(process)


def _title(number: int, plan: BlockPlan) -> str:
    title = f"Measuring block {number}: {_counted(len(plan.variants), 'process', 'processes')}"
    if plan.grounds is Grounds.NEWCOMER or plan.tests is None:
        return title
    return f"{title}, {_counted(len(plan.tests), 'benchmark', 'benchmarks')} open"


def _counted(count: int, singular: str, plural: str) -> str:
    return f"{count} {singular if count == 1 else plural}"
