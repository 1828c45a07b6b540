"""torch and the suite's packages: locked once, then installed without further resolving."""

import contextlib
import ctypes
import errno
import json
import os
import re
import signal
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path
from urllib.parse import urlsplit

from buildmatrix.atomic import write_atomically
from buildmatrix.execute.cache import Cache
from buildmatrix.execute.identity import file_digest, key_of
from buildmatrix.execute.job import Job
from buildmatrix.execute.progress import step
from buildmatrix.execute.requirements import is_direct, local_requirement
from buildmatrix.execute.toolchains import shared_torch
from buildmatrix.execute.toolchains.conda import CondaPackages, tools_of
from buildmatrix.execute.toolchains.errors import ToolchainError
from buildmatrix.execute.toolchains.installs import installed
from buildmatrix.execute.toolchains.stored_locks import Packages, stored_lock
from buildmatrix.matrix.toolkits import packages_for_torch
from buildmatrix.worker.secrets import masked, tokens_in

# pytest-benchmark is capped because the worker replaces two of its private methods.
_ALWAYS = ("pytest>=8", "pytest-benchmark>=5,<6", "py-spy", "setuptools", "wheel", "packaging")
# Compiling all of torch takes a minute; compiling none would add seconds to the first timed build.
INSTALL_OPTIONS = ("--quiet", "--no-deps", "--no-compile", "--no-warn-script-location")
# Running what builds and suites usually run leaves its bytecode behind, so that no later process compiles it.
WARM_UP = """
import importlib.util, tempfile
import pytest, setuptools.command.build_ext
import pip._internal.commands.wheel  # after setuptools, whose distutils it would shut out
with tempfile.TemporaryDirectory() as empty:
    pytest.main([empty, "--quiet", "--rootdir", empty, "-p", "no:cacheprovider"])
if importlib.util.find_spec("torch"):
    import torch.testing, torch.utils.cpp_extension
    torch.testing.assert_close(torch.zeros(1), torch.zeros(1))
"""
INDEX_VARIABLES = {"index_url": "PIP_INDEX_URL", "extra_index_url": "PIP_EXTRA_INDEX_URL"}
_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)


@dataclass(frozen=True)
class Package:
    """One locked Python package."""

    name: str
    version: str
    is_direct: bool
    public_url: str | None  # None: only this machine can fetch it, perhaps with a credential
    is_shared: bool = False  # one of torch's gigabytes, which environments with other packages have one copy of

    @property
    def pin(self) -> str:
        """Return the requirement that names exactly this version."""
        return f"{self.name}=={self.version}"

    @property
    def strict_pin(self) -> str:
        """Return the requirement to install by. To pip, `torch==2.13.0` may also mean a "+cpu" build."""
        return f"torch==={self.version}" if self.name == "torch" else self.pin


def _torch_requirement(job: Job) -> str:
    """Return the requirement for a job's torch. pip prefers a "+cpu" build where it sees one, and that has no CUDA."""
    version, environment = job.spec.torch or "", job.environment
    has_chosen_a_build = "+" in version or environment.index_url or environment.extra_index_url
    if job.spec.uses_cuda and not has_chosen_a_build:
        return f"torch=={version},!={version}+cpu"
    return f"torch=={version}"


