"""One build configuration."""

from dataclasses import dataclass
from typing import NamedTuple

from buildmatrix.matrix.archs import Targets
from buildmatrix.matrix.recipe import FlagSet


class Compiler(NamedTuple):
    family: str
    version: str = ""

    def __str__(self) -> str:
        return f"{self.family}@{self.version}" if self.version else self.family

    @property
    def major(self) -> int | None:
        return int(self.version.split(".")[0]) if self.version else None


def compiler_named(label: str) -> Compiler:
    family, _, version = label.partition("@")
    return Compiler(family, version)


@dataclass(frozen=True)
class Variant:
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
