"""What a run folder stores. Times are seconds, sizes are bytes, and paths are relative to the folder."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from buildmatrix.binary.facts import Binary, combined
from buildmatrix.worker.protocol import SkipKind

RECORDED = "recorded"  # the backend, and the one variant, of a folder that `record` wrote
Status = Literal["ok", "unsupported", "failed", "timeout", "oom", "mismatch", "unloadable", "incorrect"]
CellStatus = Literal["ok", "skipped", "incorrect", "error", "crashed", "oom", "timeout"]


class Record(BaseModel):
    """The base of all that is stored as a file of its own, with the version of its format."""

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    format_version: Literal[1] = Field(default=1, alias="schema")


class Gpu(BaseModel):
    """A GPU, as its driver describes it."""

    uuid: str
    name: str
    capability: str
    driver: str
    board: str = ""  # its UUID in nvidia-smi, which is another for a MIG instance
    cuda: str | None = None  # the newest version that the driver is for
    mode: str = "Default"  # its compute mode


class Machine(BaseModel):
    """The machine that built or timed something."""

    cpu: str
    cores: int
    memory: int
    kernel: str
    identity: str = ""  # a hash of the host's name and id
    gpu: Gpu | None = None
    gpu_problem: str | None = None  # why CUDA does not start, where there is a driver


class Entry(BaseModel):
    """A variant's row in the manifest."""

    key: str  # its id; "base/" and its id on a gate's base side
    id: str
    label: str  # the part of the id that tells it from the others
    side: Literal["base", "head"] = "head"
    axes: dict[str, str] = {}
    targets: list[str] = []
    settings: dict[str, str] = {}  # by axis, also those that the recipe leaves out: what its label stands for
    unsupported: str | None = None
    shard: int | None = None  # the one that builds it, counted from 1
    is_projects_own: bool = False  # it is not in the recipe, and is built as the project itself asks


class Budget(BaseModel):
    """The most that a metric may worsen, for the names and variants that match the patterns."""

    metric: str
    limit: float  # a fraction; bytes for max_size
    name: str = "*"
    variant: str = "*"


class SettingsChange(BaseModel):
    """How the settings that the project itself chooses differ between the sides, as dry runs showed them."""

    variant: str  # whose pair judges the change
    targets: tuple[list[str], list[str]]  # here and below: the base's, and head's
    compilers: tuple[str, str]
    build_types: tuple[str | None, str | None]
    origins: list[str]  # the lines, files or packages that the changed targets come from


class UnseenChange(BaseModel):
    """A change that may alter what the project ships, and that no build of the run can show."""

    variant: str
    file: str
    line: int | None = None
    variable: str | None = None  # the list of targets that the line sets, or the switch
    is_switch: bool = False
    error: str | None = None  # why the project's own settings could not be seen


class Manifest(Record):
    """The plan of a run: its variants, the pairs to compare, and their budgets."""

    kind: Literal["run", "gate", "compare"]
    project: str
    tool_version: str
    started: str
    command: str
    backend: str
    fingerprint: str  # of all that a resumed run must find unchanged
    recipe_digest: str = ""  # of all that shards must have in common besides
    entries: list[Entry]
    pairs: list[tuple[str, str]]  # keys of base and head
    baseline: str | None = None
    has_suite: bool = False
    benchmarks: list[str] = []  # as the suite's text names them, for the pairs that need no timing
    budgets: list[Budget] = []  # the last match wins
    gpus: list[str] = []
    fail_on: list[str] = []  # kinds of hazard, besides those that always fail
    accepted: list[str] = []
    base_commit: str | None = None
    edited_shared_code: list[str] = []  # modules that head changes, and of which both sides ran one copy
    settings_changes: list[SettingsChange] = []
    unseen: list[UnseenChange] = []
    shards: int | None = None  # set when the builds are made by `build`, for `bench` to time
    notes: list[str] = []


class StoredLock(Record):
    """The exact packages of one tool."""

    packages: list[dict[str, Any]]


