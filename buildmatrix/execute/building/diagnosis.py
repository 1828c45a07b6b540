"""Says in one sentence why a build failed or will not load, and what to try next."""

import re
import signal
from pathlib import PurePosixPath

from buildmatrix.binary.names import brief, demangle
from buildmatrix.execute.building.advice import Adviser
from buildmatrix.judge.costs.build_cost import job_count_that_fits
from buildmatrix.results.records import Build, Status
from buildmatrix.units import format_bytes
from buildmatrix.worker.spec import BuildSpec

_LONGEST_SHOWN_LINE = 400
_LONGEST_SEARCHED_LINE = 2000
_LONGEST_SYMBOL = 200
_LONGEST_LOAD_ERROR = 300
_CONTEXT_LINES = 2
_LAST_LINES = 4
# As Python reports a process that the kernel killed, and as a shell does.
_KILLED_EXIT_CODES = (-signal.SIGKILL, 128 + signal.SIGKILL)
_KILLED = re.compile(
    r"died due to signal 9|Killed signal terminated program|unable to execute command: Killed|^(.*\s)?Killed\s*$"
    r"|killed by SIGKILL|out of memory allocating|virtual memory exhausted|LLVM ERROR: out of memory"
    r"|Catastrophic error: out of memory|ptxas fatal\s*: Memory allocation failure|terminated with signal 9",
    re.MULTILINE,
)
_ERROR_LINES = (
    r"^.*(?:\berror\b ?(?:#\d+(?:-D)?)?:|\bfatal\s*:|undefined reference to|relocation truncated|cannot find -l).*$",
    r"^(?:CMake Error.*|\w*(?:Error|Exception): .*|.*: (?:(?:command )?not found|Permission denied).*|make.*\*\*\*.*)$",
)
_NOT_THE_CAUSE = re.compile(r"^\$ |^\[\d+/\d+\]|error: (?:command .* (?:failed|exit)|subprocess-exited)|warning")
_NO_DEVICE_LINK = (
    "Files are compiled as relocatable device code (-rdc=true or -dc), and the device link is missing; "
    "link with nvcc, add an `nvcc -dlink` step, or give torch's CUDAExtension dlink=True."
)
_CAUSES = (
    (
        r"relocation truncated to fit|relocation R_X86_64_\w+ out of range|relocation overflow",
        "The link overflowed the 2 GB that x86-64 code can reach (relocation truncated to fit); "
        "build fewer targets, or compress device code with -Xfatbin=-compress-all or --compress-mode=size.",
    ),
    (
        r"unsupported (GNU|clang) version",
        "nvcc refuses this host compiler; use an older one, or add the nvcc flag -allow-unsupported-compiler.",
    ),
    (
        r"Unsupported gpu architecture '(\w+)'",
        "This nvcc cannot build {0}, which the project asks for; change CUDA.",
    ),
    (
        r"libc\+\+ is not supported",
        "nvcc cannot compile against libc++; keep -stdlib=libc++ (and so $CXXFLAGS) away from .cu files.",
    ),
    (
        r"_get_cuda_arch_flags[\s\S]{0,400}IndexError",
        "torch has no architecture list and no GPU to guess one from; add [matrix.archs] to the recipe.",
    ),
    (
        r"detected CUDA version \(?'?([\d.]+)",
        "torch was built with another CUDA major version than {0}; choose a matching pair in [matrix].",
    ),
    (
        r"unable to detect version for",
        "setuptools-scm finds no version in the copy of project.source; "
        "set SETUPTOOLS_SCM_PRETEND_VERSION in project.env.",
    ),
    (
        r"fatal: not a git repository",
        "The build calls git from a file that was not seen to ask for a version, so its copy has no repository; "
        "give it what it asks git for in project.env or args.",
    ),
    (
        r"Could not resolve host|Temporary failure in name resolution|Network is unreachable",
        "The build tried to download something, but it is timed without a network; vendor it, or use a submodule.",
    ),
    (
        r"CMake Error.*\n\s*(?:Could NOT find |By not providing \"Find)(\w+)",
        "CMake cannot find {0}; install it on the machine or in the image, or turn that part off in project.args.",
    ),
    (r"cannot find -l([\w+.:-]*\w)", "The linker cannot find the library {0}; install it, or add its folder with -L."),
    (r"undefined (?:reference to .|symbol: )__cudaRegisterLinkedBinary_", _NO_DEVICE_LINK),
    (r"undefined symbol: (\w+)", "It does not load: nothing defines {0}; add the missing source or library."),
    (r"undefined reference to [`'](.{1,200})'", "Nothing in the link defines {0}; add the missing source or library."),
    (
        r"(?:option|argument:?) .--buildmatrix-flag-",
        "A flag that needs quoting reached a compiler that the project calls by its own path; "
        "make the command use $CXX and $CUDACXX.",
    ),
    (
        r"(?:Unknown option|unrecognized command.line option|unknown argument:?) ['‘](\S+)['’]",  # noqa: RUF001
        "A compiler does not know the flag {0}; correct it, or move it between the nvcc, cxx and link lists.",
    ),
    (
        r"([\w.+-]+): (?:command )?not found",
        "The build calls {0}, which is not installed; install it or add it to the image.",
    ),
    (
        r"([^\s:(]+\.(?:cuh?|cpp|cc|cxx|c|h|hpp))[:(](\d+)[:\d)]* (?:fatal )?error",
        "{0} does not compile, at line {1}; fix the error shown.",
    ),
)


