"""The run folder: write-once records, each put in place by a rename, so a run can stop anywhere."""

import hashlib
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from buildmatrix.atomic import write_atomically
from buildmatrix.decoding import decode
from buildmatrix.errors import InputError
from buildmatrix.metrics import METRICS, measured_per_benchmark
from buildmatrix.results.migration import StoredBuild, first_builds, migrate
from buildmatrix.results.records import Build, CostStudy, Manifest, Process, Profile, Record, Survey, SurveyedTest

MANIFEST = "buildmatrix-run.json"
HANDOVER = "handover"
_TOO_LONG = 150  # characters in a file's name
_KEPT_BEFORE_HASH = 120
R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Origin:
    """Where a run's numbers came from, as the facts that judging needs. The defaults are buildmatrix's own."""

    format: str = "buildmatrix"
    metrics: list[str] = field(default_factory=measured_per_benchmark)  # those that its cells can hold
    floors: dict[str, float] = field(default_factory=dict)  # in place of the table's, by metric
    metric_by_name: dict[str, str] = field(default_factory=dict)  # for the names that are not times
    threshold_metrics: tuple[str, ...] = ("size", "runtime")  # those whose budget --threshold sets
    notes: list[str] = field(default_factory=list)  # what reading it brought to light
    has_builds: bool = True
    identifies_hosts: bool = True  # False: a host's name proves little, so machines are compared by hardware
    single_values_decide: bool = False  # whether one value a side gets a verdict, from the threshold alone
    holds_only_results: bool = False  # every name should have a number, as a suite's plain tests need not
    has_test_ids: bool = True  # names are pytest's FILE::TEST

    def floor(self, metric: str) -> float:
        """Return the difference within which two values of the metric are the same."""
        return self.floors.get(metric, METRICS[metric].floor)


@dataclass
class Run:
    """A run's records, in memory."""

    manifest: Manifest
    builds: dict[str, Build] = field(default_factory=dict)  # by variant
    processes: list[Process] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)
    surveys: dict[str, Survey] = field(default_factory=dict)  # by variant
    studies: dict[tuple[str | None, str], CostStudy] = field(default_factory=dict)  # by the keys of base and head

    def good_build(self, key: str) -> Build | None:
        """Return the variant's build, if that succeeded."""
        build = self.builds.get(key)
        return build if build and build.status == "ok" else None

    def study_of(self, base: str | None, head: str) -> CostStudy:
        """Return the study of two variants' builds, or of one alone. It is empty unless it is of these very builds."""
        ids = self.builds[base].build_id if base else None, self.builds[head].build_id
        known = self.studies.get((base, head))
        return known if known and known.build_ids == ids else CostStudy(base=base, head=head, build_ids=ids)

    def profile_of(self, key: str, benchmark: str) -> Profile | None:
        """Return the profile of one benchmark of one variant, if it was taken."""
        return next((known for known in self.profiles if (known.variant, known.benchmark) == (key, benchmark)), None)

    def surveyed(self, key: str, benchmark: str) -> SurveyedTest | None:
        """Return what the untimed pass found of one benchmark of one variant, if there was one."""
        return self.surveys[key].tests.get(benchmark) if key in self.surveys else None


def file_name(key: str) -> str:
    """Return a name for the variant's files that is safe on disk, and that no other key gets."""
    name = key.removeprefix("base/")
    safe = re.sub(r"[^A-Za-z0-9_.+@-]", "_", name)
    if safe != name or len(safe) >= _TOO_LONG or safe.startswith(("base--", ".")):
        safe = f"{safe.lstrip('.')[:_KEPT_BEFORE_HASH]}-{_hash(key)}"
    return safe if name == key else f"base--{safe}"


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


