"""One build configuration."""

from dataclasses import dataclass
from typing import NamedTuple

from buildmatrix.matrix.archs import Targets
from buildmatrix.matrix.recipe import FlagSet


class Compiler(NamedTuple):
    """A host compiler: "gcc" or "clang", with a version if one was chosen."""

    family: str
    version: str = ""

    def __str__(self) -> str:
        return f"{self.family}@{self.version}" if self.version else self.family

    @property
    def major(self) -> int | None:
        """Return the major version, or None if no version was chosen."""
        return int(self.version.split(".")[0]) if self.version else None


def compiler_named(label: str) -> Compiler:
    """Return the compiler that a label such as "gcc@12" stands for."""
    family, _, version = label.partition("@")
    return Compiler(family, version)


@dataclass(frozen=True)
class Variant:
    """One combination of tools, targets and flags. `unsupported` is the reason, if it cannot be built."""

    id: str
    axes: dict[str, str]  # the labels of the axes that the recipe gives
    cuda: str | None  # None: whichever nvcc is on PATH
    torch: str | None  # None: not a torch project
    compiler: Compiler
    stdlib: str
    targets: Targets  # empty: the project's own choice
    flags: FlagSet
    unsupported: str | None = None
    warnings: tuple[str, ...] = ()
    python: str | None = None  # None: environment.python
    image: str | None = None  # None: environment.image
