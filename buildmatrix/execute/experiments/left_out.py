"""Tells the kernels that a build has left out from those that the change deleted, by what their compiles read."""

import json
from contextlib import suppress
from pathlib import Path

from buildmatrix.binary.facts import Depth
from buildmatrix.binary.files import read_binary
from buildmatrix.binary.names import unqualified_function_of
from buildmatrix.errors import InputError
from buildmatrix.execute.building.interpretation import footprint_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.source import Snapshot, differing_files
from buildmatrix.judge.hazards.lost_kernels import kernels_in
from buildmatrix.worker.compiler_command import CXX_SUFFIXES
from buildmatrix.worker.spec import Home


def kernels_left_out(lost: set[str], jobs: tuple[Job, Job], homes: tuple[Path, Path]) -> dict[str, str]:
    """Return the lost kernels for which no compile of the base read a file that has changed, each with its source."""
    base, head = (job.source for job in jobs)
    by_hand, generated = _edited_or_deleted(base, head), _generated_otherwise(*homes)
    left_out: dict[str, str] = {}
    edited: set[str] = set()
    for note in sorted(Home(homes[0]).device_objects.glob("*.json")):
        compile_ = json.loads(note.read_bytes())
        with suppress(InputError):  # such as an object for link-time optimisation, which names no kernel
            held = lost & kernels_in(read_binary(note.with_suffix(""), Depth.KERNELS))
            read, sources = compile_["read"], compile_["sources"]
            changed = by_hand if _spell_out(base, sources, held) else by_hand | generated
            if changed.intersection(read) if read is not None else any(n.endswith(CXX_SUFFIXES) for n in changed):
                edited |= held
            else:
                left_out |= dict.fromkeys(held, _source_among(sources))
    return {name: source for name, source in left_out.items() if name not in edited}


def _edited_or_deleted(base: Snapshot, head: Snapshot) -> set[str]:
    """Return the files that differ, less those that have only been moved."""
    arrived = {file.content for name, file in head.files.items() if name not in base.files}
    return {
        name for name in differing_files(base, head) if name in head.files or base.files[name].content not in arrived
    }


def _spell_out(base: Snapshot, sources: list[str], kernels: set[str]) -> bool:
    """Return whether committed sources name these kernels. A generated header can then only switch them off."""
    files = [base.files[name] for name in sources if name in base.files]
    text = b"".join(Path(file.path).read_bytes() for file in files if file.kind != "link")
    return all(unqualified_function_of(kernel).encode() in text for kernel in kernels)


def _source_among(sources: list[str]) -> str:
    return " or ".join([name for name in sources if name.endswith(".cu")] or sources)


def _generated_otherwise(base_home: Path, head_home: Path) -> set[str]:
    """Return the files that the base's build wrote, and that head's wrote otherwise or not at all."""
    old, new = (footprint.written if (footprint := footprint_of(home)) else {} for home in (base_home, head_home))
    return {name.removeprefix("src/") for name in old if old[name] != new.get(name)}
