"""Plays a build back on another machine, to find the jobs and nvcc threads that fit it."""

import heapq
from dataclasses import dataclass
from pathlib import Path

import numpy

from buildmatrix.errors import InputError
from buildmatrix.judge.costs.build_cost import BuildCosts
from buildmatrix.results.folder import RunFolder
from buildmatrix.results.records import RECORDED, Build, Command
from buildmatrix.worker.compiler_command import Tool, read, value_of

_USABLE_MEMORY = 0.9  # with more than one job
_MOMENTS = 400  # at which memory is added up
_SLACK = 0.05  # of the whole time: how far the jobs may slip against each other
_WORTH_MORE_THREADS = 0.9  # of the wall time
_MOST_THREADS = 8


@dataclass(frozen=True)
class Playback:
    """A build with some number of jobs."""

    jobs: int
    threads: int | None  # of nvcc; None leaves each command's own
    peak_memory: int
    wall_time: float


@dataclass(frozen=True)
class JobPlan:
    """How to build one variant on a machine."""

    variant: str
    build: Build
    best: Playback  # one job and one thread, if nothing fits
    fits: bool
    is_serial: bool  # it was offered several jobs, and ran one compile at a time

    @property
    def threads(self) -> int:
        """Return the most threads that one nvcc gets."""
        return self.best.threads or max(_own_threads(command, self.build) for command in self.build.commands)

    @property
    def lines(self) -> list[str]:
        """Return the shell's lines that give the project's own build these jobs and threads."""
        if not self.fits:
            return []
        names = {"setuptools": "MAX_JOBS", "cmake": "CMAKE_BUILD_PARALLEL_LEVEL"}
        lines = [f"export {name}={self.best.jobs}" for driver, name in names.items() if driver in self.build.drivers]
        lines = lines or [f"{tool} -j{self.best.jobs}" for tool in ("ninja", "make") if tool in self.build.drivers][:1]
        threads = [f'export NVCC_APPEND_FLAGS="--threads={self.best.threads}"'] if self.best.threads else []
        return threads + lines


def job_plans(folder: Path, memory: int, cores: int) -> tuple[list[JobPlan], list[str]]:
    """Return the plan of each variant in a run folder, and the ids of those that have no good build."""
    run = RunFolder(folder).read()
    builds = {entry.id: run.good_build(entry.key) for entry in run.manifest.entries if entry.side == "head"}
    for base, head in run.manifest.pairs:
        if run.good_build(base) and run.good_build(head):
            costs = BuildCosts(run, base, head)
            builds[costs.variant] = costs.head_by_the_bases_clock()
    good = {variant: build for variant, build in builds.items() if build and build.commands}
    if not good:
        raise InputError(f"{folder}: holds no good build with compiler commands. Name the --out of a run that built.")
    if run.manifest.backend == RECORDED and not all(build.outside for build in good.values()):
        cause = " ".join(note for build in good.values() for note in build.notes)
        raise InputError(f"{folder}: {cause} Record a clean build, with CCACHE_RECACHE=1 or without sccache.")
    if not all(build.outside for build in good.values()):
        raise InputError(f"{folder}: was written by a release that measured one process of each compile. Run it again.")
    return [plan_for(variant, build, memory, cores) for variant, build in good.items()], [*builds.keys() - good.keys()]


def plan_for(variant: str, build: Build, memory: int, cores: int) -> JobPlan:
    """Return the quickest way to build that fits. The project's own threads stay unless others are clearly better."""
    compiles = sum(1 for command in build.commands if command.sources)
    could_have_overlapped = not build.drivers or (build.is_cold and (build.jobs or 1) > 1)
    is_serial = could_have_overlapped and compiles > 1 and build.most_at_once == 1
    most_jobs = 1 if is_serial else max(min(cores, compiles), 1)
    most_threads = min(max(len(_device_seconds(command)) for command in build.commands), _MOST_THREADS)
    own = _most_jobs(build, None, most_jobs, memory, cores)
    counts = range(1, most_threads + 1) if most_threads > 1 else []
    others = [found for threads in counts if (found := _most_jobs(build, threads, most_jobs, memory, cores))]
    best = min(others, key=lambda each: (round(each.wall_time, 1), each.peak_memory), default=None)
    if own and not (best and best.wall_time < _WORTH_MORE_THREADS * own.wall_time):
        best = own
    return JobPlan(variant, build, best or play_back(build, 1, 1, cores), best is not None, is_serial)


