"""What a project's build files say about how to build it."""

import re
from dataclasses import dataclass, field

# The name of a variable or an option that turns CUDA on, and of one that turns it off.
TURNS_CUDA_ON = re.compile(
    r"(?:\w+_)?(?:(?:FORCE|FORCE_ONLY|WITH|USE|BUILD|ENABLE|KEEP|COMPILE)_(?:CUDA|GPU)(?:_(?:BUILD|EXT\w*|KERNELS?|OPS))?"
    r"|(?:CUDA|GPU)_(?:EXT|EXTENSIONS?|BUILD|ENABLED?|SUPPORT|BACKEND))",
    re.IGNORECASE,
)
TURNS_CUDA_OFF = re.compile(
    r"(?:\w+_)?(?:(?:NO|SKIP|DISABLE|WITHOUT)_(?:\w+_)?(?:CUDA|GPU)(?:_BUILD|_EXT)?|CPU_ONLY)", re.I
)
CHOOSES_A_BACKEND = re.compile(r"\w*(?:BACKEND|DEVICE|TARGET|RUNTIME|PLATFORM|ACCELERATOR)", re.IGNORECASE)
_LISTS_TARGETS = re.compile(r"(?:CUDA|GPU|SM|NVCC)_?ARCH|COMPUTE_CAP|(?:^|_)ARCH(?:S|ITECTURES|_LIST)$", re.IGNORECASE)
_ALREADY_SET_OR_FOREIGN = re.compile(
    r"^(?:CMAKE_|TORCH_CUDA_ARCH_LIST$|CUDAARCHS$)|HIP|ROCM|AMD|CPU|OSX", re.IGNORECASE
)


@dataclass
class Settings:
    """Values for project.env and project.args."""

    env: dict[str, str] = field(default_factory=dict)
    args: list[str] = field(default_factory=list)

    def __add__(self, other: "Settings") -> "Settings":
        env = self.env | other.env
        if "CMAKE_ARGS" in self.env and "CMAKE_ARGS" in other.env:
            env["CMAKE_ARGS"] = f"{self.env['CMAKE_ARGS']} {other.env['CMAKE_ARGS']}"
        return Settings(env, list(dict.fromkeys(self.args + other.args)))


@dataclass
class Findings:
    """The recipe's keys that a project needs. Switches and lists are kept apart, since advice names one kind."""

    build: str
    uses_torch: bool = False
    source: str = "."
    command: str | None = None
    load: list[str] = field(default_factory=list)
    switches: Settings = field(default_factory=Settings)  # that turn CUDA on
    arch_lists: Settings = field(default_factory=Settings)  # the project's own way of choosing targets
    places: Settings = field(default_factory=Settings)  # where its build files and its tools are
    build_requirements: list[str] = field(default_factory=list)
    run_requirements: list[str] = field(default_factory=list)
    other_builds: list[str] = field(default_factory=list)  # folders with a CUDA build that this one leaves out
    text: str = ""  # of the files that this build reads

    @property
    def settings(self) -> Settings:
        """Return all the variables and arguments together."""
        return self.places + self.switches + self.arch_lists


def is_own_list_of_targets(name: str) -> bool:
    """Return whether a variable is named as a list of NVIDIA targets, and is not one that every build is given."""
    return bool(_LISTS_TARGETS.search(name)) and not _ALREADY_SET_OR_FOREIGN.search(name)


def placeholder_like(name: str, default: str) -> str:
    """Return the placeholder that spells a list as a variable's default value does, or else as its name suggests."""
    is_dotted = bool(re.search(r"\d\.\d", default)) or (not re.search(r"\d", default) and name.endswith("ARCH_LIST"))
    return "{archs}" if is_dotted else "{archs_numbers}"
