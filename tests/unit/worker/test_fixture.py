"""The `benchmark` fixture as a test sees it, and the runtime that comes of it, on a simulated clock."""

import gc
import hashlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from types import SimpleNamespace

import pytest
from pytest_benchmark.fixture import BenchmarkFixture
from pytest_benchmark.timers import default_timer

from buildmatrix.execute.timing.block import TURNS
from buildmatrix.execute.timing.processes.runtime import by_one_clock, mean_runtime
from buildmatrix.worker.protocol import FinishTest, Sampled, TakeTurn
from buildmatrix.worker.timing.sampling import contention, pedantic, stopwatch, timer
from buildmatrix.worker.timing.sampling.contention import Contention
from buildmatrix.worker.timing.sampling.fixture import TimedFixture
from buildmatrix.worker.timing.sampling.stopwatch import Call
from buildmatrix.worker.timing.startup import QuickStart


class Bench:
    """A machine whose clocks move only when told to, and a host that gives turns while they are wanted."""

    def __init__(self):
        self.now = self.running = 0.0
        self.replies = []
        self.most_turns = 1000
        self.plugin = TimedFixture(self.receive, self.replies.append, clear_l2=False)

    def work(self, seconds):
        self.now += seconds
        self.running += seconds

    @property
    def turns(self):
        return [reply for reply in self.replies if isinstance(reply, Sampled)]

    def receive(self):
        if not self.turns:
            goes_on = True
        elif self.turns[-1].rounds_left is not None:
            goes_on = self.turns[-1].rounds_left > 0
        else:
            goes_on = len(self.turns) < TURNS or self.turns[-1].wants_more
        return TakeTurn(1) if goes_on and len(self.turns) < self.most_turns else FinishTest(1)

    def fixture(self, **settings):
        fixture = object.__new__(BenchmarkFixture)
        usual = {"_timer": default_timer, "_disable_gc": False, "_warmup": False, "_max_time": 1.0, "cprofile": False}
        vars(fixture).update(usual | settings)
        self.stats = []
        fixture._make_stats = lambda iterations: SimpleNamespace(update=self.stats.append)
        return fixture

    def call(self, function, **settings):
        return self.plugin.call(self.fixture(**settings), Call(function, (), {}))

    def pedantic(self, function, **options):
        return self.plugin.pedantic(self.fixture(), function, {"rounds": 1, "warmup_rounds": 0} | options)


@pytest.fixture
def bench(monkeypatch):
    bench = Bench()
    alone = SimpleNamespace(stop=lambda: Contention(worked_alone=True, waited=0))
    for module in (stopwatch, timer, pedantic):
        monkeypatch.setattr(module, "perf_counter", lambda: bench.now)
    for module in (timer, pedantic):
        monkeypatch.setattr(module, "ContentionWatch", lambda: alone)
    monkeypatch.setattr(stopwatch, "thread_time", lambda: bench.running)
    return bench


@pytest.mark.parametrize("seconds", [2e-6, 1e-4, 0.02])
@pytest.mark.parametrize(("period", "rise"), [(4, 5.75), (50, 1.38)])
def test_a_cost_that_some_calls_pay_raises_the_runtime_as_it_does_the_mean(bench, seconds, period, rise):
    numbers = count(1)
    bench.call(lambda: bench.work(seconds if next(numbers) % period else 20 * seconds))
    assert mean_runtime(bench.turns) == pytest.approx(rise * seconds, rel=0.1)


def test_time_without_the_processor_is_not_counted(bench):
    numbers = count(1)

    def function():
        bench.work(1e-4)
        if next(numbers) % 30 == 0:
            bench.now += 0.004

    bench.call(function)
    assert mean_runtime(bench.turns) == pytest.approx(1e-4)


def test_waits_excuse_only_the_time_beyond_a_typical_call():
    def runtime(samples, waited):
        return mean_runtime([Sampled(samples, may_hold_stalls=True, waited=waited)])

    assert runtime([1, 1, 1, 5], waited=4) == 1
    assert runtime([1, 1, 1, 5], waited=0) == 2
    assert runtime([3, 3, 3, 3], waited=8) == 3


def test_if_one_side_is_timed_by_the_clock_both_are():
    alone = [Sampled([1.0] * 4, on_the_clock=[2.0] * 4)] * 3
    threaded = [Sampled([2.0] * 4, may_hold_stalls=True)] * 3
    assert by_one_clock([threaded, alone]) == [2, 2]
    assert by_one_clock([alone, alone]) == [1, 1]
    assert by_one_clock([alone, alone + threaded[:1]]) == [1, 1.25]


