"""The messages between the host, a variant's agent, and the benchmark process that the agent starts.

Each message is one line of JSON, and each request gets one reply. A request's class names the type of its reply:
`Probe(Request[Probed])` is answered with `Probed`. The host checks every reply against that type.

A variant is timed like this:

    Probe, StoreSuite                  once for each connection
    StartProcess, AwaitCollection      once for each block
    RunTest, TakeTurn..., FinishTest   once for each test
    Exit                               at the end of the variant's first block
    StopProcess

After all timing, one more process may get a SurveyTest for each test.

A build's time is studied with AskRoom, TimeCompiles and TraceCompile, in any order.

Where the suite is a command, one RunCommand takes the place of all that a block asks.

The agent passes a `ProcessRequest` on to the benchmark process, and passes the answer back. If no answer comes, the
agent itself replies with `Died` or `TimedOut`.
"""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Generic, Literal, TypeVar, get_args

from .build_result import Footprint, MachineFacts

Threads = int | Literal["several"]  # threads that end within a turn cannot be counted

OutcomeStatus = Literal["ok", "skipped", "incorrect", "error", "oom"]
PYTEST_SETTINGS = ".buildmatrix-pytest.toml"  # the file of a suite that holds the pytest settings that it runs with
SkipKind = Literal["expected failure", "refused by CUDA"]  # the skips that are more than the suite's own choice
NO_CODE = "no code for this GPU"
# In place of the digest of a result that has no numbers, texts or arrays; in front of it, if it has other objects too.
UNREADABLE_ANSWER = "unreadable"


@dataclass(frozen=True)
class Message:
    """Anything that is sent as one line."""

    def to_line(self) -> bytes:
        """Return the message as a line of JSON, with its class's name under "kind"."""
        return json.dumps({"kind": type(self).__name__, **asdict(self)}).encode() + b"\n"


# Replies from the agent.


@dataclass(frozen=True)
class Done(Message):
    """The request was carried out, and there is nothing to tell."""

    kind: Literal["Done"] = "Done"


@dataclass(frozen=True)
class GpuFacts:
    """One GPU, as its driver describes it."""

    uuid: str
    name: str
    capability: str
    driver: str
    board: str = ""  # its UUID in nvidia-smi, which is another for a MIG instance
    cuda: str | None = None  # the newest version that the driver is for
    mode: str = "Default"  # or "Exclusive_Process" or "Prohibited"


@dataclass(frozen=True)
class CudaAnswer(Message):
    """The GPUs in CUDA's order, and why the variant cannot use them, if it cannot."""

    gpus: list[GpuFacts]
    problem: str | None = None

    @property
    def usable(self) -> GpuFacts | None:
        """Return the GPU that benchmarks use unless they choose another."""
        return self.gpus[0] if self.gpus and not self.problem else None


@dataclass(frozen=True)
class Probed(Message):
    """What the variant's environment offers to a suite."""

    machine: MachineFacts
    cuda: CudaAnswer
    missing_modules: list[str]  # of those that every suite needs


@dataclass(frozen=True)
class GpuReading(Message):
    """A GPU's state. Clocks are in hertz, or None where they could not be read."""

    processes: int
    sm_clock: int | None = None
    memory_clock: int | None = None
    throttled_by: list[str] = field(default_factory=list)
    sees_all_processes: bool = True  # the driver hides those outside the reader's container


@dataclass(frozen=True)
class Chunk(Message):
    """A piece of a file. It is empty past the file's end."""

    base64: str


@dataclass(frozen=True)
class Watched(Message):
    """What the suite's processes did in the project, by paths from its source."""

    footprint: Footprint
    opened_in_the_checkout: list[str]


@dataclass(frozen=True)
class Stopped(Message):
    """No benchmark process is left. `log` is the end of what the last one printed."""

    log: str