class RunFolder:
    """Reads and writes the records of one run. The paths that it returns are relative to the folder."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def exists(self) -> bool:
        """Return whether the folder holds a run."""
        return (self.path / MANIFEST).is_file()

    def variant_folder(self, key: str) -> str:
        """Return the folder of the variant's log, locks and Dockerfile."""
        return f"variants/{file_name(key)}"

    def job_file(self, key: str) -> str:
        """Return the file that tells another machine how to build the variant."""
        return f"{HANDOVER}/jobs/{file_name(key)}.json"

    def built_archive(self, key: str) -> str:
        """Return the archive that carries the variant's build to another machine."""
        return f"{HANDOVER}/built/{file_name(key)}.tar.gz"

    def build_files(self, key: str) -> list[str]:
        """Return the files that hold a variant's build, with the one that says that it is there first."""
        stem = file_name(key)
        found = sorted((self.path / "builds").glob(f"{stem}.*.json"))
        return [f"builds/{path.name}" for path in found if path.name[len(stem) + 1 : -len(".json")].isdigit()]

    def process_file(self, process: Process) -> str:
        """Return the file of a process's record."""
        return f"bench/{process.block:04}.{file_name(process.variant)}.json"

    def write_text(self, relative: str, text: str) -> str:
        """Write a file in the folder atomically, and return its relative path."""
        write_atomically(self.path / relative, text)
        return relative

    def write_manifest(self, manifest: Manifest) -> None:
        """Store the plan of the run."""
        self.write_text(MANIFEST, manifest.model_dump_json(indent=1))

    def add_build(self, build: Build) -> None:
        """Store the record of one build."""
        self.write_text(f"builds/{file_name(build.variant)}.0.json", build.model_dump_json())

    def remove_build(self, key: str) -> None:
        """Delete the record of a build that is to be made again."""
        for name in reversed(self.build_files(key)):
            (self.path / name).unlink(missing_ok=True)

    def add_study(self, study: CostStudy) -> None:
        """Store a study of build costs, in place of what was known of it."""
        self.write_text(f"costs/{file_name(study.head)}.{_hash(study.base or '')}.json", study.model_dump_json())

    def remove_timings(self) -> None:
        """Delete every process, profile and survey."""
        for folder in ("surveys", "profiles", "bench"):
            with suppress(FileNotFoundError):
                shutil.rmtree(self.path / folder)

    def add_process(self, process: Process) -> None:
        """Store the record of one process."""
        self.write_text(self.process_file(process), process.model_dump_json())

    def add_profile(self, profile: Profile) -> None:
        """Store the profile of one benchmark."""
        name = f"{file_name(profile.variant)}.{_hash(profile.benchmark)}"
        self.write_text(f"profiles/{name}.json", profile.model_dump_json())

    def add_survey(self, survey: Survey) -> None:
        """Store the survey of one variant."""
        self.write_text(f"surveys/{file_name(survey.variant)}.json", survey.model_dump_json())

    def read_manifest(self) -> Manifest:
        """Return the plan of the run, or raise InputError if this is no run folder."""
        if not self.exists:
            raise InputError(f"{self.path}: not a run folder: it has no {MANIFEST}. Name the --out of a run or a gate.")
        return read_record(self.path / MANIFEST, Manifest)

    def read(self) -> Run:
        """Return every record that the folder holds so far."""
        manifest = self.read_manifest()
        builds, studies = first_builds(manifest, self._read_all("builds", StoredBuild))
        by_pair = {(study.base, study.head): study for study in [*studies, *self._read_all("costs", CostStudy)]}
        processes = sorted(self._read_all("bench", Process), key=lambda process: process.block)
        surveys = {survey.variant: survey for survey in self._read_all("surveys", Survey)}
        migrate(manifest, builds, processes)
        return Run(manifest, builds, processes, self._read_all("profiles", Profile), surveys=surveys, studies=by_pair)

    def _read_all(self, folder: str, kind: type[R]) -> list[R]:
        records = []
        for path in sorted((self.path / folder).glob("[!.]*.json")):
            with suppress(FileNotFoundError):  # another task of a Slurm run has just removed it
                records.append(read_record(path, kind))
        return records


def read_record(path: Path, kind: type[R]) -> R:
    """Return the record in a file, or raise InputError if it is damaged or too new."""
    try:
        return kind.model_validate_json(decode(path.read_bytes()))
    except ValidationError as error:
        if any(fault["loc"] == ("schema",) for fault in error.errors()):
            raise InputError(f"{path}: written by a newer buildmatrix. Upgrade to read it.") from None
        fault = error.errors()[0]
        raise InputError(
            f"{path}: damaged ({'.'.join(map(str, fault['loc']))} {fault['msg']}). "
            "Restore it, or delete it and run the same command again to measure it anew."
        ) from None
