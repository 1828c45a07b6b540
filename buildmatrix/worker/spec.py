"""What the host asks of one build, and where a variant keeps its files."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from .secrets import secrets_in

# What buildmatrix chooses for every build, and can leave to the project. "gpus" are the machine's real ones.
Choice = Literal["compiler", "build type", "gpus"]


@dataclass(frozen=True)
class BuildSpec:
    """All that the worker needs to build one variant.

    It is the same on every backend, and free of this machine's paths. Shards store it, so its fields must stay.
    """

    system: str
    command: str | None
    args: list[str]
    artifacts: list[str]
    load: str | None
    env: dict[str, str]
    jobs: int | None
    timeout: float | None
    managed: bool
    compiler: str
    compiler_version: str
    stdlib: str
    uses_cuda: bool
    cuda: str | None
    torch: str | None
    gencode: list[str]
    stand_in_targets: list[str]  # what the build system is told; see building/shim.py
    torch_archs: str
    cmake_archs: str
    nvcc_flags: list[str]
    cxx_flags: list[str]
    link_flags: list[str]
    impose_archs: bool = False
    gpus: dict[str, int] = field(default_factory=dict)  # those that the build is shown, by name; 86 is capability 8.6
    git_tag: str | None = None  # the version that git gives the build; None if the build does not ask
    syntax_seconds: float = 0.0  # in a probe: how far into the build its syntax check may run
    writes_metadata: bool = True  # False where nothing will import the build
    stubbed: list[str] = field(default_factory=list)  # in a probe, the roles of the compilers that return at once
    is_dry_run: bool = False  # it is stubbed, checks nothing, and is run only for its commands
    withheld: list[Choice] = field(default_factory=list)
    pass_env: list[str] = field(default_factory=list)  # only the names: the values are never stored

    @property
    def passed(self) -> dict[str, str]:
        """Return the variables that are passed on by name, as this process has them."""
        return {name: os.environ[name] for name in self.pass_env if name in os.environ}

    @property
    def variables(self) -> dict[str, str]:
        """Return all the variables that the recipe gives a build and its suite."""
        return self.env | self.passed

    @property
    def secrets(self) -> list[str]:
        """Return the texts that must not be stored or shown."""
        return secrets_in(self.variables, self.pass_env)


@dataclass(frozen=True)
class Home:
    """One build's folder: in the cache on the local backend, the last layer of its image on Docker."""

    root: Path

    @property
    def source(self) -> Path:
        """Return the copy of the project, in which the build runs."""
        return self.root / "src"

    @property
    def tools(self) -> Path:
        """Return the folder of the wrappers, the CUDA_HOME and the runtime libraries."""
        return self.root / "tools"

    @property
    def compiled_at_import(self) -> Path:
        """Return the folder in which torch builds the extensions that the project compiles as it is imported."""
        return self.source / "torch_extensions"

    @property
    def unpacked_wheels(self) -> Path:
        """Return the folder into which the build's wheels are unpacked, to be imported."""
        return self.root / "site"

    @property
    def out(self) -> Path:
        """Return the folder of all that the host reads: result.json, build.log and a link to each artifact."""
        return self.root / "out"

    @property
    def result(self) -> Path:
        """Return the file that holds the build's `BuildResult`."""
        return self.out / "result.json"

    @property
    def store_request(self) -> Path:
        """Return the file that says how to use the store of compiles. Without it, the store is not used."""
        return self.root / "compile-store.json"

    @property
    def footprint(self) -> Path:
        """Return the file that holds the build's `Footprint`."""
        return self.out / "footprint.json"

    @property
    def device_objects(self) -> Path:
        """Return the folder with a link to what each compile of device code wrote, and a note of what it read."""
        return self.out / "device-objects"

    @property
    def prebuilt(self) -> Path:
        """Return the file that lists the artifacts, which exists if they were built on another machine."""
        return self.root / "prebuilt.json"

    @property
    def built_by_hand(self) -> Path:
        """Return the file that marks a rendered context. No host reads its result, so a failure must end the build."""
        return self.root / "built-by-hand"

    def spec(self) -> BuildSpec:
        """Read what the host asked of this build."""
        return BuildSpec(**json.loads((self.root / "spec.json").read_text()))