@dataclass(frozen=True)
class Died(Message):
    """The benchmark process ended without answering."""

    status: Literal["crashed", "oom"]
    reason: str
    exit_code: int = 0  # negative for a signal
    kind: Literal["Died"] = "Died"


@dataclass(frozen=True)
class TimedOut(Message):
    """The benchmark process did not answer within `seconds`. It is still there until it is stopped."""

    seconds: float
    kind: Literal["TimedOut"] = "TimedOut"


@dataclass(frozen=True)
class CommandEnded(Message):
    """The suite's command is over. `log` is the end of what it printed."""

    exit_code: int | None  # None if it ran out of time
    results: str | None  # the file that it wrote, in base64
    log: str


@dataclass(frozen=True)
class Room(Message):
    """The cores that the agent may use, by number, and the bytes of memory that are free."""

    cores: list[int]
    memory: int


@dataclass(frozen=True)
class CompilesTimed(Message):
    """The CPU time of each command, or None if it failed."""

    seconds: list[float | None]


@dataclass(frozen=True)
class Trace(Message):
    """What one compile reads, instantiates and generates. It is empty if the compile could not be traced."""

    # Bytes of preprocessed code, by file of the project's. "a.h>regex" is all that a.h gets from a library's header.
    headers: dict[str, int] = field(default_factory=dict)
    included_by: dict[str, str] = field(default_factory=dict)
    header_count: int = 0
    # By template. Those that the project's code does not name count as "", or as the template that needed them.
    instances: dict[str, int] = field(default_factory=dict)
    template_seconds: dict[str, float] = field(default_factory=dict)  # gcc has none
    code: dict[str, int] = field(default_factory=dict)  # bytes of PTX or of machine code, by symbol
    is_device_code: bool = False
    front_end_seconds: float = 0
    front_end_share: float = 0  # of the host compiler's time, or of cicc's


# Replies from the benchmark process. Where a request has several possible replies, `kind` tells them apart.


@dataclass(frozen=True)
class Outcome:
    """How a test ended, or why a file's tests could not be collected."""

    status: OutcomeStatus
    reason: str | None = None  # for people to read
    needs_new_process: bool = False  # its heap or CUDA context can no longer be trusted
    skip: SkipKind | None = None


@dataclass(frozen=True)
class Collected(Message):
    """The suite is imported. `errors` holds the files that were skipped or could not be imported."""

    tests: list[str]
    errors: dict[str, Outcome]
    missing_fixtures: dict[str, str] = field(default_factory=dict)  # by test: one that it asks for and nothing defines
    start_key: str | None = None  # of a fresh process: variants with one key can be forks of one parent
    came_with_torch: bool = False  # as a fork does
    kind: Literal["Collected"] = "Collected"


@dataclass(frozen=True)
class Ready(Message):
    """The test has called `benchmark`, and awaits its turns. Times are seconds, and sizes are bytes."""

    uses_gpu: bool  # CUDA has started, and the call is not known to keep to the host
    first_call: float | None
    cpu_memory: int | None
    gpu_memory: int | None
    has_context: bool = False  # CUDA has started
    no_device_time: str | None = None  # why a call that uses the GPU has none
    answer: str | None = None  # a digest of what the first call returned
    kind: Literal["Ready"] = "Ready"


@dataclass(frozen=True)
class Sampled(Message):
    """One turn's samples, in seconds per call."""

    samples: list[float]
    calls_per_sample: int = 1
    may_hold_stalls: bool = False  # time that other programs took could not be left out of the samples
    waited: float = 0  # the seconds that the process's threads waited for a processor
    on_the_clock: list[float] = field(default_factory=list)  # the same samples, if those are of processor time
    threads: Threads | None = None  # that worked, where the kernel tells
    wants_more: bool = False  # too few calls have been timed for a steady mean
    rounds_left: int | None = None  # where the test fixes their number
    device_samples: list[float] = field(default_factory=list)
    calls_per_device_sample: int = 1
    facts: Ready | None = None  # replaces the earlier one, since a turn's calls may have added to it
    kind: Literal["Sampled"] = "Sampled"

    @property
    def calls(self) -> int:
        """Return the number of calls that were timed."""
        return len(self.samples) * self.calls_per_sample

    @property
    def seconds(self) -> float:
        """Return the time of all the calls together."""
        return sum(self.samples) * self.calls_per_sample