def _most_jobs(build: Build, threads: int | None, most: int, memory: int, cores: int) -> Playback | None:
    best, low, high = None, 1, most
    while low <= high:
        jobs = (low + high + 1) // 2
        tried = play_back(build, jobs, threads, cores)
        if tried.peak_memory <= memory * (_USABLE_MEMORY if jobs > 1 else 1):
            best, low = tried, jobs + 1
        else:
            high = jobs - 1
    return best


def play_back(build: Build, jobs: int, threads: int | None, cores: int) -> Playback:
    """Return what a build takes if its commands start in their order, each as soon as a job is free."""
    assert build.outside
    lanes = [(0.0, lane) for lane in range(jobs)]
    turns = []
    latest = barrier = 0.0
    for command in build.commands:
        count = min(threads or _own_threads(command, build, cores), max(len(_device_seconds(command)), 1))
        free, lane = heapq.heappop(lanes)
        # A link waits for all before it. setuptools then goes on to its next extension.
        start = max(free, barrier if command.sources else latest)
        end = start + _duration(command, min(count, cores))
        latest = max(latest, end)
        if not command.sources and "setuptools" in build.drivers and "cmake" not in build.drivers:
            barrier = end
        heapq.heappush(lanes, (end, lane))
        turns.append((lane, start, end, _memory_curve(command, build, count)))

    held = numpy.zeros((jobs, _MOMENTS + 1))
    for lane, start, end, curve in turns:
        edges = numpy.linspace(start, end, len(curve) + 1) / (latest or 1) * _MOMENTS
        for first, last, size in zip(edges, edges[1:], curve, strict=False):
            stretch = held[lane, max(int(first - _SLACK * _MOMENTS), 0) : int(last + _SLACK * _MOMENTS) + 1]
            numpy.maximum(stretch, size, out=stretch)
    compiling = max(latest, sum(command.seconds for command in build.commands) / cores)
    # Nothing is known of an unwrapped compile but the largest, so every job may be one such.
    peak = max(int(held.sum(axis=0).max()), jobs * build.outside.compiler_memory) + build.outside.memory
    return Playback(jobs, threads, peak, compiling + build.outside.seconds)


def _device_seconds(command: Command) -> list[float]:
    return sorted((s for arch, s in command.arch_seconds.items() if arch != "host" and command.sources), reverse=True)


def _own_threads(command: Command, build: Build, cores: int | None = None) -> int:
    """Return the threads that a command asks for. 0 asks for every core: of the build's machine, or these."""
    asked = value_of(read(command.arguments, Tool.NVCC), "-t") if command.role == "nvcc" else None
    if not (asked and asked.isdigit()):
        return 1
    return int(asked) or cores or (build.machine.cores if build.machine else 1)


def _duration(command: Command, threads: int) -> float:
    """Return a command's wall time. nvcc gives each thread one architecture at a time."""
    busy = [0.0] * threads
    for seconds in _device_seconds(command):
        heapq.heapreplace(busy, busy[0] + seconds)
    return command.seconds - sum(busy) + max(busy)


def _memory_curve(command: Command, build: Build, threads: int) -> list[int]:
    """Return the memory that a command holds over its time. With other threads than it had, that is a bound."""
    had = min(_own_threads(command, build), max(len(_device_seconds(command)), 1))
    if threads > had:
        return [command.peak_memory + (threads - had) * command.largest_process]
    if threads < had:
        return [min(command.peak_memory, int(1.1 * threads * command.largest_process))]
    curve = command.memory_curve or [command.peak_memory]
    top = max(curve)
    return [command.peak_memory if size == top else size for size in curve]
