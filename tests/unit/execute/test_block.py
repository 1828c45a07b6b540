"""How many turns a block gives, on scripted workers."""

import random

import pytest
from fake_channel import FakeChannel, Lab, Script

from buildmatrix.execute.timing.block import TURNS, Block
from buildmatrix.execute.timing.processes.driver import VariantDriver
from buildmatrix.execute.timing.suites.suite import Suite
from buildmatrix.matrix.recipe import Bench
from buildmatrix.worker import gpu_state
from buildmatrix.worker.protocol import GpuFacts, GpuReading, ReadGpu, Sampled, TakeTurn

TEST = "test_a.py::test_a"


def run_block(lab, reply_to_turn=None):
    class Channel(FakeChannel):
        def _answer(self, request):
            reply = super()._answer(request)
            if reply_to_turn and isinstance(reply, Sampled):
                return reply_to_turn(self._key, lab.count(TakeTurn)[self._key])
            return reply

    suite = Suite("suite", {}, Bench(suite="suite"))
    drivers = {key: VariantDriver(Channel(lab, key), suite, lab.clock) for key in lab.variants}
    Block(drivers, lab.clock, random.Random(0)).run(lambda key, tests: tests)
    return {key: driver.cells[TEST] for key, driver in drivers.items()}


def test_a_hang_on_one_side_leaves_the_other_its_turns():
    cells = run_block(Lab({"base": {TEST: 1e-3}, "head": {TEST: Script(1e-3, hangs_in=TakeTurn)}}))
    assert (cells["base"].samples, cells["head"].status) == (TURNS, "timeout")


def test_both_sides_go_on_while_one_wants_more():
    lab = Lab({"base": {TEST: 0.02}, "head": {TEST: 0.02}})
    run_block(lab, lambda key, turn: Sampled([0.02], wants_more=key == "head" and turn < 50))
    assert lab.count(TakeTurn) == {"base": 50, "head": 50}


def test_fixed_rounds_get_the_turns_that_they_need_and_no_more():
    lab = Lab({"base": {TEST: 2.0}, "head": {TEST: 2.0}})
    rounds = {"base": 1, "head": 11}
    cells = run_block(lab, lambda key, turn: Sampled([turn], rounds_left=rounds[key] - turn))
    assert lab.count(TakeTurn) == rounds
    assert cells["head"].runtime == pytest.approx(6)


@pytest.mark.parametrize(
    ("on_the_host", "others"), [(GpuReading(3), 3), (GpuReading(0, sees_all_processes=False), None)]
)
def test_processes_that_a_container_hides_are_counted_on_the_host_or_unknown(monkeypatch, on_the_host, others):
    lab = Lab({"head": {TEST: 1e-3}}, gpu=GpuFacts("GPU-a", "Fake", "8.0", "580"))
    driver = VariantDriver(FakeChannel(lab, "head"), Suite("suite", {}, Bench(suite="suite")), lab.clock)
    call = driver.channel.call
    hidden = GpuReading(0, sees_all_processes=False)
    monkeypatch.setattr(driver.channel, "call", lambda asked: hidden if isinstance(asked, ReadGpu) else call(asked))
    monkeypatch.setattr(gpu_state, "count_processes", lambda board: on_the_host)
    assert Block({"head": driver}, lab.clock, random.Random(0)).run(lambda key, tests: []).other_processes == others


@pytest.mark.parametrize(("number", "turns"), [(5, 8), (6, 32), (11, 64)])
def test_late_blocks_give_what_is_still_open_more_turns(number, turns):
    lab = Lab({"head": {TEST: 1e-3}})
    driver = VariantDriver(FakeChannel(lab, "head"), Suite("suite", {}, Bench(suite="suite")), lab.clock)
    Block({"head": driver}, lab.clock, random.Random(0), number=number).run(lambda key, tests: tests)
    assert lab.count(TakeTurn) == {"head": turns}