@dataclass(frozen=True)
class Profiled(Message):
    """Seconds per call for each function and kernel. `note` gives the reason for what could not be seen."""

    functions: dict[str, float]
    kernels: dict[str, float]
    note: str | None
    samples: int | None = None  # behind `functions`
    kind: Literal["Profiled"] = "Profiled"


@dataclass(frozen=True)
class AnswerPart:
    """One array or value of a call's result."""

    place: str  # in the result, such as "[0]['loss']"
    dtype: str | None  # as numpy reads it; None for what is not numbers
    shape: list[int]
    size: int  # in bytes


@dataclass(frozen=True)
class Surveyed:
    """What an untimed pass found. `note` gives the reason if the kernels could not be seen."""

    answer: str | None  # a digest
    parts: list[AnswerPart]
    kernels: list[str] = field(default_factory=list)
    note: str | None = None
    device_span: float | None = None  # from the first kernel's start to the last one's end, behind a hold


@dataclass(frozen=True)
class Finished(Message):
    """The test is over. The fields after `outcome` are what it set on its `benchmark` fixture."""

    outcome: Outcome
    group: str | None = None
    reference: bool = False
    extra_info: dict[str, float] = field(default_factory=dict)
    is_benchmark: bool | None = None  # whether it asks for that fixture at all
    parameters: str | None = None  # a digest of those that its name gives only by position
    surveyed: Surveyed | None = None
    has_context: bool = False  # CUDA has started in the process
    kind: Literal["Finished"] = "Finished"


# Any request about a test may be the test's last.
TestEnd = Finished | Died | TimedOut
ReplyT = TypeVar("ReplyT", bound=Message, covariant=True)


@dataclass(frozen=True)
class Request(Message, Generic[ReplyT]):
    """Something that the host asks for. Its fields are plain JSON values."""

    @classmethod
    def reply_type(cls) -> Any:
        """Return the type in the brackets of the class's base: a message's class, or a union of them."""
        (base,) = vars(cls)["__orig_bases__"]
        (reply,) = get_args(base)
        return reply


@dataclass(frozen=True)
class AskCuda(Request[CudaAnswer]):
    """Find out whether CUDA starts for a variant with this toolkit's version. `cuda_inquiry` answers, not the agent."""

    uses_torch: bool = False
    toolkit: str | None = None


# Requests that the agent answers.


@dataclass(frozen=True)
class Probe(Request[Probed]):
    """Describe the machine and the environment."""


@dataclass(frozen=True)
class WatchGpu(Request[Done]):
    """Start reading a GPU's clocks, until `ReadGpu`."""

    board: str


@dataclass(frozen=True)
class ReadGpu(Request[GpuReading]):
    """Count a GPU's processes, and end the watch on its clocks if there is one."""

    board: str


@dataclass(frozen=True)
class ReadAnswer(Request[Chunk]):
    """Send the piece that starts at `offset` of the answer that a survey kept."""

    test: str
    offset: int


@dataclass(frozen=True)
class StoreSuite(Request[Done]):
    """Lay the suite over a view of the variant's tree, for the benchmark processes to come.

    Paths are from a folder that holds the suite, apart from the checkout's, which are the host's own.
    """

    name: str  # of its file or folder
    files: dict[str, str]  # in base64
    source: str | None = None  # None: not near the suite
    rootdir: str | None = None  # pytest's; None: the suite's folder
    start: str = "."  # the working folder
    whole: list[str] = field(default_factory=list)  # folders of which every file is the suite's
    checkout: str | None = None
    checkout_source: str | None = None


