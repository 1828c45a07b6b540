"""A scripted worker behind a real Channel, for testing what times variants without starting a process.

    lab = Lab({"base/v": {TEST: 1e-3}, "v": {TEST: Script(2e-3, crashes_in=TakeTurn)}})
    Scheduler(folder, run, suite, lab.connections, cache, clock=lab.clock).measure()

Time passes only on the lab's clock, by what each request would have taken.
"""

import base64
import random
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

from buildmatrix.execute.backends.channel import Channel
from buildmatrix.worker import protocol

MACHINE = protocol.MachineFacts(cpu="cpu", cores=2, memory=8 << 30, kernel="Linux")
GPU = protocol.GpuFacts(uuid="GPU-fake", board="GPU-fake", name="Fake", capability="9.0", driver="580.1")
START_SECONDS = 1.0
CHUNK_BYTES = 4


@dataclass(frozen=True)
class Script:
    """What one test does in one variant. A plain number stands for Script(number)."""

    seconds: float | None = None  # per call; None for a test that times nothing
    noise: float = 0  # each process is off by up to this fraction
    outcome: protocol.Outcome = field(default_factory=lambda: protocol.Outcome("ok"))
    crashes_in: type | None = None  # a request's class
    hangs_in: type | None = None
    uses_gpu: bool = False
    only_in: tuple = ()  # the processes of its variant, counted from 1, in which it crashes or hangs; () for all
    uncollected_in: tuple = ()  # the processes that don't find it
    when_held: object = None  # its reply to RunTest while another process is alive that has run such a test
    parameters: str | None = None  # their digest


@dataclass
class Lab:
    """Fake variants on one fake machine, with a record of all that was asked of them."""

    variants: dict  # key to test to Script; a variant whose value is None dies while it imports the suite
    gpu: protocol.GpuFacts | None = None
    other_gpu_processes: int = 0
    missing_modules: tuple = ()
    packed_build: bytes = b""
    start_key: str | None = None
    forks_crash: tuple = ()  # the variants whose forks crash in each test
    start_seconds: float = START_SECONDS
    started: Counter = field(default_factory=Counter)  # processes, by variant
    now: float = 0.0
    requests: list = field(default_factory=list)  # of (key, request)
    channels: list = field(default_factory=list)  # those that are open
    most_open: int = 0
    most_alive: int = 0
    chance: random.Random = field(default_factory=lambda: random.Random(0))

    def clock(self):
        return self.now

    @property
    def connections(self):
        return {key: partial(FakeChannel, self, key) for key in self.variants}

    @property
    def alive(self):
        return sum(1 for channel in self.channels if channel.is_alive)

    def count(self, kind):
        """Return how many requests of this class each variant got."""
        return Counter(key for key, request in self.requests if isinstance(request, kind))


class FakeChannel(Channel):
    """One variant's agent and benchmark process. A request that real ones could not serve fails the test."""

    def __init__(self, lab, key):
        self._lab = lab
        self._key = key
        self.is_alive = False
        self._is_responsive = False
        self._script = None  # of the test that waits in its `benchmark` call
        self._seconds = None
        self.holds = False  # what the tests with `when_held` need
        self._number = 0  # of the latest process
        lab.channels.append(self)
        lab.most_open = max(lab.most_open, len(lab.channels))

    def _exchange(self, line):
        assert self in self._lab.channels, "the channel is closed"
        request = protocol.read_request(line)
        self._lab.requests.append((self._key, request))
        return self._answer(request).to_line()

    def _last_words(self):
        return ""

    def close(self):
        self._lab.channels.remove(self)

    def _answer(self, request):
        lab = self._lab
        match request:
            case protocol.Probe():
                return protocol.Probed(
                    MACHINE, protocol.CudaAnswer([lab.gpu] if lab.gpu else []), list(lab.missing_modules)
                )
            case protocol.ReadGpu():
                return protocol.GpuReading(lab.other_gpu_processes + lab.alive, sm_clock=10**9, throttled_by=["heat"])
            case protocol.StoreSuite() | protocol.WatchGpu():
                return protocol.Done()
            case protocol.ReadPackedBuild(offset):
                return protocol.Chunk(base64.b64encode(lab.packed_build[offset : offset + CHUNK_BYTES]).decode())
            case protocol.StartProcess():
                self.is_alive = self._is_responsive = True
                self._script = None
                self._is_fork = bool(request.parent)
                lab.started[self._key] += 1
                self._number = lab.started[self._key]
                lab.most_alive = max(lab.most_alive, lab.alive)
                return protocol.Done()
            case protocol.StopProcess():
                log = f"E   last words of {self._key}\n" if self.is_alive else ""
                self.is_alive = self._is_responsive = self.holds = False
                return protocol.Stopped(log)
        assert self._is_responsive, f"{request} went to a process that is dead or hung"
        return self._answer_as_process(request)

    def _answer_as_process(self, request):
        tests = self._lab.variants[self._key]
        if isinstance(request, protocol.AwaitCollection):
            self._lab.now += self._lab.start_seconds
            if tests is None:
                return self._crash()
            found = [test for test in tests if self._number not in getattr(tests[test], "uncollected_in", ())]
            return protocol.Collected(found, {}, start_key=self._lab.start_key, came_with_torch=self._is_fork)
        if isinstance(request, protocol.Exit):
            self._is_responsive = False
            return protocol.Died("crashed", "exit code 0")
        if isinstance(request, protocol.SurveyTest):
            return protocol.Finished(tests[request.test].outcome)
        if isinstance(request, protocol.RunTest):
            assert self._script is None, "the test before it was not finished"
            if self._is_fork and self._key in self._lab.forks_crash:
                return self._crash()
            given = tests[request.test]
            self._script = given if isinstance(given, Script) else Script(given)
            if refusal := self._script.when_held:
                if any(other.holds for other in self._lab.channels if other is not self):
                    self._script = None
                    return refusal
                self.holds = True
            if self._script.seconds is not None:
                self._seconds = self._script.seconds * (1 + self._script.noise * self._lab.chance.uniform(-1, 1))

        script = self._script
        if script.only_in and self._number not in script.only_in:
            script = replace(script, crashes_in=None, hangs_in=None)
        if type(request) is script.crashes_in:
            return self._crash()
        is_last = isinstance(request, protocol.FinishTest) or script.seconds is None
        seconds = 0 if is_last else self._seconds
        if type(request) is script.hangs_in or seconds > request.timeout:
            self._lab.now += request.timeout
            self._is_responsive = False
            return protocol.TimedOut(request.timeout)
        self._lab.now += seconds
        if is_last:
            self._script = None
            return protocol.Finished(script.outcome, parameters=script.parameters)
        if isinstance(request, protocol.RunTest):
            return protocol.Ready(script.uses_gpu, first_call=seconds, cpu_memory=0, gpu_memory=None)
        if isinstance(request, protocol.TakeProfile):
            return protocol.Profiled({"work": seconds}, {}, None)
        return protocol.Sampled([seconds])

    def _crash(self):
        self._is_responsive = False
        return protocol.Died("crashed", "killed by SIGSEGV")
