"""Finds out whether a finished build loads, through a process that runs load.py."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO

from ...build_result import Loading
from ...environment import import_roots, prepend, run_environment
from ...processes import describe_exit
from ...spec import BuildSpec, Home
from . import artifacts, linkage

LOAD_SECONDS = 300
_PYTHON_MODULE = re.compile(r"\.(?:abi3|cpython-[\w-]+)\.so$")


class LoadCheck:
    """The check of one build. Make it before the build starts, so that torch is imported meanwhile."""

    def __init__(self, home: Home, spec: BuildSpec, owner: dict[str, str], log: IO[str]) -> None:
        self._home = home
        # Where the import is the build, it has been tried, and what is left is to open each library.
        self._spec = replace(spec, load=None) if spec.system == "import" else spec
        self._log = log
        self._env = run_environment(home, spec) | owner
        # The source may hold an unbuilt copy of the package; the paths to use come with the request.
        self._env["PYTHONPATH"] = "" if spec.managed else os.environ.get("PYTHONPATH", "")
        self._loader = self._start(self._env)

    def finish(self, found: list[str], since_ns: int) -> Loading:
        """Return what comes of loading these artifacts. The build's files are those written since `since_ns`."""
        source = self._home.source
        paths = [source / name for name in found]
        libraries = [
            path
            for path in (*paths, *self._home.unpacked_wheels.rglob("*.so"))
            if ".so" in path.suffixes and not artifacts.is_linker_script(path)
        ]
        missing = {
            name: linkage.missing_libraries(source / name, source, self._env)
            for name in found
            if artifacts.is_program(source / name) and source / name not in libraries
        }
        loading = self._ask(self._loader, paths, libraries)
        if loading.has_failed and not self._spec.load:
            plain = [path for path in libraries if path in paths and not _PYTHON_MODULE.search(path.name)]
            loading, lacking = self._with_the_builds_help(loading, paths, libraries, plain, since_ns)
            missing |= lacking
        missing = {name: lacked for name, lacked in missing.items() if lacked}
        return replace(
            loading, missing=missing, found_only_here={} if loading.error else self._away_from_the_build(paths)
        )

    def _away_from_the_build(self, paths: list[Path]) -> dict[str, list[str]]:
        """Return the libraries that each file of a wheel would lack anywhere but beside its build's folder."""
        wheels, source = self._home.unpacked_wheels, self._home.source
        files = [path for path in wheels.rglob("*.so*") if path.is_file()]
        taken = {file: found for file in files if (found := linkage.libraries_from(source, file, self._env))}
        outside = {library.resolve() for found in taken.values() for library in found}
        carried = {file.name for file in files}
        if taken and self._spec.load and all(library.name in carried for found in taken.values() for library in found):
            # The package may load its own copies first. Trying it is the only way to know.
            with ExitStack() as hidden:
                for library in outside:
                    hidden.callback(library.rename(library.with_name(f"{library.name}.away")).rename, library)
                if not self._ask(self._start(self._env), paths, []).error:
                    return {}
        return {str(file.relative_to(wheels)): sorted(path.name for path in found) for file, found in taken.items()}

    def _with_the_builds_help(
        self, alone: Loading, paths: list[Path], libraries: list[Path], plain: list[Path], since_ns: int
    ) -> tuple[Loading, dict[str, list[str]]]:
        """Load again as after an install, where libraries find each other and plugins have their host program.

        Return how that went, and the build's own libraries that each plain library does not find without help.
        """
        source = self._home.source
        own = artifacts.written_libraries(source, since_ns)
        lacking = {
            path: [name for name in linkage.missing_libraries(path, source, self._env) if name in own]
            for path in libraries
        }
        if any(names for path, names in lacking.items() if path not in plain):
            return alone, {}  # nothing installs a Python module's libraries for it
        env = dict(self._env)
        if any(lacking.values()):
            prepend(env, "LD_LIBRARY_PATH", *dict.fromkeys(own.values()))
        programs = artifacts.written_programs(source, since_ns)
        plugins = [path for path in plain if linkage.is_plugin(path, programs, source, env)]
        if not plugins and not any(lacking.values()):
            return alone, {}
        helped = self._ask(self._start(env), paths, [path for path in libraries if path not in plugins])
        return helped, {str(path.relative_to(source)): lacking[path] for path in plain}

    def _start(self, env: dict[str, str]) -> "subprocess.Popen[str]":
        script = str(Path(__file__).with_name("load.py"))
        return subprocess.Popen(
            [sys.executable, script, *(["--torch"] if self._spec.torch else [])],
            cwd=self._home.source,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def _ask(self, loader: "subprocess.Popen[str]", paths: list[Path], libraries: list[Path]) -> Loading:
        request = {
            "path": [str(root) for root in import_roots(self._home, paths)],
            "module": self._spec.load,
            "libraries": [str(path) for path in libraries],
        }
        try:
            reply, _ = loader.communicate(json.dumps(request) + "\n", timeout=LOAD_SECONDS)
        except subprocess.TimeoutExpired:
            return Loading(error=f"loading took more than {LOAD_SECONDS} s")
        if not reply:
            return Loading(error=f"the process ended while loading it ({describe_exit(loader.returncode)})")
        return Loading(**json.loads(reply))
