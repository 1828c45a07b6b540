"""All that one night found: its record, and the evidence that its report is written from."""

from dataclasses import dataclass, field

from buildmatrix.errors import Exit
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.tracking.regressions import Regression
from buildmatrix.results.nights import Cause, Night, TrackedCommit


@dataclass(frozen=True)
class Trace:
    """A regression, and where it came from."""

    regression: Regression
    cause: Cause
    good: str  # the last commit that is known to be without it
    bad: str  # the first that is known to have it
    commit: TrackedCommit | None = None  # set if one commit brought it
    evidence: Comparison | None = None  # of `good` and `bad`
    tools: list[str] = field(default_factory=list)  # how they changed


@dataclass(frozen=True)
class Tracked:
    """The result of tracking one commit."""

    night: Night
    reference: Night | None
    comparison: Comparison | None  # None if the history had this night already, and nothing was measured
    traces: list[Trace] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def exit_code(self) -> Exit:
        """Return 1 for a signal, even beside a broken variant, since a signal is raised only once."""
        if self.traces:
            return Exit.OVER_BUDGET
        return self.comparison.exit_code() if self.comparison and self.comparison.failures else Exit.OK
