"""Prepares what a benchmark process starts with, so that all of it points into the variant's view."""

import importlib.metadata
import json
import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlparse

from ...environment import run_environment
from ...protocol import PYTEST_SETTINGS, StoreSuite
from .own_code import OwnCode
from .user_folders import private_folders
from .view import View

# In the folder of one benchmark process.
LAUNCH_FILE = "launch.json"
PROGRESS_FILE = "importing"

_SEARCH_PATHS = ("PYTHONPATH", "PATH", "LD_LIBRARY_PATH")
_OTHER_PACKAGE_FOLDERS = ("python", "lib")
_NOT_PROJECT_CODE = ("__init__", "__main__", "conftest", "setup", "sitecustomize")


@dataclass(frozen=True)
class Launch:
    """What a benchmark process is told about its view. All paths are absolute."""

    suite: str
    folder: str  # of the suite; tests are named from here
    root: str
    rootdir: str  # pytest's
    start: str  # the working folder
    settings: str | None  # pytest's file
    shared: list[str]  # the suite's Python files
    source: str
    built_source: str  # the home's, to which links in `source` lead
    artifacts: list[str]  # relative to either
    lost_artifacts: list[str]
    own_code: dict[str, Any]  # the arguments of `OwnCode`
    passed: list[str]  # the names of the variables whose values are secret
    fatal_files: dict[str, str]  # test files whose import ended a process, each with how it ended

    def write(self, path: Path) -> None:
        """Write this into a file, for `read`."""
        path.write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, path: Path) -> "Launch":
        """Read a file that `write` wrote."""
        return cls(**json.loads(path.read_text()))


def prepare(view: View, suite: StoreSuite) -> tuple[Launch, dict[str, str]]:
    """Return what the benchmark processes of a view are told, and the variables that they run with."""
    spec = view.home.spec()
    packages = _packages(view)
    if not spec.managed and suite.checkout_source:
        packages = _installed_from(Path(suite.checkout_source), view) | packages
    own_code: dict[str, Any] = {
        "own": [str(view.scratch), str(view.home.root.resolve())],
        "source": str(view.source),
        "checkout": suite.checkout,
        "checkout_source": suite.checkout_source,
        "packages": packages,
    }
    settings = [view.rootdir / name for name in (PYTEST_SETTINGS, "pytest.ini")]
    launch = Launch(
        suite=str(view.suite),
        folder=str(view.folder),
        root=str(view.root),
        rootdir=str(view.rootdir),
        start=str(view.start),
        settings=next((str(path) for path in settings if path in view.shared), None),
        shared=sorted(str(path) for path in view.shared if path.suffix == ".py"),
        source=str(view.source),
        built_source=str(view.home.source),
        artifacts=view.artifacts,
        lost_artifacts=view.lost_artifacts(),
        own_code=own_code,
        passed=spec.pass_env,
        fatal_files={},
    )
    return launch, _variables(view, own_code)


def _variables(view: View, arguments: dict[str, Any]) -> dict[str, str]:
    """Return the build's variables, in which each path into the checkout is that of the view's own copy."""
    own_code = OwnCode(**arguments)
    spec = view.home.spec()
    env = run_environment(view.home, spec, roots=view.import_roots) | {"BUILDMATRIX_ARTIFACTS": str(view.source)}
    for name in {*_SEARCH_PATHS, *spec.env} & set(env):
        parts = env[name].split(os.pathsep)
        env[name] = os.pathsep.join(_redirected(part, own_code) for part in parts)
    env |= private_folders(view.scratch, arguments["packages"], spec.variables)
    # This process has the .pth files' entries too. One may be the only sign of where the project's packages are.
    editable = filter(None, map(own_code.counterpart, filter(os.path.isabs, sys.path)))
    startup = view.scratch / "startup"
    startup.mkdir(exist_ok=True)
    (startup / "sitecustomize.py").write_text(
        f"from {OwnCode.__module__} import OwnCode\nOwnCode(**{arguments!a}).install()\n"
    )
    env["PYTHONPATH"] = os.pathsep.join(dict.fromkeys([str(startup), *env["PYTHONPATH"].split(os.pathsep), *editable]))
    return env


def _redirected(text: str, own_code: OwnCode) -> str:
    if not os.path.isabs(text):
        return text
    return own_code.counterpart(text) or text


def _packages(view: View) -> dict[str, str]:
    """Return the top-level names that this side's tree provides, each with the folder that holds it."""
    found: dict[str, str] = {}
    for root in view.import_roots:
        modules = [path.name.partition(".")[0] for path in (*root.glob("*.py"), *root.glob("*.so"))]
        for name in (*_package_names(root), *modules):
            found.setdefault(name, str(root))
    for root in (view.source / name for name in _OTHER_PACKAGE_FOLDERS):
        if not (root / "__init__.py").exists():
            for name in _package_names(root):
                found.setdefault(name, str(root))
    return {name: folder for name, folder in found.items() if name not in _NOT_PROJECT_CODE}


def _package_names(folder: Path) -> Iterator[str]:
    return (path.parent.name for path in folder.glob("*/__init__.py"))


def _installed_from(checkout_source: Path, view: View) -> dict[str, str]:
    """Return the packages that pip copied out of the checkout's source, each with the view's folder for it, or ""."""
    found = {}
    for distribution in importlib.metadata.distributions():
        try:
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        except ValueError:
            continue
        is_copy = "dir_info" in origin and not origin["dir_info"].get("editable")
        if is_copy and Path(unquote(urlparse(origin["url"]).path)).resolve().is_relative_to(checkout_source):
            for file in distribution.files or []:
                name, *rest = file.parts
                if rest == ["__init__.py"]:
                    copies = sorted(view.source.rglob(str(file)), key=lambda path: len(path.parts))
                    found[name] = str(copies[0].parent.parent) if copies else ""
                elif not rest and name.endswith(".py"):
                    copies = sorted(view.source.rglob(name), key=lambda path: len(path.parts))
                    found[name.removesuffix(".py")] = str(copies[0].parent) if copies else ""
    return found
