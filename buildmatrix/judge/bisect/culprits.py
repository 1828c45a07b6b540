"""What a bisection found."""

from dataclasses import dataclass, field

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta
from buildmatrix.judge.pairs import Pair


@dataclass(frozen=True)
class Commit:
    """A commit, as a report names it."""

    hash: str
    date: str
    subject: str


@dataclass(frozen=True)
class Step:
    """One set of fresh processes. Its folder is a run folder of its own."""

    folder: str
    comparison: Comparison
    points: dict[str, str]  # entry key to its commit, or its settings


@dataclass
class Culprit:
    """A commit or a setting that is confirmed to move something."""

    deltas: list[Delta]
    step: Step  # the measurement that confirmed it
    pairs: list[Pair]
    parent: Commit | None = None
    candidates: list[Commit] = field(default_factory=list)  # more than one where unusable commits hide it
    setting: str | None = None
    is_removal: bool = False
    together_with: list[str] = field(default_factory=list)
    requires: list[str] = field(default_factory=list)  # other settings without which it does not build


@dataclass
class Bisection:
    """All that a bisection has found so far."""

    project: str
    command: str
    ends: tuple[str, str]
    moved: list[Delta] = field(default_factory=list)
    culprits: list[Culprit] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # what could not be measured, and why
    notes: list[str] = field(default_factory=list)
    failure: str | None = None  # an end that does not work
    builds: int = 0
