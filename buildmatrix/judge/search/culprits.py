"""What a bisection found."""

from dataclasses import dataclass, field
from typing import Literal

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.delta import Delta, Verdict
from buildmatrix.judge.pairs import Pair
from buildmatrix.results.nights import Commit

Purpose = Literal["ends", "step", "confirm"]  # of a measurement in a search


@dataclass(frozen=True)
class Step:
    """One set of fresh processes. Its folder is a run folder of its own."""

    folder: str
    comparison: Comparison
    points: dict[str, str]  # entry key to its commit, or its settings

    @property
    def faults(self) -> dict[str, str]:
        """Return the commits or settings that could not be measured, and why."""
        outcomes = self.comparison.outcomes.items()
        broken = {
            key: o for key, o in outcomes if o.has_failed and not (o.gives_wrong_answers or o.entry.is_projects_own)
        }
        return {self.points[key]: f"{outcome.status}: {outcome.reason}" for key, outcome in broken.items()}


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

    def note_ends(self, step: Step, moved: list[Delta]) -> None:
        """Note what moved between the two ends, and what could not be judged there."""
        self.moved, comparison = moved, step.comparison
        faults = [f"{name[:40]} cannot be measured. {reason}" for name, reason in step.faults.items()]
        wrong = (outcome for outcome in comparison.failures if outcome.gives_wrong_answers)
        faults += [f"At the bad end, {outcome.reason} `git bisect` with that test finds it." for outcome in wrong]
        if not any(pair.is_built for pair in comparison.pairs) or (faults and not moved):
            self.failure = " ".join(faults) or "The two ends have no variant in common."
        else:
            self.notes += faults
        for delta in (delta for delta in comparison.deltas if delta.metric == "runtime" and delta not in moved):
            if delta.verdict in (Verdict.INCONCLUSIVE, Verdict.NOT_MEASURED):
                self.notes.append(
                    f"{delta.name} is undecided{f' ({delta.note})' if delta.note else ''}, so it was not followed."
                )
            elif delta.verdict in (Verdict.MISSING, Verdict.ADDED):
                self.notes.append(f"{delta.name} has a result at one end only, so it was not followed.")
        self.notes += [f"A change to {change.file} could not be seen." for change in comparison.run.manifest.unseen]
        self.notes = list(dict.fromkeys(self.notes))