class Command(BaseModel):
    """One call of a compiler."""

    role: Literal["host", "nvcc", "other"]
    program: str
    arguments: list[str]
    sources: list[str]
    seconds: float  # of CPU time
    peak_memory: int  # of all its processes together
    exit_code: int
    arch_seconds: dict[str, float] = {}  # here and below: how nvcc shared its time out
    phase_seconds: dict[str, float] = {}
    largest_process: int = 0
    memory_curve: list[int] = []  # the peak in each of some equal stretches of its time
    identity: str | None = None  # the same in two builds if its words and all that it read are; None if not known
    timed_by: str = ""  # the id of the command of buildmatrix that measured its costs
    is_replayable: bool = False  # the worker can run it again beside the finished build
    # In a recording: why it has no time, and how much it read.
    unmeasured: Literal["cache", "unseen", "unfinished"] | None = None
    bytes_read: int | None = None
    replaced_targets: list[str] = []  # the project's own, if the variant's took their place
    stubbed_targets: list[str] = []  # in a probe or a dry run: those that it would have compiled for
    stopped_the_build: bool = False  # it made a mismatch certain, and was not run
    reused: bool = False  # it was not run, and its costs are those of the run that was stored

    @property
    def name(self) -> str:
        """Return its source files, or what it does without any."""
        return " ".join(self.sources) or ("standard input" if "-" in self.arguments else "link")


class Outside(BaseModel):
    """What a build takes besides its compiler commands."""

    cpu: float = 0
    idle: float = 0  # while it compiled nothing, and all its processes slept
    memory: int = 0  # the most that its other processes held while a compiler ran
    compiler_memory: int = 0  # the peak of the largest compile that no wrapper stood in front of
    unwrapped: float = 0  # the seconds for which such compiles ran. Their work is part of `cpu`

    @property
    def seconds(self) -> float:
        """Return its part of the build's time."""
        return self.cpu + self.idle


class Build(Record):
    """One attempt to build a variant, and what it made."""

    variant: str
    status: Status
    reason: str | None = None
    first_error: str | None = None
    tool_missing: bool = False
    job_lost: bool = False
    ran_a_stub: bool = False  # in a probe or a dry run: it ran a program of its own, which did nothing
    log: str | None = None
    reused: bool = False
    build_id: str | None = None  # new each time that a build really runs, and kept when it is reused
    timed_by: str | None = None  # the id of the command of buildmatrix that ran it
    image: str | None = None
    git_tag: str | None = None  # the version that git gave it
    seconds: float | None = None  # what a cold build takes on one core: its commands' and `outside`'s together
    cpu: float | None = None  # the part of that in which it was not idle
    outside: Outside | None = None  # None if it was not built here, or by a release that recorded wall times
    spent: float | None = None  # the wall time that it really took
    most_at_once: int = 0  # compiler commands
    drivers: list[str] = []  # those of setuptools, cmake, ninja and make that it was seen to use
    variables: dict[str, str] = {}  # in a recording: those that choose targets, as its compilers saw them
    runs_as: list[str] = []  # the ids of the builds that a suite cannot tell from this one
    # The kernels of its base that it lacks though nothing that they are made from has changed, each with its source.
    kernels_left_out: dict[str, str] = {}
    build_type: str | None = None  # CMake's; "" is none
    packages_by_target: dict[str, str] = {}  # the CMake package that brought each target in
    peak_memory: int | None = None  # of its largest command
    jobs: int | None = None
    tools: dict[str, str] = {}
    commands: list[Command] = []  # as they started
    artifacts: list[Binary] = []
    unmeasured_programs: list[Binary] = []  # where the libraries beside them are the artifacts by default
    missing_libraries: dict[str, list[str]] = {}  # for each artifact that was checked: those that it does not find
    found_only_here: dict[
        str, list[str]
    ] = {}  # for a wheel's files: the libraries that they take from the build's folder
    machine: Machine | None = None
    notes: list[str] = []
    idle_flags: list[str] = []  # the variant's flags that had no effect; a note says why
    remedies: dict[str, Any] = {}  # what `reason` asks to be added to the recipe, by key, such as "project.env"

    @property
    def is_final(self) -> bool:
        """Return whether the result stands. What may be the machine's doing is tried again on resuming."""
        return not (self.tool_missing or self.job_lost or self.status in ("timeout", "oom"))

    @property
    def is_cold(self) -> bool:
        """Return whether it ran every compiler command."""
        return not any(command.reused for command in self.commands)

    @property
    def compiles(self) -> dict[str, int]:
        """Return how many commands with a source file ran for this record, and how many were reused."""
        compiles = [command for command in self.commands if command.sources]
        reused = sum(1 for command in compiles if command.reused or self.reused)
        unknown = sum(1 for command in compiles if command.unmeasured in ("cache", "unseen") and not command.reused)
        return {"ran": len(compiles) - reused - unknown, "reused": reused} | ({"unknown": unknown} if unknown else {})

    @cached_property
    def binary(self) -> Binary:
        """Return the facts of all its artifacts, taken together."""
        return combined(self.artifacts)


