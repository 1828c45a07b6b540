"""The run folder: write-once records, each put in place by a rename, so a run can stop anywhere."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from buildmatrix.atomic import write_atomically
from buildmatrix.decoding import decode
from buildmatrix.errors import InputError
from buildmatrix.results.records import Build, Manifest, Process, Profile, Record

MANIFEST = "buildmatrix-run.json"
HANDOVER = "handover"
R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Imported:
    """What is known of a run that was read from another tool's files."""

    format: str
    resolution: float  # times that differ by no more are the same
    metrics: dict[str, str]  # for the names that are not times


@dataclass
class Run:
    manifest: Manifest
    builds: dict[str, list[Build]] = field(default_factory=dict)  # by variant, in order of repeat
    processes: list[Process] = field(default_factory=list)
    profiles: list[Profile] = field(default_factory=list)
    imported: Imported | None = None

    def build_of(self, key: str) -> Build | None:
        return next(iter(self.builds.get(key, [])), None)

    def good_build(self, key: str) -> Build | None:
        build = self.build_of(key)
        return build if build and build.status == "ok" else None

    def profile_of(self, key: str, benchmark: str) -> Profile | None:
        return next((known for known in self.profiles if (known.variant, known.benchmark) == (key, benchmark)), None)


def file_name(key: str) -> str:
    name = key.removeprefix("base/")
    safe = re.sub(r"[^A-Za-z0-9_.+@-]", "_", name)
    is_plain = safe == name and len(safe) < 150 and not safe.startswith(("base--", "."))
    return "base--" * (name != key) + (safe if is_plain else f"{safe.lstrip('.')[:120]}-{_hash(key)}")


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def exists(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def variant_folder(self, key: str) -> str:
        return f"variants/{file_name(key)}"

    def job_file(self, key: str) -> str:
        return f"{HANDOVER}/jobs/{file_name(key)}.json"

    def built_archive(self, key: str) -> str:
        return f"{HANDOVER}/built/{file_name(key)}.tar.gz"

    def process_file(self, process: Process) -> str:
        return f"bench/{process.block:04}.{file_name(process.variant)}.json"

    def write_text(self, relative: str, text: str) -> str:
        write_atomically(self.path / relative, text)
        return relative

    def write_manifest(self, manifest: Manifest) -> None:
        self.write_text(MANIFEST, manifest.model_dump_json(indent=1))

    def add_build(self, build: Build) -> None:
        self.write_text(f"builds/{file_name(build.variant)}.{build.repeat}.json", build.model_dump_json())

    def add_process(self, process: Process) -> None:
        self.write_text(self.process_file(process), process.model_dump_json())

    def add_profile(self, profile: Profile) -> None:
        name = f"{file_name(profile.variant)}.{_hash(profile.benchmark)}"
        self.write_text(f"profiles/{name}.json", profile.model_dump_json())

    def read_manifest(self) -> Manifest:
        if not self.exists:
            raise InputError(f"{self.path}: not a run folder: it has no {MANIFEST}. Name the --out of a run or a gate.")
        return read_record(self.path / MANIFEST, Manifest)

    def read(self) -> Run:
        manifest, builds = self.read_manifest(), defaultdict(list)
        for build in sorted(self._read_all("builds", Build), key=lambda build: build.repeat):
            builds[build.variant].append(build)
        processes = sorted(self._read_all("bench", Process), key=lambda process: process.block)
        return Run(manifest, dict(builds), processes, self._read_all("profiles", Profile))

    def _read_all(self, folder: str, kind: type[R]) -> list[R]:
        return [read_record(path, kind) for path in sorted((self.path / folder).glob("[!.]*.json"))]


def read_record(path: Path, kind: type[R]) -> R:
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
