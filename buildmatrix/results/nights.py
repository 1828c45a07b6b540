"""What a history stores: one record for each night, which is one commit measured beside a reference.

Times are seconds, sizes are bytes, and commits are full hashes.
"""

from datetime import datetime
from enum import StrEnum, auto
from typing import Annotated, NamedTuple

from pydantic import AwareDatetime, BaseModel, Field, StringConstraints

from buildmatrix.results.records import Record, Status

# These reach git's command line and file names, and a history may come from a branch that others can write.
Hash = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{8,64}$")]
NightId = Annotated[str, StringConstraints(pattern=r"^[0-9][0-9A-Za-z-]*$")]


class Commit(BaseModel):
    """A commit, with enough to show it where the repository is not at hand."""

    hash: Hash
    date: str
    subject: str


class Reading(NamedTuple):
    """One time of one night. It is a tuple because a history holds up to a million."""

    value: float  # on that night's machine
    ratio: float | None = None  # to the reference, on the same machine
    low: float | None = None
    high: float | None = None


class TrackedVariant(BaseModel):
    """What one night found for one variant."""

    id: str
    was: str | None = None  # its id in the reference
    status: Status
    reason: str | None = None
    has_failed: bool = False
    tools: dict[str, str] = {}  # their versions
    locks: dict[str, Hash] = {}  # for each managed tool: its file under locks/
    size: int | None = None
    size_parts: dict[str, int] = {}  # each architecture's code, and the rest
    is_over_max_size: bool = False
    cover: dict[str, str] = {}  # by GPU
    runs_as_reference: bool = False  # a suite cannot tell the two apart, so it was not timed
    readings: dict[str, dict[str, Reading]] = {}  # by metric, then by name


class SignalCause(StrEnum):
    """What a signal was traced to."""

    COMMIT = auto()
    CREEP = auto()  # several commits, each within the budget
    TOOLS = auto()
    RANGE = auto()  # some commits that could not be told apart
    LIMIT = auto()  # nothing moved: it was so when the rule first applied


class Change(BaseModel):
    """One metric of one variant, before and after."""

    variant: str
    metric: str
    name: str
    base: float | str | None = None
    head: float | str | None = None
    ratio: float | None = None
    max_size: int | None = None  # set when it is exceeded


class RaisedSignal(Change):
    """A change that would fail a gate, and where it came from."""

    cause: SignalCause
    good: Hash  # the last commit that is known to be without it
    bad: Hash  # the first that is known to have it
    commit: Commit | None = None  # set if one commit brought it


class Drift(BaseModel):
    """How far something had worsened, within its budget, when the reference moved. It goes on counting."""

    since: NightId
    variant: str
    metric: str | None = None  # None for all of a variant that could not be compared
    name: str | None = None
    ratio: float | None = None  # None if it could not be measured


class Night(Record):
    """One commit, measured beside the reference on one machine."""

    id: NightId
    project: str
    tool_version: str
    measured: AwareDatetime
    commit: Commit
    depth: int  # how many commits lead to it, which puts a history in order
    machine: str = ""
    setup: str = ""  # a digest of the recipe, the backend and the locks
    suite: str = ""  # a digest
    benchmarks: dict[str, str]  # a digest of each one's code, by which it is followed through a rename
    reference: NightId | None = None
    is_reference: bool = False  # the nights after it are measured beside it
    variants: list[TrackedVariant]
    unchecked: int = 0  # the comparisons that were planned and not decided
    signals: list[RaisedSignal]
    gaps: list[str] = Field(default_factory=list)  # a sentence for each thing that no later night will check either
    improvements: list[Change] = Field(default_factory=list)
    drift: list[Drift] = Field(default_factory=list)

    @property
    def place(self) -> tuple[int, datetime]:
        """Return the key that puts every night after its reference."""
        return self.depth, self.measured

    @property
    def failures(self) -> list[TrackedVariant]:
        """Return the variants that did not build, load or answer rightly."""
        return [variant for variant in self.variants if variant.has_failed]

    @property
    def has_report(self) -> bool:
        """Return whether the history keeps its report. That of a quiet night would say nothing."""
        return bool(self.signals or self.failures or self.improvements or self.gaps)
