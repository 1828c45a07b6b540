"""Joins the run folders of a matrix's shards. Records are written once, so this is a union."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from buildmatrix.atomic import replacing
from buildmatrix.errors import InputError
from buildmatrix.results.folder import HANDOVER, Run, RunFolder
from buildmatrix.results.records import Manifest

# What all shards must agree on, and what a difference means.
_AGREED = {
    "kind": "one is a gate and the other is not",
    "tool_version": "they were made by different versions of buildmatrix",
    "backend": "they were built by different backends",
    "base_commit": "they have different base commits",
    "recipe_digest": "they were built from different recipes",
    "fingerprint": "they were built from different sources, suites or choices of variants",
    "accepted": "they accept different regressions",
    "shards": "they split the matrix into different numbers of shards",
}


def check_agreement(folders: Sequence[Path]) -> Manifest:
    """Return the manifest of the shard that started first. Raises InputError unless all follow one plan."""
    manifests = [RunFolder(folder).read_manifest() for folder in folders]
    first, *others = manifests
    for folder, other in zip(folders[1:], others, strict=True):
        for name, cause in _AGREED.items():
            if getattr(first, name) != getattr(other, name):
                raise InputError(
                    f"{folders[0]} and {folder} cannot be merged: {cause}. "
                    "Build every shard from one commit, with the same recipe and options."
                )
    return min(manifests, key=lambda manifest: manifest.started)


def merge(folders: Sequence[Path], out: Path) -> Run:
    """Join run folders into `out`, and return the whole run.

    A variant that several folders hold comes whole from the first of them, and what is in `out` stays.
    """
    target = RunFolder(out)
    manifest = check_agreement([*folders, out] if target.exists else folders)
    run = target.read() if target.exists else Run(manifest)
    target.write_manifest(run.manifest)
    for folder in folders:
        _absorb(folder, target, run)
    return run


def _absorb(folder: Path, target: RunFolder, run: Run) -> None:
    """Add the variants of one folder that `run` lacks, or has not finished, to both `run` and `target`."""
    shard = RunFolder(folder).read()
    new = {key for key in shard.builds if (known := run.builds.get(key)) is None or not known.is_final}
    for part in ("sources", "locks", "wheels", "suite.json"):
        _copy(folder, target.path, f"{HANDOVER}/{part}")
    for key in new:
        for name in (target.variant_folder(key), target.job_file(key), target.built_archive(key)):
            _copy(folder, target.path, name, replace=True)
    # Processes of two folders never took turns, so they must not share a block.
    offset = max((process.block for process in run.processes if process.variant not in new), default=0)
    for process in (process for process in shard.processes if process.variant in new):
        if offset:
            process.block += offset
            target.add_process(process)
        else:
            _copy(folder, target.path, target.process_file(process), replace=True)
        run.processes.append(process)
    for profile in (profile for profile in shard.profiles if profile.variant in new):
        target.add_profile(profile)
        run.profiles.append(profile)
    for key in new & shard.surveys.keys():
        target.add_survey(shard.surveys[key])
        run.surveys[key] = shard.surveys[key]
    for study in (study for study in shard.studies.values() if study.head in new):
        target.add_study(study)
        run.studies[study.base, study.head] = study
    # Last, since a build is what marks a variant as merged.
    for key in sorted(new):
        for name in reversed(RunFolder(folder).build_files(key)):
            _copy(folder, target.path, name, replace=True)
        run.builds[key] = shard.builds[key]


def _copy(origin: Path, destination: Path, name: str, replace: bool = False) -> None:
    """Link or copy a file or folder of one run folder into another. What is there stays, unless `replace`."""
    path = origin / name
    for file in path.rglob("*") if path.is_dir() else [path]:
        copy = destination / file.relative_to(origin)
        if file.is_file() and (not copy.exists() or (replace and not copy.samefile(file))):
            with replacing(copy) as partial:
                try:
                    os.link(file.resolve(), partial)
                except OSError:  # another file system, or one without hard links
                    shutil.copyfile(file, partial)
