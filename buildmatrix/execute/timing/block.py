"""Runs one block: a new process for each variant, all taking turns at one test after another."""

import random
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from statistics import median_low

from buildmatrix.execute.timing.processes.driver import Clock, VariantDriver
from buildmatrix.judge.variants.cells import WHOLE_SUITE
from buildmatrix.results.records import GpuState
from buildmatrix.worker.protocol import GpuReading

TURNS = 8  # for each process at each benchmark, unless one of them wants more
MORE_TURNS = {5: 32, 10: 64}  # after so many blocks. What is open by then is noisy, and a start is shared among few
TURNS_SECONDS = 1.0  # for each process at each benchmark: a slow one takes fewer turns

# Given a variant's key and the tests that its process collected, returns those to run.
ChooseTests = Callable[[str, list[str]], list[str]]
# A process's tests in order, each with the one that follows it.
_Route = dict[str, str | None]
Failure = tuple[str, str]  # a variant's key, and the name of its cell


class CollisionError(Exception):
    """The block was given up, since its processes may have caused each other's `failures`. All are stopped."""

    def __init__(self, failures: set[Failure]) -> None:
        super().__init__(failures)
        self.failures = failures


class Block:
    """One block of these variants. Who goes first is drawn anew each time, so that no place in line favours one.

    `own_failures` are known to happen with no other process alive, and so are no sign of a collision.
    """

    def __init__(
        self,
        drivers: dict[str, VariantDriver],
        clock: Clock,
        chance: random.Random,
        own_failures: Collection[Failure] = (),
        number: int = 1,
    ) -> None:
        self._turns = max([TURNS, *(turns for blocks, turns in MORE_TURNS.items() if number > blocks)])
        self._own_failures = own_failures
        self._drivers = drivers
        self._everyone = list(drivers.values())
        self._clock = clock
        self._chance = chance
        self._observer = self._everyone[0]  # they all see the same GPU
        self._readings: list[GpuReading] = []  # one for each benchmark on the GPU, taken during its turns

    def run(self, choose_tests: ChooseTests) -> GpuState:
        """Run the block, and return the state that the GPU was in. Each driver is left with its cells and its log.

        Raises `CollisionError` as soon as one process seems to be in another's way.
        """
        before = self._observer.read_gpu()
        for driver in self._shuffled(self._everyone):
            driver.launch()
        for driver in self._everyone:
            driver.await_collection()
        self._give_up_on_collision(WHOLE_SUITE, routes={})
        routes = {driver: _route(choose_tests(key, driver.tests)) for key, driver in self._drivers.items()}
        for test in dict.fromkeys(test for route in routes.values() for test in route):
            self._run_test(test, routes)
            self._give_up_on_collision(test, routes)
        with ThreadPoolExecutor(len(self._everyone)) as pool:  # torch takes a while to exit
            list(pool.map(lambda driver: driver.end(), self._everyone))
        return _gpu_state(before, self._readings, own_processes=len(self._everyone))

    def _give_up_on_collision(self, test: str, routes: dict[VariantDriver, _Route]) -> None:
        """End the block if, up to this test, a process has failed in a way that another may have caused."""
        if len(self._everyone) == 1:
            return
        failures: set[Failure] = set()
        for key, driver in self._drivers.items():
            # Where all of them hang, none holds what they wait for.
            waiting = {name for name in driver.stalled if any(name not in each.stalled for each in self._everyone)}
            failures.update((key, name) for name in driver.refused | waiting)
        failures.difference_update(self._own_failures)
        if not failures:
            return
        for driver in self._everyone:
            # Only a last test tears down the fixtures, and a process that is just killed leaves its lock files behind.
            last = routes.get(driver, {}).get(test)
            if last and driver.is_alive and driver.begin(last, following=None):
                driver.finish()
            driver.stop()
        raise CollisionError(failures)

    def _run_test(self, test: str, routes: dict[VariantDriver, _Route]) -> None:
        """Bring each process to the test's `benchmark` call, let them take turns, and finish the test."""
        takers = self._shuffled(driver for driver, route in routes.items() if test in route)
        running = [driver for driver in takers if driver.begin(test, following=routes[driver][test])]
        is_on_gpu = any(driver.may_use_gpu for driver in running)
        if is_on_gpu:
            self._observer.watch_gpu()
        running = self._take_turns(running)
        if is_on_gpu and (reading := self._observer.read_gpu()):
            self._readings.append(reading)
        for driver in running:
            driver.finish()

    def _take_turns(self, drivers: list[VariantDriver]) -> list[VariantDriver]:
        """Give all the same number of turns, or as many as a test's own rounds need. Return those still in the test."""
        # One that dies or hangs leaves with its seconds, so it does not use up the others' turns.
        seconds = dict.fromkeys(drivers, 0.0)
        takers = drivers
        turns = 0
        while takers:
            for driver in self._shuffled(takers):
                started = self._clock()
                if driver.take_turn():
                    seconds[driver] += self._clock() - started
                else:
                    del seconds[driver]
            turns += 1
            takers = [driver for driver in seconds if driver.rounds_left]
            open_ended = {driver: spent for driver, spent in seconds.items() if driver.rounds_left is None}
            if _deserve_another_turn(open_ended, turns < self._turns):
                takers += open_ended
        return list(seconds)

    def _shuffled(self, drivers: Iterable[VariantDriver]) -> list[VariantDriver]:
        order = list(drivers)
        self._chance.shuffle(order)
        return order


def _deserve_another_turn(seconds: dict[VariantDriver, float], are_turns_left: bool) -> bool:
    """Return whether processes that have spent these seconds each get one more."""
    if not all(driver.has_time_for_a_turn for driver in seconds):
        return False
    if any(driver.wants_more_turns for driver in seconds):
        return True
    return are_turns_left and sum(seconds.values()) <= TURNS_SECONDS * len(seconds)


def _route(tests: list[str]) -> _Route:
    return dict(zip_longest(tests, tests[1:]))


def _gpu_state(before: GpuReading | None, during: list[GpuReading], own_processes: int) -> GpuState:
    """Combine a reading from before the block's processes started with those from its benchmarks' turns."""
    others = [before.processes if before else 0, *(reading.processes - own_processes for reading in during)]
    is_known = all(reading.sees_all_processes for reading in filter(None, [before, *during]))
    return GpuState(
        other_processes=max(others) or (0 if is_known else None),
        sm_clock=_usual([reading.sm_clock for reading in during]),
        memory_clock=_usual([reading.memory_clock for reading in during]),
        throttled_by=sorted({cause for reading in during for cause in reading.throttled_by}),
    )


def _usual(clocks: list[int | None]) -> int | None:
    known = [clock for clock in clocks if clock]
    return median_low(known) if known else None
