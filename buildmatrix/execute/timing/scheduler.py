"""Measures variants block after block, until every verdict is in or the time budget is spent."""

import random
import time
from contextlib import ExitStack
from pathlib import Path

from buildmatrix.execute.cache import Cache
from buildmatrix.execute.disk_space import require_room
from buildmatrix.execute.progress import say, step
from buildmatrix.execute.timing.agenda import OVERTIME_BLOCKS, Agenda, BlockPlan, Grounds
from buildmatrix.execute.timing.block import Block, ChooseTests, CollisionError, Failure
from buildmatrix.execute.timing.gpu_fit import Misfit, misfit_of
from buildmatrix.execute.timing.processes.driver import Clock, VariantDriver
from buildmatrix.execute.timing.processes.parents import ParentPlan
from buildmatrix.execute.timing.processes.pool import Connections, DriverPool
from buildmatrix.execute.timing.processes.runtime import by_one_clock
from buildmatrix.execute.timing.required_gpu import unusable_gpu
from buildmatrix.execute.timing.slowdowns import profile_slowdowns
from buildmatrix.execute.timing.suites.suite import Suite
from buildmatrix.execute.timing.surveys import survey
from buildmatrix.results.folder import Run, RunFolder
from buildmatrix.results.records import Cell, GpuState, Process
from buildmatrix.worker.protocol import Outcome