def first_error(log: str) -> str | None:
    """Return the compiler's own first complaint, with the lines that point into the source."""
    lines = [line[:_LONGEST_SHOWN_LINE] for line in log.splitlines()]
    for pattern in map(re.compile, _ERROR_LINES):
        for index, line in enumerate(lines):
            if pattern.match(line.strip()) and not _NOT_THE_CAUSE.search(line):
                context = [later for later in lines[index + 1 :][:_CONTEXT_LINES] if later.startswith(" ")]
                return "\n".join([line, *context])
    return "\n".join(lines[-_LAST_LINES:]) or None


def diagnose_build(build: Build, log: str, adviser: Adviser) -> tuple[Status, str]:
    """Return a failed build's status, and a sentence with the cause and the next step."""
    log = "\n".join(line[:_LONGEST_SEARCHED_LINE] for line in log.splitlines() if not line.startswith("$ "))
    if _KILLED.search(log) or any(command.exit_code in _KILLED_EXIT_CODES for command in build.commands):
        return "oom", _out_of_memory(build)
    if advice := adviser.on_failure(log):
        return "failed", advice
    for pattern, sentence in _CAUSES:
        if match := re.search(pattern, log):
            return "failed", sentence.format(*match.groups())
    return "failed", "The build command failed; start from the error shown, and then the log."


def _out_of_memory(build: Build) -> str:
    peak = build.peak_memory or 0
    jobs = build.jobs or 1
    if jobs > 1:
        # The peak was cut short by the kill, so the advice is at most half the jobs, whatever seems to fit.
        fits = min(job_count_that_fits(peak, build.machine.memory if build.machine else 0), jobs // 2)
        running = f"{jobs} jobs"
        advice = f"set project.jobs = {fits}"
    else:
        running = "1 job"
        advice = "one job is the least, so build fewer targets or add memory"
    return (
        f"A compiler was killed, which means out of memory: with {running}, "
        f"the largest had reached a peak of {format_bytes(peak)}; {advice}."
    )


def diagnose_load(spec: BuildSpec, error: str, artifacts: list[str], adviser: Adviser) -> str:
    """Return why the artifacts do not load, and the next step, from the loader's error."""
    if "undefined symbol: __cudaRegisterLinkedBinary_" in error:
        return f"It does not load. {_NO_DEVICE_LINK}"
    if match := re.search(r"undefined symbol: (\w+)", error):
        symbol = brief(match[1], _LONGEST_SYMBOL)
        return f"It does not load: nothing defines {symbol}. {_why_undefined(spec, demangle(match[1]))}"
    if match := re.search(r"version `(\w+_[\d.]+)' not found", error):
        return f"It does not load: it needs {match[1]}, which the runtime here lacks; use an older compiler."
    if match := re.search(r"(\S+): cannot open shared object file", error):
        return f"It does not load: {match[1]} is not found{_how_to_find(match[1], artifacts)}."
    if match := re.search(r"does not define module export function \((\w+)\)", error):
        return f"It does not load: Python needs it to export {match[1]}; give the module the name of its file."
    if match := re.search(r"No module named '([\w.]+)'", error):
        if f"{spec.load}.".startswith(f"{match[1]}."):
            advice = "check project.load and project.artifacts"
        elif match[1].partition(".")[0] == (spec.load or "").partition(".")[0]:
            advice = "it is the project's own, so check what the build packs"
        else:
            advice = adviser.to_get_module(match[1])
        return f"It does not load: there is no module {match[1]}; {advice}."
    if "the process ended" in error and "-fsanitize=address" in spec.link_flags and "LD_PRELOAD" not in spec.env:
        return "It does not load: AddressSanitizer's runtime must come first; name it in LD_PRELOAD, in project.env."
    return f"It does not load: {' '.join(error.split())[:_LONGEST_LOAD_ERROR]}. See the log."


def _how_to_find(library: str, artifacts: list[str]) -> str:
    for artifact in map(PurePosixPath, artifacts):
        if artifact.name.partition(".so")[0] == library.partition(".so")[0]:
            return (
                ", though the build makes it; link with an rpath from $ORIGIN, "
                f'or set LD_LIBRARY_PATH = "{artifact.parent}" in project.env'
            )
    return "; install it, or set LD_LIBRARY_PATH in project.env"


def _why_undefined(spec: BuildSpec, symbol: str) -> str:
    if "std::__1::" in symbol:
        advice = "use torch's stable ABI, or libstdc++" if spec.torch else "build both with the same one"
        return f"It was built with libc++, but calls a C++ interface built with libstdc++; {advice}."
    if "std::string" in symbol or re.search(r"std::(basic_string|list|basic_\w*stringstream)<", symbol):
        return "It was built with _GLIBCXX_USE_CXX11_ABI=0, but calls a library built with 1; remove that define."
    if "__cxx11" in symbol or "[abi:cxx11]" in symbol:
        return "If a library should, it has another _GLIBCXX_USE_CXX11_ABI or version; build with the library's own."
    if re.search(r"\b(at|c10|torch)::", symbol):
        cause = "libc++" if spec.stdlib == "libc++" else "another torch version or _GLIBCXX_USE_CXX11_ABI"
        return f"It calls torch's C++ interface, but was built for {cause}; match torch's own build."
    return "Add the source file or the library that has it to the link."
