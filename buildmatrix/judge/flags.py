"""The difference between the compiler commands that two builds really ran."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

from buildmatrix.results.records import Command
from buildmatrix.worker.compiler_command import (
    SOURCE_SUFFIXES,
    Argument,
    Kind,
    Meaning,
    Tool,
    in_effect,
    read,
    rpath_folders,
    tool_of,
)

LINK = "the link"
# These say where files are, or are covered elsewhere in the report.
_NOT_SHOWN = (Kind.INPUT, Kind.PATH, Kind.OUTPUT, Kind.TARGET, Kind.RESPONSE_FILE)

# What each flag means, and how it was spelled. A forwarder has one meaning for each option that it hands on.
_Flags = dict[tuple[Meaning, ...], str]


@dataclass(frozen=True)
class FlagChange:
    """A flag that head's commands gained or lost, and the files that it concerns; `LINK` stands for the link."""

    flag: str
    is_gained: bool
    files: tuple[str, ...]


def flag_changes(base: list[Command], head: list[Command]) -> list[FlagChange]:
    """Return the flags that differ for the files that both builds compiled. Another spelling is no difference."""
    old = _flags_by_file(base)
    new = _flags_by_file(head)
    # A file that moved to another folder is still the same file.
    moved = {PurePosixPath(file).name: old[file] for file in sorted(old.keys() - new) if file.endswith(SOURCE_SUFFIXES)}
    files: dict[tuple[bool, str], list[str]] = defaultdict(list)
    for file, after in sorted(new.items()):
        before = old.get(file, moved.get(PurePosixPath(file).name))
        if before is None:
            continue
        for flag in _only_in(before, after):
            files[False, flag].append(file)
        for flag in _only_in(after, before):
            files[True, flag].append(file)
    changes = [FlagChange(flag, is_gained, tuple(names)) for (is_gained, flag), names in files.items()]
    # Lost defines and optimisation levels are the usual causes, so they come first.
    return sorted(changes, key=lambda change: (not change.flag.startswith(("-D", "-O")), change.is_gained, change.flag))


def flags_in_use(commands: list[Command]) -> dict[str, list[str]]:
    """Return the flags that any compile of a build had, under "nvcc" and "host"."""
    compiles = [command for command in commands if command.sources]
    by_role = {"nvcc": [c for c in compiles if c.role == "nvcc"], "host": [c for c in compiles if c.role != "nvcc"]}
    return {
        role: list(dict.fromkeys(flag for flags in _flags_by_file(its).values() for flag in flags.values()))
        for role, its in by_role.items()
    }


def meanings_by_file(commands: list[Command]) -> dict[str, set[Meaning]]:
    """Return what the flags of each file mean, however they are spelled and grouped."""
    return {file: {each for group in flags for each in group} for file, flags in _flags_by_file(commands).items()}


def _only_in(flags: _Flags, others: _Flags) -> list[str]:
    """Return the flags that mean something which the others do not, however either groups its options."""
    known = {meaning for meanings in others for meaning in meanings}
    return [spelling for meanings, spelling in flags.items() if not known.issuperset(meanings)]


def _flags_by_file(commands: list[Command]) -> dict[str, _Flags]:
    flags: dict[str, _Flags] = defaultdict(dict)
    for command in commands:
        arguments = in_effect(read(command.arguments, tool_of(command.role)))
        if command.sources:  # one command may compile and link where the other side's two do
            arguments = [argument for argument in arguments if argument.option.name != "-shared"]
        shown = dict(flag for argument in arguments for flag in _shown(argument))
        for source in command.sources or [LINK]:
            flags[source] |= shown
    return flags


def _shown(argument: Argument) -> Iterator[tuple[tuple[Meaning, ...], str]]:
    """Yield the meaning and the spelling of each flag that the diff shows for this argument."""
    leaves = argument.leaves()
    settings = [leaf for leaf in leaves if leaf.kind not in (*_NOT_SHOWN, Kind.RPATH) and leaf.option.name != "-c"]
    # A forwarded file, such as a whole archive, is part of what the forwarder says.
    has_paths = any(leaf not in settings and leaf.kind is not Kind.INPUT for leaf in leaves)
    if settings and not has_paths:
        spelling = argument.spelling.replace("--compiler-options=", "-Xcompiler=")
        yield tuple(leaf.meaning for leaf in leaves), spelling
        return
    for leaf in settings:
        forwarder = "-Wl," if leaf.tool is Tool.LINKER else f"{argument.option.name}="
        yield (leaf.meaning,), forwarder + ",".join(leaf.words)
    for folder in (folder for leaf in leaves if leaf.kind is Kind.RPATH for folder in rpath_folders(leaf)):
        yield ((Tool.LINKER, "-rpath", folder),), f"-Wl,-rpath={folder}"
