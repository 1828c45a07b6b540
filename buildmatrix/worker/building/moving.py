"""Moves a finished build to another machine: what it wrote is packed here, and taken up there."""

import json
import os
import tarfile
from pathlib import Path

from ..spec import BuildSpec, Home
from .products import artifacts
from .wrappers.toolchain import link_runtimes, system_nvcc

_NOT_NEEDED_TO_RUN = (".o", ".d", ".pyc", ".gch", ".ninja", ".ninja_deps", ".ninja_log")


def note_written(home: Home, since_ns: int, found: list[str]) -> list[str]:
    """Return the files that the build wrote and that running it may need, and list them for `pack`."""
    written = set(found)
    for folder, subfolders, names in os.walk(home.source):
        subfolders[:] = [name for name in subfolders if name not in ("CMakeFiles", ".cmake")]
        for path in (Path(folder, name) for name in names + subfolders if not name.endswith(_NOT_NEEDED_TO_RUN)):
            if (path.is_symlink() or path.is_file()) and path.lstat().st_ctime_ns > since_ns:
                written.add(str(path.relative_to(home.source)))
    (home.out / "written.json").write_text(json.dumps(sorted(written)))
    return sorted(written)


def pack(home: Home, archive: Path) -> None:
    """Write an archive of the files that `note_written` listed."""

    def relocatable(member: tarfile.TarInfo) -> tarfile.TarInfo:
        if member.issym() and Path(member.linkname).is_relative_to(home.source):
            member.linkname = os.path.relpath(member.linkname, (home.source / member.name).parent)
        return member

    with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
        for name in json.loads((home.out / "written.json").read_text()):
            if os.path.lexists(home.source / name):
                tar.add(home.source / name, name, recursive=False, filter=relocatable)


def take_up(home: Home, spec: BuildSpec, compiler_prefix: Path | None, cuda_prefix: Path | None) -> None:
    """Set up a build from another machine to run here.

    It lays out the runtime libraries, and calls no compiler: a bench machine may have none.
    """
    (home.tools / "lib").mkdir(parents=True)
    if compiler_prefix:
        link_runtimes(home, spec, compiler_prefix)
    nvcc = None if spec.managed else system_nvcc()
    if toolkit := cuda_prefix or (Path(nvcc).resolve().parent.parent if nvcc else None):
        folders = [*toolkit.glob("targets/*/lib"), *toolkit.glob("lib64"), *toolkit.glob("lib")]
        if folders:
            (home.tools / "cuda").mkdir()
            (home.tools / "cuda/lib64").symlink_to(folders[0])
    found = json.loads(home.prebuilt.read_text())
    (home.out / "artifacts.json").write_text(json.dumps(found))
    artifacts.publish(home, found)
