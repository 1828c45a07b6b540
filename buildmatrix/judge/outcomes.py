"""What became of each variant: whether it built, and whether its suite ran and gave right answers."""

from dataclasses import dataclass, replace

from buildmatrix.judge.artifacts import match_artifacts
from buildmatrix.judge.cells import CellIndex, describe_problem
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Build, Entry, Status


@dataclass(frozen=True)
class Outcome:
    """What became of one variant."""

    entry: Entry
    build: Build | None
    status: Status
    reason: str | None
    log: str | None = None

    @property
    def has_failed(self) -> bool:
        """Return whether the variant should have worked, and did not."""
        return self.status not in ("ok", "unsupported")

    @property
    def good_build(self) -> Build | None:
        """Return the build if it succeeded, even where its tests then failed."""
        return self.build if self.build and self.build.status == "ok" else None


def outcome_of(run: Run, index: CellIndex, entry: Entry) -> Outcome:
    """Return what became of a variant that was to be built."""
    build = run.build_of(entry.key)
    if entry.unsupported:
        return Outcome(entry, None, "unsupported", entry.unsupported)
    if build is None:
        reason = "The run stopped before this build. The same command resumes it."
        if run.manifest.shards and entry.shard:
            reason = f"Shard {entry.shard}/{run.manifest.shards} is missing or unfinished. Build it, and merge again."
        return Outcome(entry, None, "failed", reason)
    if build.status != "ok":
        return Outcome(entry, build, build.status, build.reason, build.log)
    problems = index.problems(entry.key)
    log = next((p.log for p in run.processes if p.log and p.variant == entry.key), None) if problems else None
    if wrong := [test for test, cell in problems.items() if cell.status == "incorrect"]:
        bases = [base for base, head in run.manifest.pairs if head == entry.key]
        test = min(wrong, key=lambda test: any(index.problem(base, test) for base in bases))  # a new one comes first
        return Outcome(entry, build, "incorrect", f"{test} gives a wrong answer: {problems[test].reason}", log)
    # A file that cannot be imported takes its tests with it, so it is more than one cell's value.
    for test, cell in problems.items():
        if not index.is_test(test) and cell.status != "skipped":
            return Outcome(entry, build, "failed", f"The suite cannot run ({test}): {describe_problem(cell)}", log)
    return Outcome(entry, build, "ok", None, build.log)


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
