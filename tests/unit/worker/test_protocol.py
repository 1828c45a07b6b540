"""Messages arrive as they were sent, and a reply that does not fit is a clear error."""

from typing import get_args

import pytest
from fake_channel import GPU, MACHINE, FakeChannel, Lab

from buildmatrix.execute.backends.channel import BadReplyError, Channel, CutOffError
from buildmatrix.worker import protocol
from buildmatrix.worker.agent import Agent
from buildmatrix.worker.spec import Home

EXCHANGES = [
    (protocol.Exit(20), protocol.Died("crashed", "killed by SIGABRT", exit_code=-6)),
    (protocol.Probe(), protocol.Probed(MACHINE, protocol.CudaAnswer([GPU], "too old"), ["pytest"])),
    (protocol.WatchGpu("GPU-a"), protocol.Done()),
    (protocol.ReadAnswer("t.py::a", 4), protocol.Chunk("YQ==")),
    (
        protocol.SurveyTest(1, "t.py::a", None, keeps_answer=True),
        protocol.Finished(
            protocol.Outcome("ok"), surveyed=protocol.Surveyed("ab", [protocol.AnswerPart("", "d", [2], 16)], ["k"])
        ),
    ),
    (protocol.ReadGpu("GPU-a"), protocol.GpuReading(2, 10**9, None, ["heat"])),
    (protocol.StoreSuite("suite", {"suite/test_é.py": "YQ=="}), protocol.Done()),
    (protocol.WatchFiles(), protocol.Done()),
    (protocol.ReadFootprint(), protocol.Watched(protocol.Footprint(["a.py"], ["a.py"], ["."]), [])),
    (protocol.ReadPackedBuild(4), protocol.Chunk("YQ==")),
    (protocol.AskRoom(), protocol.Room([0, 1], 1 << 30)),
    (protocol.TimeCompiles([3, 4], [0, 1]), protocol.CompilesTimed([1.5, None])),
    (protocol.TraceCompile(3), protocol.Trace({"a.h>regex": 9}, {"a.h": "a.cu"}, 2, {"Deep": 40})),
    (protocol.StartProcess(clear_l2=True), protocol.Done()),
    (protocol.StopProcess(), protocol.Stopped("two\nlines")),
    (protocol.AwaitCollection(1), protocol.Collected(["t.py::a"], {"u.py": protocol.Outcome("error", "no module")})),
    (protocol.AwaitCollection(1), protocol.Died("oom", "killed by SIGKILL")),
    (protocol.RunTest(1, "t.py::a", None), protocol.Ready(True, 0.5, 0, None)),
    (protocol.TakeTurn(1), protocol.Sampled([1e-9, 0.25])),
    (protocol.TakeTurn(1), protocol.TimedOut(1)),
    (protocol.RunCommand("python3 bench.py", 1), protocol.CommandEnded(0, "e30=", "log")),
    (protocol.TakeProfile(1), protocol.Profiled({"f": 0.5}, {}, None)),
    (protocol.FinishTest(1), protocol.Finished(protocol.Outcome("oom", "full", True), "group", True, {"flops": 2.5})),
]


class Answering(Channel):
    def __init__(self, answer):
        self._answer = answer

    def _exchange(self, line):
        return self._answer(line)

    def _last_words(self):
        return "No space left on device"

    def close(self):
        pass


@pytest.mark.parametrize(("asked", "reply"), EXCHANGES)
def test_a_request_and_its_reply_arrive_unchanged(asked, reply):
    def answer(line):
        assert line.count(b"\n") == 1
        assert protocol.read_request(line) == asked
        return reply.to_line()

    assert Answering(answer).call(asked) == reply


def test_every_request_can_be_read_and_has_an_example():
    defined = {*protocol.Request.__subclasses__(), *protocol.ProcessRequest.__subclasses__()}
    assert defined - {protocol.ProcessRequest, protocol.AskCuda} == set(get_args(protocol.AnyRequest))
    assert {type(asked) for asked, _ in EXCHANGES} == set(get_args(protocol.AnyRequest))


@pytest.mark.parametrize("asked", [protocol.TakeTurn(1), protocol.StartProcess(clear_l2=False)])
@pytest.mark.parametrize(
    "line",
    [
        b"Welcome to the cluster\n",
        b"\xff\xfe\xfd\n",
        b"[]\n",
        b"{}\n",
        b'{"kind": "Sampled"}\n',
        b'{"kind": "Sampled", "samples": ["fast"]}\n',
        b'{"kind": "Finished", "outcome": {"status": "fine"}}\n',
        protocol.Ready(False, 0.5, 0, None).to_line(),
    ],
)
def test_a_reply_that_does_not_fit_is_an_error_that_names_the_request(asked, line):
    with pytest.raises(BadReplyError, match=f"reply to {type(asked).__name__} cannot be read"):
        Answering(lambda _: line).call(asked)


def break_the_pipe(line):
    raise BrokenPipeError


@pytest.mark.parametrize("answer", [lambda _: b"", lambda _: b'{"kind": "Pro', break_the_pipe])
def test_a_reply_that_stops_short_is_a_cut_off_worker(answer):
    with pytest.raises(CutOffError, match="No space left on device"):
        Answering(answer).call(protocol.Probe())


def test_the_packed_build_arrives_whole():
    lab = Lab({"v": {}}, packed_build=bytes(range(245, 256)))
    assert b"".join(FakeChannel(lab, "v").packed_build()) == lab.packed_build


def test_the_real_agents_replies_fit(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))  # so no nvidia-smi
    agent = Agent(Home(tmp_path / "home"), tmp_path)
    channel = Answering(lambda line: agent.answer(protocol.read_request(line)))
    assert channel.call(protocol.ReadGpu("GPU-a")) == protocol.GpuReading(0, sees_all_processes=False)
    channel.call(protocol.StoreSuite("s", {"s/test_a.py": "YQ=="}))
    assert (tmp_path / "suite/s/test_a.py").read_bytes() == b"a"
    assert channel.call(protocol.StopProcess()).log == ""