class PipPackages:
    """The Python packages of one job."""

    def __init__(self, cache: Cache, conda: CondaPackages, job: Job) -> None:
        self._cache, self._conda, self._job = cache, conda, job
        environment, torch = job.environment, job.spec.torch
        for_torch = [_torch_requirement(job), *packages_for_torch(torch)] if torch else []
        self._requirements = [*_ALWAYS, *for_torch, *environment.pip]
        self._direct = [requirement for requirement in environment.pip if is_direct(requirement)]
        self._indexes = {name: url for key, name in INDEX_VARIABLES.items() if (url := getattr(environment, key))}
        self.title = f"the suite's packages for torch {torch}" if torch else "the suite's packages"
        named = [text for text in self._requirements if not local_requirement(text)]
        local = [self._identify(text) for text in self._requirements if local_requirement(text)]
        self._key = key_of(environment.python, named, self._indexes, local)
        # The same for the two sides of a gate that differ only in what their local requirements hold.
        self._family = key_of(environment.python, named, self._indexes) if local else None

    def _identify(self, requirement: str) -> str:
        """Return what tells a local requirement from any other: its content, and never its path or its age."""
        for copy in self._job.source.requirements.values():
            if copy.text == requirement:
                return copy.key
        # A job from a run folder has its local requirements there, as wheels.
        local = local_requirement(requirement)
        if local and (wheel := Path(local.path)).is_file():
            return key_of(wheel.name, file_digest(wheel))
        return requirement

    def _python(self) -> Path:
        return self._conda.prefix(tools_of(self._job)["python"]) / "bin/python"

    def lock(self) -> list[Package]:
        """Return the exact packages. They are resolved the first time, and stay the same for both backends."""
        if "pip" in self._job.locks:
            return [Package(**fields) for fields in self._job.locks["pip"]]

        def resolve() -> Packages:
            return [asdict(package) for package in self._resolve_like_family()]

        return [Package(**fields) for fields in stored_lock(self._cache, f"pip-{self._key}", self.title, resolve)]

    def pins(self) -> str:
        """Return the lock as a requirements file."""
        return "".join(f"{package.pin}\n" for package in self.lock())

    def identity(self) -> str:
        """Return a key that tells this set of packages from any other."""
        return key_of(self.pins(), self._key if self._direct else None)

    def _resolve_like_family(self) -> list[Package]:
        """Resolve to the versions that were locked beside another edition of the local requirements, if they fit.

        Otherwise a base that was locked months ago would be compared with a head that has newer packages all round.
        """
        if self._family is None:
            return self._resolve()
        constraints = self._cache.folder("locks") / f"pip-{self._family}.constraints"
        if constraints.exists():
            with contextlib.suppress(ToolchainError):
                return self._resolve("--constraint", str(constraints))
        packages = self._resolve()
        write_atomically(constraints, "".join(f"{package.pin}\n" for package in packages if not package.is_direct))
        return packages

    def _resolve(self, *constraints: str) -> list[Package]:
        python = self._python()
        with step(f"Locking {self.title}"), tempfile.TemporaryDirectory() as folder:
            report = Path(folder, "report.json")
            options = ["--quiet", "--dry-run", "--ignore-installed", "--report", str(report)]
            self._run(python, "-m", "pip", "install", *options, *constraints, *self._requirements)
            items = json.loads(report.read_text())["install"]
        settings = self._run(python, "-m", "pip", "config", "list")
        has_own_index = bool(re.search(r"(index-url|find-links)=.*https?://", settings))
        shared = shared_torch.names_among([item["metadata"] for item in items if not item["is_direct"]])
        packages = []
        for item in items:
            name, version = item["metadata"]["name"], item["metadata"]["version"]
            download = item["download_info"]
            url, sha256 = urlsplit(download["url"]), download.get("archive_info", {}).get("hashes", {}).get("sha256")
            is_public = url.scheme == "https" and sha256 and not (has_own_index or item["is_direct"] or url.query)
            public_url = f"{download['url']}#sha256={sha256}" if is_public else None
            packages.append(Package(name, version, item["is_direct"], public_url, is_shared=name in shared))
        return sorted(packages, key=lambda package: package.name.lower())

    def environment(self) -> Path:
        """Return a virtual environment on this machine that has the packages, and create it if need be."""
        base = self._python()
        shared = self._shared_packages(base)

        def install(path: Path) -> None:
            python = path / "bin/python"
            self._run(base, "-m", "venv", str(path))
            if shared:
                shared_torch.link_into(path, shared, installed_by=base)
            pins = [package.strict_pin for package in self.lock() if not (package.is_direct or package.is_shared)]
            self._run(python, "-m", "pip", "install", *INSTALL_OPTIONS, *pins)
            if self._direct:
                self._run(python, "-m", "pip", "install", *INSTALL_OPTIONS, *self._direct)
            self._run(python, "-c", WARM_UP)

        return installed(self._cache, f"venv-{key_of(base, self.identity())}", self.title, install)

    def _shared_packages(self, python: Path) -> Path | None:
        """Return the prefix that holds torch and its libraries, and install them if need be."""
        pins = [package.strict_pin for package in self.lock() if package.is_shared]
        if not pins:
            return None

        def install(path: Path) -> None:
            options = [*INSTALL_OPTIONS, "--ignore-installed", "--prefix", str(path)]
            # NVIDIA's libraries are half of the gigabytes, and pip uses one core.
            libraries = [pin for pin in pins if pin.lower().startswith("nvidia")]
            groups = [group for group in (libraries, [pin for pin in pins if pin not in libraries]) if group]
            # Its threads are daemons, so Ctrl-C does not wait for the installers, which die with this process.
            with ThreadPool(2) as pool:
                pool.starmap(partial(self._run, python, "-m", "pip", "install", *options), groups)

        title = next(pin.replace("===", " ") for pin in pins if pin.startswith("torch==="))
        return installed(self._cache, f"torch-{key_of(python, pins, self._indexes)}", title, install)

    def fetch_private(self, packages: list[Package], folder: Path) -> None:
        """Put those of the packages that only this machine can fetch in a folder, as wheels.

        An image can then install them without the index, and so without its credentials.
        """
        pins = [package.strict_pin for package in packages if not package.public_url and not package.is_direct]
        self._fetch([*pins, *(self._direct if any(package.is_direct for package in packages) else [])], folder)

    def fetch_direct(self, folder: Path) -> None:
        """Put the packages that are named by a path or a URL in a folder, as wheels."""
        self._fetch(self._direct, folder)

    def _fetch(self, requirements: list[str], folder: Path) -> None:
        if requirements:
            options = ["--quiet", "--no-deps", "--wheel-dir", str(folder)]
            self._run(self._python(), "-m", "pip", "wheel", *options, *requirements)

    def _run(self, python: Path, *arguments: str) -> str:
        foreign = ("PIP_REQUIRE_VIRTUALENV", "PIP_USER", "PIP_TARGET", "PIP_PREFIX")
        env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", *foreign))}
        env |= {**self._indexes, "PIP_NO_INPUT": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTHONNOUSERSITE": "1"}
        done = subprocess.run(
            [python, *arguments],
            env=env,
            cwd=self._cache.root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            preexec_fn=lambda: _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0),
        )
        if done.returncode == 0:
            return done.stdout
        if os.strerror(errno.ENOSPC) in done.stderr:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._cache.root))
        lines = done.stderr.strip().splitlines() or ["no reason was given"]
        cause = next((line for line in reversed(lines) if line.startswith("ERROR")), lines[-1])
        urls = [url for name in INDEX_VARIABLES.values() for url in env.get(name, "").split()]
        raise ToolchainError(
            f"{self.title} cannot be installed: {masked(cause, tokens_in(urls))[:400]} "
            "Check the versions, environment.python, the package index and the network."
        )