@dataclass(frozen=True)
class WatchFiles(Request[Done]):
    """Have the processes to come note what they read, until `ReadFootprint`. They are then of no use for timing."""


@dataclass(frozen=True)
class ReadFootprint(Request[Watched]):
    """Say what the watched processes have read."""


@dataclass(frozen=True)
class ReadPackedBuild(Request[Chunk]):
    """Send the piece that starts at `offset` of an archive from which another machine can time this build."""

    offset: int


@dataclass(frozen=True)
class AskRoom(Request[Room]):
    """Say what there is to run compiles in."""


@dataclass(frozen=True)
class TimeCompiles(Request[CompilesTimed]):
    """Run these of the build's commands again, all at once and each on its own core."""

    commands: list[int]
    cores: list[int]


@dataclass(frozen=True)
class TraceCompile(Request[Trace]):
    """Run one of the build's commands again, to see what takes its time."""

    command: int


@dataclass(frozen=True)
class StartProcess(Request[Done]):
    """Start a benchmark process in place of any that is there, and reply without waiting for it."""

    clear_l2: bool
    parent: str | None = None  # the socket of one to fork from, if its folder can be reached from the agent


@dataclass(frozen=True)
class StopProcess(Request[Stopped]):
    """Kill the benchmark process, if there is one, and all that it started."""


@dataclass(frozen=True)
class AwaitCollection(Request[Collected | Died | TimedOut]):
    """Wait up to `timeout` seconds for a new benchmark process to import the suite."""

    timeout: float


@dataclass(frozen=True)
class RunCommand(Request[CommandEnded]):
    """Run a suite that is a shell command from start to end, for up to `timeout` seconds."""

    command: str
    timeout: float


# Requests that the benchmark process answers.


@dataclass(frozen=True)
class ProcessRequest(Request[ReplyT]):
    """A request that the agent passes on. The benchmark process has `timeout` seconds to answer."""

    timeout: float


@dataclass(frozen=True)
class RunTest(ProcessRequest[Ready | TestEnd]):
    """Run a test up to its `benchmark` call, or to its end if it makes none."""

    test: str
    following: str | None  # so that pytest keeps the fixtures that the next test shares


@dataclass(frozen=True)
class SurveyTest(ProcessRequest[TestEnd]):
    """Run a test to its end with nothing timed, and note its benchmark's kernels and answer."""

    test: str
    following: str | None
    keeps_answer: bool  # for `ReadAnswer`


@dataclass(frozen=True)
class TakeTurn(ProcessRequest[Sampled | TestEnd]):
    """Time the waiting benchmark for one turn."""


@dataclass(frozen=True)
class TakeProfile(ProcessRequest[Profiled | TestEnd]):
    """Find where the waiting benchmark spends its time."""


@dataclass(frozen=True)
class FinishTest(ProcessRequest[Ready | TestEnd]):
    """Return from the `benchmark` call, and run the rest of the test. A plugin that reruns it leads to `Ready`."""


@dataclass(frozen=True)
class Exit(ProcessRequest[Died | TimedOut]):
    """End as a pytest process does, through all exit handlers and destructors."""


AnyRequest = (
    Probe
    | WatchGpu
    | ReadGpu
    | ReadAnswer
    | StoreSuite
    | WatchFiles
    | ReadFootprint
    | ReadPackedBuild
    | AskRoom
    | TimeCompiles
    | TraceCompile
    | StartProcess
    | StopProcess
    | AwaitCollection
    | RunCommand
    | RunTest
    | SurveyTest
    | TakeTurn
    | TakeProfile
    | FinishTest
    | Exit
)
_REQUESTS: dict[str, type[AnyRequest]] = {request.__name__: request for request in get_args(AnyRequest)}


def read_request(line: bytes | str) -> AnyRequest:
    """Return the request that a line holds. It is not checked: the host and its copy of the worker are one version."""
    fields = json.loads(line)
    return _REQUESTS[fields.pop("kind")](**fields)
