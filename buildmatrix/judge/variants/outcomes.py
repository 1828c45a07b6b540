"""What became of each variant: whether it built, and whether its suite ran and gave right answers."""

from dataclasses import dataclass, replace

from buildmatrix.judge.artifacts import match_artifacts
from buildmatrix.judge.variants.cells import CellIndex
from buildmatrix.judge.variants.faults import Fault, FaultKind, breakage, faults_of_the_suite
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Build, Entry, Status


@dataclass(frozen=True)
class Outcome:
    """What became of one variant. Its first fault gives its status."""

    entry: Entry
    build: Build | None
    faults: tuple[Fault, ...] = ()
    log: str | None = None

    @property
    def status(self) -> Status:
        """Return the one word that a report has for it."""
        if self.entry.unsupported:
            return "unsupported"
        return self.faults[0].status if self.faults else "ok"

    @property
    def reason(self) -> str | None:
        """Return the sentence that explains its status."""
        return self.faults[0].reason if self.faults else self.entry.unsupported

    @property
    def has_failed(self) -> bool:
        """Return whether the variant should have worked, and did not."""
        return bool(self.faults)

    @property
    def gives_wrong_answers(self) -> bool:
        """Return whether any of its tests fails an assertion."""
        return any(fault.kind is FaultKind.WRONG_ANSWER for fault in self.faults)

    @property
    def good_build(self) -> Build | None:
        """Return the build if it succeeded, even where its tests then failed."""
        return self.build if self.build and self.build.status == "ok" else None


def outcome_of(run: Run, index: CellIndex, entry: Entry) -> Outcome:
    """Return what became of a variant that was to be built."""
    build = run.builds.get(entry.key)
    if entry.unsupported:
        return Outcome(entry, None)
    if build is None:
        reason = "The run stopped before this build. The same command resumes it."
        if run.manifest.shards and entry.shard:
            reason = f"Shard {entry.shard}/{run.manifest.shards} is missing or unfinished. Build it, and merge again."
        return Outcome(entry, None, (Fault(FaultKind.NO_BUILD, "", "failed", reason),))
    if build.status != "ok":
        return Outcome(entry, build, (Fault(FaultKind.NO_BUILD, "", build.status, build.reason),), build.log)
    faults = tuple(faults_of_the_suite(index, entry.key))
    logs = (process.log for process in run.processes if process.log and process.variant == entry.key)
    return Outcome(entry, build, faults, next(logs, None) if faults else build.log)


def held_against(run: Run, base: Outcome, head: Outcome) -> Outcome:
    """Return head's outcome with what it has broken of the base's, and with the faults that the base lacks first."""
    old, new = base.good_build, head.good_build
    broken = breakage(run, (base.entry.key, head.entry.key), old, new) if old and new else []
    return replace(head, faults=tuple(sorted([*head.faults, *broken], key=lambda fault: fault in base.faults)))


def fails_beside(base: Outcome, head: Outcome) -> bool:
    """Return whether head fails a gate: by a fault that the base lacks, or by one that leaves nothing to judge."""
    if head.entry.unsupported:
        return not base.entry.unsupported
    if is_beyond_these_tools(base, head):
        return False
    return any(fault not in base.faults or fault.kind.leaves_nothing_to_judge for fault in head.faults)


def is_beyond_these_tools(base: Outcome, head: Outcome) -> bool:
    """Return whether the project's own settings fail to build here for a reason that is not the change."""
    lacks_a_tool = bool(head.build and head.build.tool_missing)
    return head.entry.is_projects_own and not head.good_build and (lacks_a_tool or not base.good_build)


def measuring_programs_of(other: Outcome, outcome: Outcome) -> Outcome:
    """Return the outcome with the programs that the other side measures among its own artifacts.

    By default programs are measured only where there is no library, so a project's first library would hide them.
    """
    theirs, build = other.good_build, outcome.good_build
    if not (theirs and build and build.unmeasured_programs):
        return outcome
    matches = match_artifacts([file for file in theirs.artifacts if file.is_program], build.unmeasured_programs)
    wanted = [match.head for match in matches if match.base and match.head]
    if not wanted:
        return outcome
    fields = {name: getattr(build, name) for name in Build.model_fields}
    fields["artifacts"] = [*build.artifacts, *wanted]
    fields["unmeasured_programs"] = [file for file in build.unmeasured_programs if file not in wanted]
    return replace(outcome, build=Build(**fields))
