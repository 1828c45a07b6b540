"""What the host asks of one build, and where a variant keeps its files."""

import json
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class BuildSpec:
    """The same on every backend, and free of this machine's paths."""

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
    stand_in_targets: list[str]  # what the build system is told; see shim.py
    torch_archs: str
    cmake_archs: str
    nvcc_flags: list[str]
    cxx_flags: list[str]
    link_flags: list[str]


@dataclass(frozen=True)
class Home:
    """One variant's folder: a cache entry on the local backend, the last layer of its image on Docker."""

    root: Path

    @property
    def source(self) -> Path:
        return self.root / "src"

    @property
    def tools(self) -> Path:
        return self.root / "tools"

    @property
    def unpacked_wheels(self) -> Path:
        return self.root / "site"

    @property
    def out(self) -> Path:
        """All that the host reads: result.json, build.log and a link to each artifact."""
        return self.root / "out"

    @property
    def prebuilt(self) -> Path:
        """Lists the artifacts, if they were built on another machine."""
        return self.root / "prebuilt.json"

    def spec(self) -> BuildSpec:
        return BuildSpec(**json.loads((self.root / "spec.json").read_text()))
