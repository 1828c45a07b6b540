"""All that one night found: its record, and the evidence that its report is written from."""

from dataclasses import dataclass, field

from buildmatrix.errors import Exit
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.search.regressions import TracedRegression
from buildmatrix.results.nights import Night


@dataclass(frozen=True)
class Tracked:
    """The result of tracking one commit."""

    night: Night
    reference: Night | None
    comparison: Comparison | None  # None if the history had this night already, and nothing was measured
    traces: list[TracedRegression] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    is_owed: bool = False  # an earlier command stored the night, and ended before it had reported the signals

    @property
    def exit_code(self) -> Exit:
        """Return 1 for a signal, even beside a broken variant, since a signal is raised only once."""
        if self.traces or self.is_owed:
            return Exit.OVER_BUDGET
        return self.comparison.exit_code() if self.comparison and self.comparison.failures else Exit.OK
