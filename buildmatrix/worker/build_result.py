"""What the worker tells the host about one build, in out/result.json. Times are seconds, and sizes are bytes."""

import posixpath
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Literal

NO_DRIVER = re.compile(r"libcuda\.so\.1: cannot open|Found no NVIDIA driver")  # the loader's words, and torch's
_MAY_BE_IMPORTED = re.compile(r"(^|/)[^./]+$|\.(pyc?|so)$")  # a package or a module
IMPORT_CUT_SHORT = "The import ended where it needed the NVIDIA driver, so nothing after that was compiled."


@dataclass(frozen=True)
class MachineFacts:
    """A machine, as the variant's environment sees it."""

    cpu: str
    cores: int
    memory: int
    kernel: str


@dataclass(frozen=True)
class CompilerCall:
    """One call of a compiler, as its wrapper recorded it."""

    role: Literal["host", "nvcc", "other"]  # "other" is a host compiler that the variant did not ask for
    program: str
    arguments: list[str]
    sources: list[str]
    seconds: float  # of CPU time
    peak_memory: int  # of all its processes together
    exit_code: int
    arch_seconds: dict[str, float]
    replaced_targets: list[str] = field(default_factory=list)  # the project's own, if the variant's took their place
    stubbed_targets: list[str] = field(default_factory=list)  # in a probe: those that it would have compiled for
    stopped_the_build: bool = False  # it made a mismatch certain, and was not run
    checked: Literal["", "headers", "syntax", "unfinished"] = ""  # what a probe did in place of compiling
    phase_seconds: dict[str, float] = field(default_factory=dict)
    largest_process: int = 0
    memory_curve: list[int] = field(default_factory=list)  # the peak in each of some equal stretches of its time
    wrapper_cpu: float = 0.0
    is_replayable: bool = False
    started: float = 0.0  # when its wrapper did, by a clock that means something only within one build
    ended: float = 0.0
    identity: str | None = None  # a digest of its words and of all that it read; None if it could not be stored
    reused: bool = False  # if so, its costs are those of the run that was stored
    timed_by: str = ""  # the id of the host's command that measured them


@dataclass(frozen=True)
class Ending:
    """How the build system's commands ended, and what they cost together."""

    exit_code: int
    timed_out: bool
    wall: float
    cpu: float
    peak_memory: int  # of its largest process
    idle: float = 0.0  # while it compiled nothing, and all its processes slept
    other_memory: int = 0  # the most that its other processes held while a compiler ran
    compiler_memory: int = 0  # the peak of the largest compile that no wrapper stood in front of
    unwrapped: float = 0.0  # the seconds for which such compiles ran


@dataclass(frozen=True)
class Loading:
    """What came of loading the artifacts in a fresh process."""

    error: str | None = None
    torch: str | None = None  # the version that was imported
    missing: dict[str, list[str]] = field(default_factory=dict)  # by artifact: the libraries that it does not find
    found_only_here: dict[str, list[str]] = field(default_factory=dict)  # by file of a wheel: those in the source

    @property
    def has_failed(self) -> bool:
        """Return whether the build is at fault. A machine without the NVIDIA driver says nothing about it."""
        return bool(self.error and not NO_DRIVER.search(self.error))


@dataclass(frozen=True)
class Products:
    """What a successful build wrote. Paths are relative to its source."""

    artifacts: list[str]
    object_compilers: dict[str, str]  # each compiler, and one object file that names it
    loading: Loading
    others: list[str] = field(default_factory=list)  # what the recipe might have named as artifacts too
    stubbed_targets: dict[str, list[str]] = field(default_factory=dict)  # in a probe: what each of those would hold


@dataclass(frozen=True)
class CMakeSettings:
    """How CMake says that it was configured."""

    build_type: str | None  # "" is none; None if configuring failed
    packages_by_target: dict[str, str]  # the package whose own CMake files brought each target in


@dataclass(frozen=True)
class Attempt:
    """A build that was started, whether or not it succeeded."""

    ending: Ending
    tools: dict[str, str]
    jobs: int
    commands: list[CompilerCall]
    products: Products | None  # None if the build failed
    ran_device_compiler: bool = False  # as its watcher saw, which may be behind the wrappers' back
    ran_a_stub: bool = False  # in a probe: it ran a program of its own, which did nothing
    trials: list[CompilerCall] = field(default_factory=list)  # with which CMake tried the compilers out
    cmake: CMakeSettings | None = None
    drivers: list[str] = field(
        default_factory=list
    )  # those of setuptools, cmake, ninja and make that it was seen to use


@dataclass(frozen=True)
class Footprint:
    """What a successful build, or a run of the suite, did in the source, by paths from there."""

    touched: list[str] | None  # all that it opened or looked for; None if it got out of its watcher's sight
    opened: list[str]  # those of them whose content it asked for
    listed: list[str]  # the folders whose names it read
    searched: list[str] = field(default_factory=list)  # those whose names Python or pytest read, to find modules
    written: dict[str, str] = field(default_factory=dict)  # a digest of each file that running a build may need

    def is_blind_to(self, edited: Collection[str], added_or_removed: Collection[str]) -> bool:
        """Return whether it is known to have looked at none of these files, and to have listed none that come or go."""
        if self.touched is None or not set(self.touched).isdisjoint([*edited, *added_or_removed]):
            return False
        return not any(
            (posixpath.dirname(name) or ".") in self.listed + (self.searched if _MAY_BE_IMPORTED.search(name) else [])
            for name in added_or_removed
        )


@dataclass(frozen=True)
class MissingTool:
    """A build that could not start."""

    reason: str


@dataclass(frozen=True)
class BuildResult:
    """The whole of out/result.json."""

    machine: MachineFacts
    outcome: Attempt | MissingTool
