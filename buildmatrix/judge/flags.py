"""The difference between the compiler commands that two builds really ran."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from buildmatrix.results.records import Command
from buildmatrix.worker.building.shim import SOURCE_SUFFIXES, split_arch_flags

LINK = "the link"
# Options that say where files are, or that the report covers elsewhere, and whether a value follows.
_IGNORED_WITH_VALUE = {"-o", "-MF", "-MT", "-MQ", "-I", "-isystem", "-L", "-B", "-x", "-ccbin", "--compiler-bindir",
                       "--dependency-output", "--output-file", "-iquote", "-idirafter"}  # fmt: skip
_IGNORED = {"-c", "-MD", "-MMD", "-MP", "--generate-dependencies-with-compile", "-forward-unknown-to-host-compiler"}
_IGNORED_PREFIXES = ("-I", "-L", "-ccbin=", "--compiler-bindir=", "-isystem", "-fdebug-prefix-map", "-Wl,-rpath",
                     "-Wl,--dependency-file", "-Wl,-soname")  # fmt: skip
_JOINED = {"-D": "-D", "-U": "-U", "--define-macro": "-D", "-l": "-l"}
_WITH_VALUE = {"-Xcompiler", "--compiler-options", "-Xptxas", "--ptxas-options", "-Xlinker", "-Xfatbin", "-Xcudafe",
               "-include", "-maxrregcount", "--maxrregcount", "-std", "--std", "--threads", "-t", "-mllvm"}  # fmt: skip


@dataclass(frozen=True)
class FlagChange:
    flag: str
    is_gained: bool
    files: tuple[str, ...]


def effective_flags(command: Command) -> set[str]:
    """Of several -O levels, standards or values of one macro, only the last counts."""
    last: dict[str, str] = {}
    for flag in _flags(split_arch_flags(command.arguments)[1] if command.role == "nvcc" else command.arguments):
        if flag.startswith(("-D", "-U")):
            slot = "-D" + flag[2:].partition("=")[0]
        else:
            slot = next((prefix for prefix in ("-O", "-std=", "-march=") if flag.startswith(prefix)), flag)
        last["-g" if flag in ("-g", "-g0", "-g1", "-g2", "-g3") else slot] = flag
    return set(last.values())


def _flags(arguments: list[str]) -> Iterator[str]:
    words = iter(arguments)
    for word in words:
        if word in _IGNORED_WITH_VALUE:
            next(words, None)
        elif word in _JOINED:
            yield _JOINED[word] + next(words, "")
        elif word in _WITH_VALUE:
            yield f"{word}={next(words, '')}".replace("--compiler-options", "-Xcompiler")
        elif word.startswith("-") and word not in _IGNORED and not word.startswith(_IGNORED_PREFIXES):
            yield word


def _by_file(commands: list[Command]) -> dict[str, set[str]]:
    flags: dict[str, set[str]] = defaultdict(set)
    for command in commands:
        for source in command.sources or [LINK]:
            flags[source] |= effective_flags(command)
    return flags


def flag_changes(base: list[Command], head: list[Command]) -> list[FlagChange]:
    old, new = _by_file(base), _by_file(head)
    # A file that moved to another folder is still the same file.
    moved = {PurePosixPath(file).name: file for file in old.keys() - new.keys() if file.endswith(SOURCE_SUFFIXES)}
    files: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for file, flags in sorted(new.items()):
        before = old.get(file if file in old else moved.get(PurePosixPath(file).name, ""))
        for flag in flags ^ before if before is not None else ():
            files[flag in flags, flag].append(file)
    # Lost defines and optimisation levels are the usual causes, so they come first.
    order = sorted(files, key=lambda change: (not change[1].startswith(("-D", "-O")), change))
    return [FlagChange(flag, is_gained, tuple(files[is_gained, flag])) for is_gained, flag in order]
