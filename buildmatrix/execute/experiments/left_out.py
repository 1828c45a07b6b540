"""Tells the kernels that a build has left out from those that the change deleted, by what their compiles read."""

import json
from contextlib import suppress
from pathlib import Path

from buildmatrix.binary.facts import Depth
from buildmatrix.binary.files import read_binary
from buildmatrix.errors import InputError
from buildmatrix.execute.building.interpretation import footprint_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.source import differing_files
from buildmatrix.judge.hazards.lost_kernels import kernels_in
from buildmatrix.worker.compiler_command import CXX_SUFFIXES
from buildmatrix.worker.spec import Home


def kernels_left_out(lost: set[str], jobs: tuple[Job, Job], homes: tuple[Path, Path]) -> dict[str, str]:
    """Return the lost kernels for which no compile of the base read a file that has changed, each with its source."""
    changed = {*differing_files(jobs[0].source, jobs[1].source), *_generated_otherwise(*homes)}
    is_any_code_changed = any(name.endswith(CXX_SUFFIXES) for name in changed)
    left_out: dict[str, str] = {}
    edited: set[str] = set()
    for note in sorted(Home(homes[0]).device_objects.glob("*.json")):
        compile_ = json.loads(note.read_bytes())
        with suppress(InputError):  # such as an object for link-time optimisation, which names no kernel
            held = lost & kernels_in(read_binary(note.with_suffix(""), Depth.KERNELS))
            if is_any_code_changed if compile_["read"] is None else changed.intersection(compile_["read"]):
                edited |= held
            else:
                left_out |= dict.fromkeys(held, _source_among(compile_["sources"]))
    return {name: source for name, source in left_out.items() if name not in edited}


def _source_among(sources: list[str]) -> str:
    return " or ".join([name for name in sources if name.endswith(".cu")] or sources)


def _generated_otherwise(base_home: Path, head_home: Path) -> list[str]:
    """Return the files that the base's build wrote, and that head's wrote otherwise or not at all."""
    old, new = (footprint.written if (footprint := footprint_of(home)) else {} for home in (base_home, head_home))
    return [name.removeprefix("src/") for name in old if old[name] != new.get(name)]
