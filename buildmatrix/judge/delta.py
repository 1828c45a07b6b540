"""A delta, which is one metric of one variant against its base, and the verdicts and reasons that it can have."""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Any, Literal, NamedTuple

from buildmatrix.judge.variants.cells import describe_problem
from buildmatrix.results.records import Cause, Cell, Difference

TOTAL = "total"  # the name of a delta that is about a whole build


class Verdict(StrEnum):
    """What a delta shows about head."""

    WORSE = auto()
    BETTER = auto()
    SAME = auto()
    CHANGED = auto()  # different, and neither better nor worse
    INCONCLUSIVE = auto()
    ADDED = auto()
    MISSING = auto()
    NOT_MEASURED = auto()


class Basis(StrEnum):
    """What a delta's verdict rests on. A delta without one is unchecked."""

    MEASURED = auto()
    IDENTICAL = auto()  # both sides are proved to be the same thing


class Reason(StrEnum):
    """Why a delta has no plain verdict."""

    NOT_PAIRED = auto()
    NEAR_BUILD_BUDGET = auto()
    OUTSIDE_THE_COMPILERS = auto()
    UNWRAPPED_COMPILER = auto()
    TOO_FEW_PROCESSES = auto()
    NEAR_THRESHOLD = auto()
    NOISE = auto()
    DIFFERENT_MACHINES = auto()
    WRONG_ANSWERS = auto()
    TEST_PROBLEM = auto()  # the delta's `problem` says which
    LEFT_THE_SUITE = auto()
    NOT_IN_NEW_RESULTS = auto()
    NO_BUILD = auto()
    VARIANT_GONE = auto()
    VARIANT_NEW = auto()
    NEW_TEST = auto()
    PARAMETERS_MOVED = auto()
    NOT_RUN = auto()
    SHARED_CODE_EDITED = auto()
    NOT_RECORDED = auto()
    NOTHING_IN_COMMON = auto()
    UNDECIDED = auto()  # for a cause that has no name of its own
    UNDER_FLOOR = auto()
    WITHIN_BUDGET = auto()
    DEVICE_TIME_LOST = auto()
    ONLY_PTX = auto()
    UNREAD = auto()
    ANSWER_VARIES = auto()
    ANSWER_UNREADABLE = auto()
    NO_ANSWER = auto()
    DIFFERENCE_UNKNOWN = auto()
    LIST_SET_ELSEWHERE = auto()
    OWN_SETTINGS_UNSEEN = auto()


Side = Literal["base", "head", "both"]


# The verdict says enough for the reasons that are not here.
_NOTES = {
    Reason.NOT_PAIRED: "the compiles were not timed side by side",
    Reason.NEAR_BUILD_BUDGET: "too near the budget",
    Reason.OUTSIDE_THE_COMPILERS: "the time outside the compilers may have grown",
    Reason.UNWRAPPED_COMPILER: "some compiles could not be timed by themselves",
    Reason.TOO_FEW_PROCESSES: "too few processes",
    Reason.NEAR_THRESHOLD: "too near the threshold",
    Reason.NOISE: "could not be told from noise",
    Reason.DIFFERENT_MACHINES: "different machines",
    Reason.WRONG_ANSWERS: "no speed-up is claimed for a build with wrong answers",
    Reason.LEFT_THE_SUITE: "no longer in the suite, or its file cannot be imported",
    Reason.VARIANT_GONE: "the variant is gone",
    Reason.VARIANT_NEW: "a new variant",
    Reason.NO_BUILD: "one side has no working build",
    Reason.SHARED_CODE_EDITED: "both sides ran one copy of changed code",
    Reason.PARAMETERS_MOVED: "its numbered parameters differ between the sides; name them with ids=",
    Reason.NOT_RUN: "not run on both sides",
    Reason.NOT_RECORDED: "not recorded on both sides",
    Reason.NOTHING_IN_COMMON: "the two sides have nothing in common",
    Reason.UNDER_FLOOR: "too few bytes to count",
    Reason.WITHIN_BUDGET: "within budget",
    Reason.UNREAD: "some of its device code cannot be read",
    Reason.ONLY_PTX: "a changed kernel has only PTX for a GPU",
    Reason.DEVICE_TIME_LOST: "the base has a device time, and head has none",
    Reason.ANSWER_VARIES: "the answer differs between processes of one build",
    Reason.ANSWER_UNREADABLE: "the call returns something other than numbers, texts, arrays or containers of those",
    Reason.NO_ANSWER: "the call returns nothing that was recorded",
    Reason.DIFFERENCE_UNKNOWN: "the answers differ, and by how much was not measured",
    Reason.LIST_SET_ELSEWHERE: "it sets a list of targets where no build reads it",
    Reason.OWN_SETTINGS_UNSEEN: "the project's own settings could not be seen",
}


