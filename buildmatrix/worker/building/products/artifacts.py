"""Finds what a build wrote."""

import filecmp
import glob
import os
import re
import subprocess
import zipfile
from functools import partial
from pathlib import Path

from ...spec import Home
from .side_products import is_side_product

_LONGEST_VENDOR = 40  # bytes before "clang version", as in "Debian clang version 14"
_COMPILER_NOTE = re.compile(rb"\0(?:(GCC): \([^\0]*\) |[^\0]{0,%d}(clang) version )(\d+(?:\.\d+)*)" % _LONGEST_VENDOR)
_ELF_MAGIC = b"\x7fELF"
_THIN_ARCHIVE = b"!<thin>\n"
_LINKER_SCRIPT_BYTES = 4096
_LOOSE_DEVICE_CODE = (".fatbin", ".cubin", ".ptx")
_MOST_OTHER_PRODUCTS = 16
_LINKER_COMMAND = re.compile(rb"\b(INPUT|GROUP)\s*\(")


def find_artifacts(source: Path, patterns: list[str], since_ns: int) -> list[str]:
    """Return the files written since `since_ns` that match the patterns.

    With no patterns, they are the shared libraries, or else the programs and archives.
    """
    if patterns:
        return _written(source, patterns, since_ns)
    return _libraries(source, since_ns) or [
        name for name in _written(source, ["**/*"], since_ns) if name.endswith(".a") or is_program(source / name)
    ]


def other_products(source: Path, found: list[str], since_ns: int) -> list[str]:
    """Return what else the build may be for, besides its default artifacts: programs, archives and device code."""
    written = [name for name in _written(source, ["**/*"], since_ns) if name not in found and not is_side_product(name)]
    products = [
        name
        for name in written
        if name.endswith((".a", *_LOOSE_DEVICE_CODE))
        or (".so" not in Path(name).suffixes and is_program(source / name))
    ]
    return products[:_MOST_OTHER_PRODUCTS]


def _libraries(source: Path, since_ns: int) -> list[str]:
    """Return the shared libraries. Where one is only a linker script, its versioned file takes its place."""
    found = []
    for name in _written(source, ["**/*.so"], since_ns):
        found += _written(source, [f"{glob.escape(name)}.*"], since_ns) if is_linker_script(source / name) else [name]
    return found


def is_linker_script(path: Path) -> bool:
    """Return whether a file is text that sends the linker to other libraries."""
    with path.open("rb") as file:
        start = file.read(_LINKER_SCRIPT_BYTES)
    return not start.startswith(_ELF_MAGIC) and bool(_LINKER_COMMAND.search(start))


def written_libraries(source: Path, since_ns: int) -> dict[str, Path]:
    """Return the folder of each shared library that the build wrote, under every name that it has there."""
    return {path.name: path.parent for path in sorted(source.rglob("*.so*")) if path.lstat().st_ctime_ns > since_ns}


def written_programs(source: Path, since_ns: int) -> list[Path]:
    """Return the programs that the build wrote, whether or not they are artifacts."""
    written = (source / name for name in _written(source, ["**/*"], since_ns))
    return [path for path in written if ".so" not in path.suffixes and is_program(path)]


def is_program(path: Path) -> bool:
    """Return whether a file is ELF, and may be executed."""
    with path.open("rb") as file:
        return file.read(len(_ELF_MAGIC)) == _ELF_MAGIC and os.access(path, os.X_OK)


def _written(source: Path, patterns: list[str], since_ns: int) -> list[str]:
    """Return the files that match and are newer than the copy of the source, each counted once."""
    matched = {path for pattern in patterns for path in source.glob(pattern)}
    written = [
        path
        for path in matched
        if path.is_file() and path.stat().st_ctime_ns > since_ns and "CMakeFiles" not in path.relative_to(source).parts
    ]
    # setuptools leaves a second copy under build/, and versioned libraries come with links.
    written.sort(key=lambda path: (path.is_symlink(), path.relative_to(source).parts[0] == "build", path))
    kept: dict[Path, Path] = {}
    for path in written:
        is_copy = path.relative_to(source).parts[0] == "build" and any(
            other.name == path.name and filecmp.cmp(other, path, shallow=False) for other in kept.values()
        )
        if not is_copy:
            kept.setdefault(path.resolve(), path)
    return sorted(str(path.relative_to(source)) for path in kept.values())


def publish(home: Home, artifacts: list[str]) -> None:
    """Link each artifact into the folder that the host reads, and unpack the wheels among them."""
    for name in artifacts:
        link = home.out / "artifacts" / name
        link.parent.mkdir(parents=True, exist_ok=True)
        os.link((home.source / name).resolve(), link)
        if name.endswith(".whl"):
            with zipfile.ZipFile(link) as wheel:
                wheel.extractall(home.unpacked_wheels)


def fill_thin_archives(home: Home, artifacts: list[str], search_path: str) -> None:
    """Publish a full archive in place of each thin one, which only names its objects. `search_path` has `ar`."""
    ar = partial(subprocess.run, env={"PATH": search_path}, capture_output=True, check=False)
    for name in artifacts:
        with (home.source / name).open("rb") as file:
            if file.read(len(_THIN_ARCHIVE)) != _THIN_ARCHIVE:
                continue
        members = ar(["ar", "t", home.source / name]).stdout.splitlines()
        full = home.out / "full.a"
        if ar(["ar", "qcD", full, *members]).returncode == 0:
            full.replace(home.out / "artifacts" / name)
        full.unlink(missing_ok=True)


def object_compilers(source: Path, since_ns: int) -> dict[str, str]:
    """Return each compiler that wrote an object file, with one such file.

    Objects are read because a linked file also names the compilers of its start-up code.
    """
    found = {}
    for path in source.rglob("*.o"):
        is_probe = "CompilerId" in str(path)
        if path.is_file() and path.stat().st_ctime_ns > since_ns and not is_probe:
            data = path.read_bytes()
            # A literal search first: objects can be hundreds of megabytes.
            start = max(data.rfind(b"\0GCC: ("), data.rfind(b"clang version ") - _LONGEST_VENDOR - len(b"\0"))
            if start >= 0 and (match := _COMPILER_NOTE.search(data, start)):
                found[f"{(match[1] or match[2]).decode().lower()} {match[3].decode()}"] = str(path.relative_to(source))
    return found
