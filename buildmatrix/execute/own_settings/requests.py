"""What a dry run asked of the compilers, in a form in which two sides can be compared."""

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import PurePosixPath

from buildmatrix.judge.flags import LINK, meanings_by_file
from buildmatrix.matrix.archs import in_order
from buildmatrix.results.records import Build, Command
from buildmatrix.worker.build_result import Footprint
from buildmatrix.worker.compiler_command import CXX_SUFFIXES, Tool, read, value_of

_ANY_FILE = "*"
_COMPILED = "compiled"
_OTHER_FAMILY = {"gcc": "clang", "clang": "gcc"}
_NVCCS_OWN_PREFIX = re.compile(r"tmpxft_\w+-\d+_")  # of the host half of a file, where nvcc is not wrapped

Difference = tuple[str, Hashable, bool]  # a file, something that is asked for it, and whether head gained that


@dataclass(frozen=True)
class Requests:
    """One side's commands, and the sources that it generated."""

    build: Build
    footprint: Footprint | None
    given_compiler: str  # the family that `cc` and `c++` stood for

    @property
    def targets(self) -> list[str]:
        """Return the targets of all its files."""
        return in_order(target for command in self.build.commands for target in command.stubbed_targets)

    @property
    def compiler(self) -> str:
        """Return the family of the host compiler that it called: another than the given one, if it called both."""
        families = {self._family_of(command) for command in self.build.commands if command.sources}
        return next(iter(families - {self.given_compiler}), self.given_compiler)

    @property
    def files(self) -> set[str]:
        """Return the files that it compiled."""
        return {_lasting_name(source) for command in self.build.commands for source in command.sources}

    @property
    def compiles_device_code(self) -> bool:
        """Return whether nvcc compiled anything, behind the wrapper or round it."""
        sources = [source for command in self.build.commands for source in command.sources]
        return bool(self.targets) or any(map(_NVCCS_OWN_PREFIX.search, sources))

    def by_file(self) -> dict[str, set[Hashable]]:
        """Return what is asked for each file: its flags, compiler and targets, and its content if it is generated."""
        asked: dict[str, set[Hashable]] = defaultdict(set)
        for file, meanings in meanings_by_file(self.build.commands).items():
            asked[_lasting_name(file)] |= meanings
        for command in self.build.commands:
            for file in command.sources or [LINK]:
                asked[_lasting_name(file)] |= {self._family_of(command), frozenset(command.stubbed_targets)}
        for file, digest in self.footprint.written.items() if self.footprint else ():
            if file.endswith(CXX_SUFFIXES):
                asked[file.removeprefix("src/")].add(digest)
        return asked

    def _family_of(self, command: Command) -> str:
        if command.role != "nvcc":
            return self.given_compiler if command.role == "host" else _OTHER_FAMILY[self.given_compiler]
        program = PurePosixPath(value_of(read(command.arguments, Tool.NVCC), "-ccbin") or "").name
        return "clang" if "clang" in program else "gcc" if re.search(r"gcc|g\+\+", program) else self.given_compiler


def differences(base: Requests, head: Requests) -> set[Difference]:
    """Return what one side asks for and the other does not. A new file differs by what no file of the base asked."""
    old, new = base.by_file(), head.by_file()
    asked_before = set().union(*old.values())
    found: set[Difference] = {(file, _COMPILED, file in new) for file in old.keys() ^ new.keys()}
    for file, asked in new.items():
        if file in old:
            found |= {(file, request, request in asked) for request in asked ^ old[file]}
        else:
            found |= {(_ANY_FILE, request, True) for request in asked - asked_before}
    return found


def _lasting_name(file: str) -> str:
    """Return a source's name without a temporary folder or prefix, which differ from build to build."""
    return _NVCCS_OWN_PREFIX.sub("", PurePosixPath(file).name) if file.startswith("/") else file
