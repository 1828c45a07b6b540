"""One piece of harm, in one file, for one GPU or for all."""

from dataclasses import dataclass, field
from typing import NamedTuple

from buildmatrix.binary.coverage import Running
from buildmatrix.hazard_kinds import HazardKind

NEW_FILE = "new file"  # the cause of a hazard whose file the base does not have


class Harm(NamedTuple):
    """What became of one kernel. `before` and `after` are the figure that the hazard is about."""

    name: str
    base: Running | None
    head: Running
    before: int
    after: int
    gravity: float  # by which the kernels of one hazard are ranked
    about: str = ""  # the kind of instruction, or the threads in a block


@dataclass
class Hazard:
    """A hazard. Which of the fields after `file` it has depends on its kind."""

    kind: HazardKind
    file: str
    gpu: str | None = None
    harms: list[Harm] = field(default_factory=list)  # the gravest first
    lost: list[str] = field(default_factory=list)  # the kernels of which head has no copy
    is_left_out: bool = False  # they are lost though nothing that they are made from has changed
    subjects: list[str] = field(default_factory=list)  # libraries, symbols, folders or versions
    about: str = ""  # which of its tags' promises a wheel breaks: "versions", "suffix", "abi3", "processor" or "pages"
    versions: list[str] = field(default_factory=list)  # of torch, on which it does not load
    before: str | None = None
    after: str | None = None
    cause: str | None = None  # a path, a tag, or a cause of `DriverNeed`
    flags: list[tuple[str, bool]] = field(default_factory=list)  # that may have done it, and whether each was gained
    fails: bool = False
    accepted: bool = False

    @property
    def kernels(self) -> list[str]:
        """Return the kernels that it is about, the gravest first."""
        return list(dict.fromkeys([*(harm.name for harm in self.harms), *self.lost]))

    @property
    def rank(self) -> tuple[bool, int, float]:
        """Return a key that sorts the gravest first."""
        return not self.fails, list(HazardKind).index(self.kind), -self.harms[0].gravity if self.harms else 0
