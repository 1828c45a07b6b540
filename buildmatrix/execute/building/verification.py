"""Reads back from the files and the compiler commands that a build is what was asked for."""

from collections.abc import Iterator

from buildmatrix.execute.job import Job
from buildmatrix.matrix.archs import in_order
from buildmatrix.results.records import Build, Command
from buildmatrix.worker.building.shim import split_arch_flags, targets_of
from buildmatrix.worker.building.toolchain import is_version


def mismatches(job: Job, build: Build, object_compilers: dict[str, str]) -> Iterator[str]:
    """Each is a sentence. Doubts that are not faults are added to the build's notes."""
    yield from _targets(job, build)
    yield from _compiler(job, build, object_compilers)
    yield from _stdlib(job, build)
    yield from _flags(job, build)
    asked, found = job.spec.torch, build.tools.get("torch")
    if asked and found and asked not in ("system", found) and not is_version(found.partition("+")[0], asked):
        yield f'Asked for torch {asked}, but found {found}; ask for that, or for "system".'


def _advice(job: Job, variable: str) -> str:
    return f"make the command use ${variable}" if job.spec.system == "command" else "remove the project's own choice"


def _targets(job: Job, build: Build) -> Iterator[str]:
    asked, code = {str(target) for target in job.variant.targets}, build.binary.targets
    # A link by nvcc adds an empty image for its default target.
    found = {target for target in code if code[target].kernels} or set(code)
    if not found:
        if asked or ("cuda" in job.variant.axes and job.source.has_cuda):
            yield (
                f"Asked for {', '.join(in_order(asked)) or 'a CUDA build'}, but there is no device code; many projects "
                'build it only when they see a GPU, so try env = { FORCE_CUDA = "1" } under [project].'
            )
        return
    if not asked or found == asked:
        return
    compiles = [command for command in build.commands if command.role == "nvcc" and command.sources]
    used = [split_arch_flags(command.arguments)[0] for command in compiles]
    if asked < found and used and all(targets_of(flags) == asked for flags in used):
        build.notes.append(f"A prebuilt library in the link adds {', '.join(in_order(found - asked))}.")
        return
    blamed = dict.fromkeys(flag for flags in used for flag in flags if not targets_of([flag]) <= asked)
    if blamed:
        cause = f"the project passes {' '.join(list(blamed)[:4])}"
    elif used and not any(used):
        cause = "nvcc was given no targets, and used its default"
    else:
        cause = "the project chooses its own targets"
    own_variable = 'or give its own variable the list, like env = { ITS_ARCHS = "{archs}" }'
    yield (
        f"Asked for {', '.join(in_order(asked))} but found {', '.join(in_order(found))}: {cause}; "
        f"{_advice(job, 'CUDAFLAGS')}, {own_variable}."
    )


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
    def stdlib_of(command: Command) -> str:
        chosen = [word.partition("=")[2] for word in command.arguments if word.startswith("-stdlib=")]
        return chosen[-1] if chosen else "libstdc++"

    asked, compiles = job.spec.stdlib, _cxx_compiles(build)
    wrong = [command for command in compiles if stdlib_of(command) != asked]
    has_libcxx = "libc++" in build.binary.stdlibs
    if wrong:
        found = f"{wrong[0].sources[0]} was compiled with {stdlib_of(wrong[0])}"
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
    seen = " ".join(word for command in build.commands for word in command.arguments).replace("\\,", ",")
    has_nvcc = any(command.role == "nvcc" for command in build.commands)
    for flags, variable, applies in (
        (spec.nvcc_flags, "CUDAFLAGS", has_nvcc),
        (spec.cxx_flags, "CXXFLAGS", bool(_cxx_compiles(build))),
        (spec.link_flags, "LDFLAGS", True),
    ):
        lost = " ".join(flag for flag in flags if flag not in seen)
        if lost and applies:
            yield f"Asked for {lost}, but no compiler command had it; {_advice(job, variable)}."
        elif lost:
            build.notes.append(f"{lost} had no effect: the build compiles no file of the kind that it is for.")
