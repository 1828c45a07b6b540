"""Reads back from its files and its commands that a build has the asked compiler, standard library, flags and torch."""

from collections.abc import Iterator

from buildmatrix.execute.job import Job
from buildmatrix.results.records import Build, Command
from buildmatrix.worker.building.wrappers.toolchain import is_version
from buildmatrix.worker.compiler_command import (
    Argument,
    Kind,
    Meaning,
    Takes,
    Tool,
    in_effect,
    leaves,
    links,
    read,
    rpath_folders,
    stdlib_of,
    tool_of,
)
from buildmatrix.worker.secrets import masked


def mismatches(job: Job, build: Build, object_compilers: dict[str, str]) -> Iterator[str]:
    """Yield a sentence for each way in which the build is not what was asked for.

    Doubts that are not faults are added to the build's notes.
    """
    if "compiler" not in job.spec.withheld:
        yield from _compiler(job, build, object_compilers)
        yield from _stdlib(job, build)
    yield from _flags(job, build)
    asked = job.spec.torch
    found = build.tools.get("torch")
    if asked and found and asked not in ("system", found) and not is_version(found.partition("+")[0], asked):
        yield f'Asked for torch {asked}, but found {found}; ask for that, or for "system".'


def stopped_for_its_compiler(job: Job, build: Build, command: Command) -> str:
    """Return the sentence for a build that was stopped at a host compiler's command."""
    return next(_compiler(job, build, {}) if command.role == "other" else _stdlib(job, build))


def _advice(job: Job, variable: str) -> str:
    return f"make the command use ${variable}" if job.spec.system == "command" else "remove the project's own choice"


def _compiler(job: Job, build: Build, object_compilers: dict[str, str]) -> Iterator[str]:
    asked = build.tools["compiler"]
    wrong = [f"{name} built {path}" for name, path in object_compilers.items() if name != asked]
    wrong += [f"{c.program} built {c.sources[0]}" for c in build.commands if c.role == "other" and c.sources]
    # With no commands seen, the project went round the wrappers. Start-up code may add other names.
    for artifact in build.artifacts:
        if artifact.compilers and asked not in artifact.compilers:
            wrong.append(f"{artifact.name} names {', '.join(artifact.compilers)}")
    if wrong:
        yield f"Asked for {asked}, but {wrong[0]}; {_advice(job, 'CXX, and $CUDAFLAGS for nvcc')}."


def _cxx_compiles(build: Build) -> list[Command]:
    return [c for c in build.commands if c.role == "host" and any(not name.endswith(".c") for name in c.sources)]


def _stdlib(job: Job, build: Build) -> Iterator[str]:
    asked = job.spec.stdlib
    compiles = _cxx_compiles(build)
    wrong = [command for command in compiles if stdlib_of(_arguments(command)) != asked]
    has_libcxx = "libc++" in build.binary.stdlibs
    if wrong:
        found = f"{wrong[0].sources[0]} was compiled with {stdlib_of(_arguments(wrong[0]))}"
        yield f"Asked for {asked}, but {found}; {_advice(job, 'CXXFLAGS')}."
    elif asked == "libstdc++" and has_libcxx:
        yield f"Asked for libstdc++, but the artifacts hold libc++'s symbols; {_advice(job, 'CXXFLAGS')}."
    elif asked == "libc++" and not (compiles or has_libcxx):
        yield "Asked for libc++, but no file was compiled with it; nvcc cannot use it, so move host code to .cpp files."