class PairedTime(BaseModel):
    """The CPU time of one command of each side, run again. A command goes by its place in its build."""

    base: int
    head: int
    base_seconds: float
    head_seconds: float
    shared_a_core: bool = True  # False: the two did not fit in memory together, and ran one after the other


class Cause(BaseModel):
    """A part of a build's time, or of its growth. A file's seconds include those of what is in it."""

    kind: Literal["file", "header", "template", "kernel", "target", "flag"]
    name: str
    seconds: float
    evidence: str = ""  # counts that have no noise, or the phase


class CostStudy(Record):
    """What running commands again showed of two builds' times, or of a baseline's alone."""

    base: str | None  # keys
    head: str
    build_ids: tuple[str | None, str | None] = (None, None)  # it holds only for these builds
    times: list[PairedTime] = []
    failed: list[int] = []  # head's commands that could not be paired
    causes: list[Cause] | None = None  # those that traces found inside files; None until that was tried
    whole_builds: list[tuple[float, float]] = []  # base's and head's, from a release that built both again


@dataclass(slots=True)
class Cell:
    """One test in one process. Not a model, since a large run holds a million of them."""

    status: CellStatus
    reason: str | None = None
    duration: float = 0
    runtime: float | None = None  # the mean time of a call; None for a test that times nothing
    samples: int = 0
    first_call: float | None = None
    cpu_memory: int | None = None
    gpu_memory: int | None = None
    throughput: float | None = None  # any rate; only other tools' files have one
    uses_gpu: bool = False
    group: str | None = None
    reference: bool = False
    is_benchmark: bool | None = None  # whether the test asks for the `benchmark` fixture; None where that is unknown
    extra_info: dict[str, float] = field(default_factory=dict)  # the numbers in the fixture's own
    parameters: str | None = None  # a digest of those that the test's name gives only by position
    device_time: float | None = None  # what the GPU spends on a call, however long the launch takes
    no_device_time: str | None = None  # why a benchmark that uses the GPU has none
    answer: str | None = None  # a digest of what the first call returned
    skip: SkipKind | None = None
    threads: int | Literal["several"] | None = None  # that worked in most turns, for a benchmark on the host
    has_context: bool = False  # CUDA had started, so even a benchmark that seems to keep to the host may use it


class GpuState(BaseModel):
    """What else the GPU was doing while a process was timed."""

    other_processes: int | None = 0  # None: they cannot be seen from inside a container
    sm_clock: int | None = None
    memory_clock: int | None = None
    throttled_by: list[str] = []


class Process(Record):
    """The cells of one variant in one block."""

    variant: str
    block: int
    block_seconds: float
    cells: dict[str, Cell]
    machine: Machine
    gpu_state: GpuState | None = None
    collected: list[str] = []  # in a variant's first process: every test that it is meant to run
    exits_cleanly: bool | None = None  # None if the process was killed, as all but a variant's first are
    log: str | None = None


class Profile(Record):
    """Seconds per call of one benchmark, by function."""

    variant: str
    benchmark: str
    functions: dict[str, float] = {}
    kernels: dict[str, float] = {}
    note: str | None = None
    samples: int | None = None  # behind `functions`


class Difference(BaseModel):
    """How far one answer is from another."""

    absolute: float | None = None  # the most that a number differs by; None if `unlike` says why there is no bound
    relative: float | None = None  # the most that one differs by, over the largest magnitude in its array on the base
    differing: int = 0  # numbers
    values: int = 0
    unlike: str | None = None
    is_spoiled: bool = False  # head's has a NaN or an infinity where the base's has none, or another shape
    own: float | None = None  # as `relative`, between two processes of one build, if those were compared


class SurveyedTest(BaseModel):
    """What an untimed pass over one benchmark found."""

    answer: str | None = None  # a digest
    kernels: list[str] | None = None  # None if they could not be seen, for the reason in `note`
    note: str | None = None
    device_span: float | None = None  # the profiler's time from a call's first kernel to its last, behind a hold
    differences: dict[str, Difference] = {}  # from the answer of each base, by its key


class Survey(Record):
    """The untimed pass over one variant's benchmarks: those that use the GPU, and those whose answers differ."""

    variant: str
    tests: dict[str, SurveyedTest]
