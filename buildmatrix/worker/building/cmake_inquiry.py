"""Asks CMake how it was configured: its File API for the build type, and a script for who sets the targets."""

import json
import re
from pathlib import Path

from ..build_result import CMakeSettings
from ..spec import Home

CMAKE_FOLDER = "build"
_API = ".cmake/api/v1"
_SCRIPT = Path(__file__).with_name("watch_targets.cmake")
_LOG = "cmake-targets.log"
_PACKAGE_FILE = re.compile(r"/(?:Find(\w+)|([\w-]+?)(?:Config|-config))\.cmake(?:;|$)")
_TARGET = re.compile(r"\b(?:sm|compute)_\d+[af]?\b")
_CMAKE_ARCHITECTURE = re.compile(r"\d+[af]?")


def ask_cmake(home: Home) -> list[str]:
    """Leave the questions where the configure step finds them, and return the arguments that it needs for them."""
    query = home.source / CMAKE_FOLDER / _API / "query"
    if not (home.source / CMAKE_FOLDER).is_file():
        query.mkdir(parents=True, exist_ok=True)
        (query / "codemodel-v2").touch()
    return [f"-DCMAKE_PROJECT_INCLUDE_BEFORE={_SCRIPT}", f"-DBUILDMATRIX_TARGETS_LOG={home.tools / _LOG}"]


def answers_of_cmake(home: Home) -> CMakeSettings:
    """Return what the configure step answered."""
    reply = next((home.source / CMAKE_FOLDER / _API / "reply").glob("codemodel-v2-*.json"), None)
    build_type = json.loads(reply.read_bytes())["configurations"][0]["name"] if reply else None
    log = home.tools / _LOG
    return CMakeSettings(build_type, packages_by_target(log.read_text(errors="replace") if log.exists() else ""))


def packages_by_target(log: str) -> dict[str, str]:
    """Return the package that first named each target. One that the project's own files named first is left out."""
    first_named_by: dict[str, str | None] = {}
    for line in log.splitlines():
        variable, _, rest = line.partition("\t")
        files, _, value = rest.partition("\t")
        targets = _TARGET.findall(value)
        if variable == "CMAKE_CUDA_ARCHITECTURES":
            targets = [f"{kind}_{code}" for code in _CMAKE_ARCHITECTURE.findall(value) for kind in ("sm", "compute")]
        package = _PACKAGE_FILE.search(files)
        for target in targets:
            first_named_by.setdefault(target, package and (package[1] or package[2]))
    return {target: package for target, package in first_named_by.items() if package}
