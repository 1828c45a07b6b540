"""Asks the dynamic linker what a build's libraries and programs would lack, without running them."""

import re
import subprocess
from pathlib import Path

_NOT_FOUND = re.compile(r"^\s*(\S+) => not found$", re.MULTILINE)
_FOUND = re.compile(r"^\s*(?:\S+ => )?(/.*) \(0x\w+\)$", re.MULTILINE)
_UNDEFINED = re.compile(r"^undefined symbol: ([^\s,]+)", re.MULTILINE)
_DRIVER_LIBRARIES = ("libcuda.so.1", "libnvidia-ml.so.1")


def missing_libraries(file: Path, source: Path, env: dict[str, str]) -> list[str]:
    """Return the libraries that a file needs and does not find, apart from those of the NVIDIA driver."""
    names = _NOT_FOUND.findall(_output(["ldd", str(file)], source, env))
    return sorted(set(names).difference(_DRIVER_LIBRARIES))


def libraries_from(source: Path, file: Path, env: dict[str, str]) -> list[Path]:
    """Return the libraries that a file takes from the source folder."""
    paths = map(Path, _FOUND.findall(_output(["ldd", str(file)], source, env)))
    return [path for path in paths if path.resolve().is_relative_to(source.resolve())]


def is_plugin(library: Path, programs: list[Path], source: Path, env: dict[str, str]) -> bool:
    """Return whether a library needs symbols that it cannot find alone, and one of the programs offers them all."""
    if not programs:
        return False
    report = _output(["ldd", "-r", str(library)], source, env)
    wanted = set(_UNDEFINED.findall(report))
    if not wanted or _NOT_FOUND.search(report):
        return False
    return any(
        wanted <= set(_output(["nm", "-D", "--defined-only", str(host)], source, env).split()) for host in programs
    )


def _output(command: list[str], source: Path, env: dict[str, str]) -> str:
    """Return what a tool prints. It runs in the source, from where a relative LD_LIBRARY_PATH is meant."""
    in_english = env | {"LC_ALL": "C"}
    try:
        done = subprocess.run(
            command, cwd=source, env=in_english, capture_output=True, text=True, errors="replace", check=False
        )
    except FileNotFoundError:
        return ""
    return done.stdout + done.stderr
