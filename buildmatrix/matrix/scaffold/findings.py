"""What a project's build files say about how to build it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from buildmatrix.matrix.scaffold.cited_text import CitedText
from buildmatrix.matrix.scaffold.conditions import Facts

# The name of a variable or an option that turns CUDA on, and of one that turns it off.
_TURNS_CUDA_ON = re.compile(
    r"(?:\w+_)?(?:(?:FORCE|FORCE_ONLY|WITH|USE|BUILD|ENABLE|KEEP|COMPILE)_(?:CUDA|GPU)(?:_(?:BUILD|EXT\w*|KERNELS?|OPS))?"
    r"|(?:CUDA|GPU)_(?:EXT|EXTENSIONS?|BUILD|ENABLED?|SUPPORT|BACKEND))",
    re.IGNORECASE,
)
TURNS_CUDA_OFF = re.compile(
    r"(?:\w+_)?(?:(?:NO|SKIP|DISABLE|WITHOUT)_(?:\w+_)?(?:CUDA|GPU)(?:_BUILD|_EXT)?|CPU_ONLY)", re.I
)
CHOOSES_A_BACKEND = re.compile(r"\w*(?:BACKEND|DEVICE|TARGET|RUNTIME|PLATFORM|ACCELERATOR)", re.IGNORECASE)
_LISTS_TARGETS = re.compile(
    r"(?:CUDA|GPU|SM|NVCC)_?ARCH|COMPUTE_CAP|(?:^|_)ARCH(?:S|ITECTURES|_LIST)$|^SMS$", re.IGNORECASE
)
_FOREIGN = re.compile(r"HIP|ROCM|AMD|CPU|OSX", re.IGNORECASE)
_ALREADY_SET = re.compile(r"CMAKE_|TORCH_CUDA_ARCH_LIST$|CUDAARCHS$", re.IGNORECASE)


class Assignment(NamedTuple):
    """A value for a variable or an option, and the file and line behind it."""

    name: str
    value: str
    place: str


@dataclass
class Settings:
    """Values for project.env and project.args."""

    env: dict[str, str] = field(default_factory=dict)
    args: list[str] = field(default_factory=list)
    cited: dict[str, str] = field(default_factory=dict)  # the place behind each variable or option, by its name

    def __add__(self, other: "Settings") -> "Settings":
        env = self.env | other.env
        if "CMAKE_ARGS" in self.env and "CMAKE_ARGS" in other.env:
            env["CMAKE_ARGS"] = " ".join(_last_of_each(f"{self.env['CMAKE_ARGS']} {other.env['CMAKE_ARGS']}".split()))
        return Settings(env, _last_of_each(self.args + other.args), self.cited | other.cited)

    def __bool__(self) -> bool:
        return bool(self.env or self.args)

    @property
    def given(self) -> dict[str, str]:
        """Return the value of each variable and option, by the name that the build files know it by."""
        words = [*self.args, *self.env.get("CMAKE_ARGS", "").split()]
        env = {name: value for name, value in self.env.items() if name != "CMAKE_ARGS"}
        return env | {name_in(word): word.partition("=")[2] or "1" for word in words}


def name_in(argument: str) -> str:
    """Return the option that an argument sets."""
    return argument.partition("=")[0].removeprefix("-D")


def _last_of_each(arguments: list[str]) -> list[str]:
    return list({name_in(word): word for word in arguments}.values())


Spelling = Callable[[Assignment], Settings]


def as_variable(given: Assignment) -> Settings:
    """Return a value as a variable of the environment."""
    return Settings(env={given.name: given.value}, cited={given.name: given.place})


def as_make_argument(given: Assignment) -> Settings:
    """Return a value as an argument of make."""
    return Settings(args=[f"{given.name}={given.value}"], cited={given.name: given.place})


def as_cmake_argument(given: Assignment) -> Settings:
    """Return a value as an argument of CMake."""
    return Settings(args=[f"-D{given.name}={given.value}"], cited={given.name: given.place})


def through_cmake_args(given: Assignment) -> Settings:
    """Return a value for a CMake that a Python build runs."""
    return Settings(env={"CMAKE_ARGS": f"-D{given.name}={given.value}"}, cited={given.name: given.place})


@dataclass
class Findings:
    """The recipe's keys that a project needs. Switches and lists are kept apart, since advice names one kind."""

    build: str
    code_for: Callable[[Facts], CitedText] = lambda _: CitedText()  # the lines of its build files that then count
    place: str = ""  # that shows it to be a build of this kind
    folder: str = "."  # of its build files
    uses_torch: bool = False
    source: str = "."
    command: str | None = None
    load: list[str] = field(default_factory=list)
    switches: Settings = field(default_factory=Settings)  # that turn CUDA on
    arch_lists: Settings = field(default_factory=Settings)  # the project's own way of choosing targets
    places: Settings = field(default_factory=Settings)  # where its build files and its tools are
    options: dict[str, Spelling] = field(default_factory=dict)  # all that it reads, and how each is set
    also_set: list[Assignment] = field(default_factory=list)  # by the release job, and not by these settings
    build_requirements: list[str] = field(default_factory=list)
    run_requirements: list[str] = field(default_factory=list)
    other_builds: dict[str, str] = field(default_factory=dict)  # folders that this one leaves out, with their places

    @property
    def facts(self) -> Facts:
        """Return what is known of a build with these switches."""
        return Facts(self.switches.given)

    @cached_property
    def text(self) -> str:
        """Return the lines of its build files that may count, whatever is switched on."""
        return self.code_for(Facts()).text


def turns_cuda_on(name: str) -> bool:
    """Return whether a variable or an option is named as one that has the CUDA code built."""
    return bool(_TURNS_CUDA_ON.fullmatch(name)) and not TURNS_CUDA_OFF.fullmatch(name)


def names_targets(name: str) -> bool:
    """Return whether a variable is named as a list of NVIDIA targets."""
    return bool(_LISTS_TARGETS.search(name)) and not _FOREIGN.search(name)


def is_own_list_of_targets(name: str) -> bool:
    """Return whether a variable is named as a list of NVIDIA targets, and is not one that every build is given."""
    return names_targets(name) and not _ALREADY_SET.match(name)


def placeholder_like(name: str, default: str) -> str:
    """Return the placeholder that spells a list as a variable's default value does, or else as its name suggests."""
    is_dotted = bool(re.search(r"\d\.\d", default)) or (not re.search(r"\d", default) and name.endswith("ARCH_LIST"))
    return "{archs}" if is_dotted else "{archs_cmake}" if "-real" in default else "{archs_numbers}"