class Delta(NamedTuple):
    """One metric of one variant, against its base.

    It is a tuple because a large matrix has 200,000, and a frozen dataclass takes several times as long to make.
    """

    variant: str
    metric: str
    name: str  # of a benchmark, an artifact, a target or a GPU; or TOTAL
    base: float | str | None
    head: float | str | None
    verdict: Verdict
    ratio: float | None = None  # head over base
    low: float | None = None
    high: float | None = None
    samples: int | None = None  # blocks, or pairs of compiles; None for an exact metric
    budget: float | None = None
    max_size: int | None = None  # set when it is exceeded
    over_budget: bool = False
    accepted: bool = False
    reason: Reason | None = None
    problem: Cell | None = None  # the cell that failed or was skipped
    kernels: Sequence[str] = ()
    axes: Sequence[str] = ()  # those that account for it, in a matrix run
    basis: Basis | None = None
    problem_side: Side | None = None  # where `problem` is
    aliases: Sequence[str] = ()  # further names that a budget or --accept may use
    difference: Difference | None = None  # between two answers
    causes: Sequence[Cause] = ()  # of a longer build, the largest first

    @property
    def note(self) -> str | None:
        """Return the reason in words, for people. Code reads `reason`."""
        if self.reason is Reason.TEST_PROBLEM and self.problem:
            problem = describe_problem(self.problem)
            if self.problem_side == "base":
                return f"on the base: {problem}"
            return f"in another process: {problem}" if self.has_both_sides else problem
        return _NOTES.get(self.reason) if self.reason else None

    @property
    def has_both_sides(self) -> bool:
        """Return whether base and head each have a value."""
        return self.base is not None and self.head is not None

    @property
    def is_worse_or_better(self) -> bool:
        """Return whether it is shown to have moved in a direction."""
        return self.verdict in (Verdict.WORSE, Verdict.BETTER)

    @property
    def is_beyond_its_threshold(self) -> bool:
        """Return whether it is shown to have moved by more than its budget, or than is notable if it has none."""
        return self.is_worse_or_better and self.reason is not Reason.WITHIN_BUDGET

    @property
    def spoils_the_answer(self) -> bool:
        """Return whether head's answer is shown to have a new NaN, infinity or shape."""
        return self.verdict is Verdict.CHANGED and self.difference is not None and self.difference.is_spoiled

    @property
    def reads_lower(self) -> bool:
        """Return whether head's value is below base's, whatever the verdict."""
        return bool(self.ratio and self.ratio < 1)

    def to_json(self) -> dict[str, Any]:
        """Return the delta as every JSON report gives it."""
        return {
            "variant": self.variant,
            "metric": self.metric,
            "name": self.name,
            "base": self.base,
            "head": self.head,
            "verdict": self.verdict,
            "basis": self.basis,
            "ratio": self.ratio,
            "low": self.low,
            "high": self.high,
            "samples": self.samples,
            "budget": self.budget,
            "max_size": self.max_size,
            "over_budget": self.over_budget,
            "accepted": self.accepted,
            "note": self.note,
            "kernels": self.kernels,
            "axes": self.axes,
            **({"causes": [cause.model_dump() for cause in self.causes]} if self.metric == "build_time" else {}),
            **({"difference": self.difference and self.difference.model_dump()} if self.metric == "answer" else {}),
        }


def verdict_beyond(growth: float, margin: float) -> Verdict:
    """Return worse or better for a cost that grew or shrank by more than the margin, and same otherwise."""
    if growth > margin:
        return Verdict.WORSE
    return Verdict.BETTER if growth < -margin else Verdict.SAME