_COLLISION = (
    "A process may have failed because another held a port, a lock, memory or a device. "
    "The block is thrown away, and the processes run one at a time."
)
_FORKS_FAIL = "Forks failed where fresh processes did not. The block is thrown away, and the next ones start afresh."
_EXCLUSIVE = "The GPU is in exclusive mode, so the processes run one at a time."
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
        # Whether a block's processes run one at a time, since they collide or cannot take turns.
        self._runs_alone = suite.settings.command is not None
        self._own_failures: set[Failure] = set()  # they looked like collisions, and happened alone too
        self._misfits: dict[str, Misfit | None] = {}
        self._orders_due: dict[frozenset[str], list[str]] = {}  # for the next such block of these variants

    def measure(self, only: set[str] | None = None, profile: bool = True, meeting_place: Path | None = None) -> None:
        """Run the blocks that the run still lacks, of all tests or `only` some, and then look into what they found.

        Without a `meeting_place`, no processes share a parent.
        """
        with ExitStack() as held:
            held.callback(self._pool.close)
            first = self._variants[0]
            gpu = self._drivers_of([first])[first].machine.gpu
            held.enter_context(self._cache.locks.timing(gpu.uuid if gpu else None))
            # `compare` may hold a matrix's times against another run's.
            parents = ParentPlan(meeting_place, may_last=self._run.manifest.kind == "gate")
            self._work_through(Agenda(self._run, self._variants, self._settings.time_budget, only), parents)
            if not self._settings.command:
                survey(self._folder, self._run, self._pool, self._variants)
            if profile and not self._settings.command:
                profile_slowdowns(self._folder, self._run, self._pool)

    def _drivers_of(self, keys: list[str]) -> dict[str, VariantDriver]:
        """Return these variants' drivers, having taken note of what CUDA says in each one's environment."""
        drivers = self._pool.switch_to(keys)
        for key, driver in drivers.items():
            gpu = driver.machine.gpu
            if self._settings.require_gpu and not gpu:
                raise unusable_gpu(driver.machine.gpu_problem)
            if gpu and gpu.mode == "Exclusive_Process" and not self._runs_alone:
                say(_EXCLUSIVE)
                self._runs_alone = True
            build = self._run.good_build(key)
            if gpu and build and key not in self._misfits:
                self._misfits[key] = misfit_of(build.binary, gpu)
            if (misfit := self._misfits.get(key)) and misfit.is_total:
                driver.cannot_launch = Outcome("skipped", misfit.reason, needs_new_process=True, skip=misfit.skip)
        return drivers

    def _check_gpu_cells(self, drivers: dict[str, VariantDriver]) -> None:
        """Take the time from a call that launched nothing for lack of code, and stop if a required GPU has failed."""
        on_gpu = {test for driver in drivers.values() for test, cell in driver.cells.items() if cell.uses_gpu}
        for key, driver in drivers.items():
            misfit = self._misfits.get(key)
            for test, cell in driver.cells.items():
                if misfit and test in on_gpu and cell.status == "ok" and not cell.uses_gpu:
                    cell = Cell("skipped", misfit.reason, cell.duration, is_benchmark=True, skip=misfit.skip)
                    driver.cells[test] = cell
                # What CUDA refuses to a gate's head alone is the change's doing.
                is_head = self._run.manifest.kind == "gate" and not key.startswith("base/")
                if self._settings.require_gpu and cell.skip == "refused by CUDA" and not is_head:
                    raise unusable_gpu(cell.reason)

    def _work_through(self, agenda: Agenda, parents: ParentPlan) -> None:
        announcements = dict(_ANNOUNCEMENTS)
        while plans := agenda.next_round():
            for plan in plans:
                if agenda.may_start(plan):  # the blocks before it may have spent what was left
                    if plan.grounds in announcements:
                        say(announcements.pop(plan.grounds))
                    self._run_block(agenda, plan, parents)
        if agenda.has_open_tests():
            say("The time budget is spent. What is undecided is reported as inconclusive.")

    def _run_block(self, agenda: Agenda, plan: BlockPlan, parents: ParentPlan) -> None:
        """Run a block and record its processes. One that had a failure keeps its log."""
        number = agenda.next_block_number()
        drivers = self._drivers_of(plan.variants)
        parents.assign(drivers.values(), number)
        meant_to_run: dict[str, list[str]] = {}

        def choose_tests(key: str, collected: list[str]) -> list[str]:
            meant_to_run[key] = agenda.tests_to_run(plan, key, collected)
            return meant_to_run[key]

        started = self._clock()
        suspects: set[Failure] = set()
        if not self._runs_alone:
            with step(_title(number, plan)):
                try:
                    block = Block(drivers, self._clock, self._chance, self._own_failures, number)
                    gpu_states = dict.fromkeys(drivers, block.run(choose_tests))
                except CollisionError as collision:
                    suspects = collision.failures
        if suspects:
            say(_COLLISION)
            parents.give_up(drivers.values())
            self._runs_alone = True
            meant_to_run.clear()
            started = self._clock()
        if self._runs_alone:
            with step(f"{_title(number, plan)}, one at a time"):
                gpu_states = self._run_one_at_a_time(drivers, choose_tests)
        if parents.may_be_to_blame(drivers.values()):
            say(_FORKS_FAIL)
            parents.give_up(drivers.values())
            return
        if suspects and all(name in drivers[key].refused | drivers[key].stalled for key, name in suspects):
            say("It fails alone too, so the processes go back to taking turns.")
            self._own_failures |= suspects
            self._runs_alone = False
        seconds = self._clock() - started
        _use_one_clock(list(drivers.values()))
        self._check_gpu_cells(drivers)
        for key, driver in drivers.items():
            driver.parent = None  # what follows the blocks starts afresh
            process = Process(
                variant=key,
                block=number,
                block_seconds=seconds,
                cells=driver.cells,
                machine=driver.machine,
                gpu_state=gpu_states[key] if driver.machine.gpu else None,
                collected=[] if agenda.has_started(key) else meant_to_run.get(key, []),
                exits_cleanly=driver.exits_cleanly,
            )
            has_failures = any(cell.status not in ("ok", "skipped") for cell in driver.cells.values())
            if has_failures or driver.exits_cleanly is False:
                require_room(self._cache.root)  # a full disk is not the variant's failure
                name = f"{self._folder.variant_folder(key)}/bench-{number}.log"
                process.log = self._folder.write_text(name, driver.log)
            self._folder.add_process(process)
            agenda.add(process)

    def _run_one_at_a_time(self, drivers: dict[str, VariantDriver], choose_tests: ChooseTests) -> dict[str, GpuState]:
        """Run each process from start to stop with no other alive. Each random order is followed by its reverse."""
        members = frozenset(drivers)
        due = self._orders_due.pop(members, None)
        order = due or self._chance.sample(list(drivers), len(drivers))
        if not due or self._settings.command:  # a command's order goes on alternating
            self._orders_due[members] = order[::-1]
        return {key: Block({key: drivers[key]}, self._clock, self._chance).run(choose_tests) for key in order}


def _use_one_clock(drivers: list[VariantDriver]) -> None:
    for test in {test for driver in drivers for test in driver.turns}:
        timed = [driver for driver in drivers if test in driver.turns]
        for driver, runtime in zip(timed, by_one_clock([driver.turns[test] for driver in timed]), strict=True):
            driver.cells[test].runtime = runtime


def _title(number: int, plan: BlockPlan) -> str:
    title = f"Measuring block {number}: {_counted(len(plan.variants), 'process', 'processes')}"
    if plan.grounds is Grounds.NEWCOMER or plan.tests is None:
        return title
    return f"{title}, {_counted(len(plan.tests), 'benchmark', 'benchmarks')} open"


def _counted(count: int, singular: str, plural: str) -> str:
    return f"{count} {singular if count == 1 else plural}"