def _flags(job: Job, build: Build) -> Iterator[str]:
    spec = job.spec
    if not build.commands:
        if spec.nvcc_flags or spec.cxx_flags or spec.link_flags:
            build.notes.append("No compiler command was seen, so the flags could not be read back.")
        return
    # A command that failed, such as a test of what the compiler accepts, made no part of the artifacts.
    commands = [command for command in build.commands if command.exit_code == 0]
    compiles = [command for command in commands if command.sources]
    nvcc_calls = [command for command in commands if command.role == "nvcc"]
    nvcc_compiles = [command for command in nvcc_calls if command.sources]
    cxx_compiles = [command for command in _cxx_compiles(build) if command.exit_code == 0]
    link_calls = [command for command in commands if links(_arguments(command))]

    nvcc_options = _asked(job, spec.nvcc_flags, Tool.NVCC)
    yield from _check(job, build, nvcc_options, nvcc_compiles or nvcc_calls, "CUDAFLAGS", "nvcc compile")

    cxx_options = _asked(job, spec.cxx_flags, Tool.HOST)
    if not cxx_compiles:
        # With no C++ compile of its own, a project may hand these flags to nvcc or to the C compiler.
        cxx_options = _absent(cxx_options, compiles)
    yield from _check(job, build, cxx_options, cxx_compiles, "CXXFLAGS", "C++ compile")

    link_options = _asked(job, spec.link_flags, Tool.HOST)
    if link_calls or not (lost := _absent(link_options, commands)):
        yield from _check(job, build, link_options, link_calls, "LDFLAGS", "link")
    else:
        # The project may have called the linker itself, which no wrapper sees.
        yield f"Asked for {_as_typed(lost)}, but no compiler command had it; {_advice(job, 'LDFLAGS')}."


def _check(
    job: Job, build: Build, options: list[Argument], commands: list[Command], variable: str, kind: str
) -> Iterator[str]:
    """Yield a mismatch for the options that none of the commands they are meant for had."""
    lost = _absent(options, commands)
    if lost and not any(command.sources for command in build.commands) and not commands:
        build.notes.append(f"No compile was seen, so {_as_typed(lost)} could not be read back.")
    elif lost and not commands:
        for_c = " For C files, set CFLAGS in the flag set's env." if variable == "CXXFLAGS" else ""
        _note_idle(build, lost, f"the build compiles no file of the kind that it is for.{for_c}")
    elif lost:
        # Name the kind of command where the user would otherwise find the flag in the log.
        where = kind if len(_absent(lost, build.commands)) < len(lost) else "compiler"
        yield f"Asked for {_as_typed(lost)}, but no {where} command had it; {_advice(job, variable)}."
    elif overridden := [option for option in in_effect(options) if _is_overridden(option, commands)]:
        _note_idle(build, overridden, "a later flag of the project's overrides it.")


def _note_idle(build: Build, options: list[Argument], why: str) -> None:
    build.idle_flags.append(_as_typed(options))
    build.notes.append(f"{_as_typed(options)} had no effect: {why}")


def _asked(job: Job, flags: list[str], tool: Tool) -> list[Argument]:
    """Return a recipe's flags as options, with credentials hidden as they are in the recorded commands."""
    return read([masked(flag, job.spec.secrets) for flag in flags], tool)


def _arguments(command: Command) -> list[Argument]:
    return read(command.arguments, tool_of(command.role))


def _as_typed(options: list[Argument]) -> str:
    return " ".join(word for option in options for word in option.words)


def _absent(options: list[Argument], commands: list[Command]) -> list[Argument]:
    """Return the options that no command had, in any spelling and through any forwarder."""
    for command in commands:
        if not options:
            break
        present = _offered(leaves(_arguments(command)))
        # Link flags may be written for nvcc or for the host compiler, so each command's own tool reads them.
        tool = tool_of(command.role)
        options = [option for option in options if not _meanings(leaves(read(option.words, tool))) <= present]
    return options


def _is_overridden(option: Argument, commands: list[Command]) -> bool:
    if option.slot is None:
        return False
    return not any(option.meaning in _offered(in_effect(leaves(_arguments(command)))) for command in commands)


def _meanings(arguments: list[Argument]) -> set[Meaning]:
    meanings: set[Meaning] = set()
    for argument in arguments:
        if argument.kind is Kind.RPATH:
            meanings |= {(argument.tool, argument.option.name, folder) for folder in rpath_folders(argument)}
        else:
            meanings.add(argument.meaning)
    return meanings


def _offered(arguments: list[Argument]) -> set[Meaning]:
    """Return all that a command may mean: the word after an unknown option is its value, or else a file."""
    guessed = [argument for argument in arguments if argument.option.takes is Takes.UNKNOWN]
    apart = [alone for argument in guessed for word in argument.words for alone in read([word], argument.tool)]
    return _meanings(arguments + apart)