def test_threads_that_work_are_counted_and_those_that_ended_are_several():
    def work(_=None):
        barrier.wait()
        hashlib.pbkdf2_hmac("sha256", b"", b"", 50_000)

    def threads_in(body):
        watch = contention.ContentionWatch()
        body()
        return watch.stop().threads

    barrier = threading.Barrier(3)
    with ThreadPoolExecutor(3) as pool:
        assert threads_in(lambda: list(pool.map(work, range(3)))) == 3
        barrier = threading.Barrier(1)
        assert threads_in(work) == 1
    brief = threading.Thread(target=work)
    assert threads_in(lambda: (brief.start(), brief.join(), time.sleep(0.05))) == "several"


def test_an_unexplained_stall_is_left_out_and_a_recurring_cost_is_not():
    usual = Sampled([1.0] * 49 + [20.0], may_hold_stalls=True)
    stalled = Sampled([1.0] * 49 + [500.0], may_hold_stalls=True)
    assert mean_runtime([usual] * 7 + [stalled]) == pytest.approx(1.38)


def test_a_kernel_without_scheduler_statistics_is_not_trusted_for_processor_time(monkeypatch, tmp_path):
    (tmp_path / "1").mkdir()
    monkeypatch.setattr(contention, "_THREADS", str(tmp_path))
    assert contention.ContentionWatch().stop() == Contention(worked_alone=False, waited=0)


@pytest.mark.parametrize(("first", "later", "calls"), [(10, 10, 2), (10, 2, 4)])
def test_a_slow_call_is_reused_as_a_sample_only_if_it_is_like_the_first(bench, first, later, calls):
    made = []
    bench.most_turns = 1
    bench.call(lambda: made.append(bench.work(later if made else first)))
    (turn,) = bench.turns
    assert (len(made), turn.samples, turn.facts.first_call) == (calls, [later], first)
    assert turn.facts.cpu_memory is not None


def test_markers_that_change_what_is_measured_are_honoured(bench):
    collecting = set()

    def function():
        collecting.add(gc.isenabled())
        bench.work(1e-3 if bench.now < 0.5 else 1e-4)

    bench.call(function, _disable_gc=True, _warmup=600, _timer=lambda: 3 * bench.now)
    assert mean_runtime(bench.turns) == pytest.approx(3e-4)
    assert (collecting, gc.isenabled()) == ({False}, True)
    assert bench.stats == pytest.approx([3e-4] * len(bench.stats)) != []


def test_a_single_round_is_the_only_call_and_gives_every_measurement(bench):
    made = []
    assert bench.pedantic(lambda: made.append(bench.work(0.25)) or len(made)) == 1
    (turn,) = bench.turns
    assert (turn.samples, turn.rounds_left, turn.facts.first_call) == ([0.25], 0, 0.25)
    assert turn.facts.cpu_memory is not None


@pytest.mark.parametrize("most_turns", [0, 2, 1000])
def test_every_round_runs_with_its_setup_and_teardown_however_many_turns_there_are(bench, most_turns):
    events = []
    bench.most_turns = most_turns

    def setup():
        bench.work(1)
        events.append("setup")
        return ("call",), {}

    def function(word):
        bench.work(0.01)
        events.append(word)

    bench.pedantic(function, setup=setup, teardown=lambda _: events.append("teardown"), rounds=5, warmup_rounds=2)
    assert events == ["setup", "call", "teardown"] * 7
    assert [turn.rounds_left for turn in bench.turns] == [4, 3, 2, 1, 0][:most_turns]
    assert bench.stats == pytest.approx([0.01] * 5)


def test_iterations_are_timed_per_call_and_leave_the_first_call_unmeasured(bench):
    made = []
    # pytest-benchmark makes one more call, for the result.
    assert bench.pedantic(lambda: made.append(bench.work(0.01)) or len(made), rounds=2, iterations=3) == 7
    assert mean_runtime(bench.turns) == pytest.approx(0.01)
    assert bench.turns[-1].facts.first_call is None


@pytest.mark.parametrize("options", [{"rounds": 0}, {"warmup_rounds": "1"}, {"iterations": 2, "setup": list}])
def test_pedantic_refuses_what_pytest_benchmark_refuses(bench, options):
    with pytest.raises(ValueError, match=r"rounds|iterations"):
        bench.pedantic(list, **options)


def test_the_collector_rests_only_until_the_suite_is_imported():
    usual = gc.get_threshold()
    start = QuickStart()
    while_importing = gc.get_threshold()
    start.pytest_collection_finish()
    gc.unfreeze()
    assert (while_importing[0], gc.get_threshold()) == (0, usual)
