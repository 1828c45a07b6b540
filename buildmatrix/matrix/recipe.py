"""The recipe's keys, types and defaults. The published JSON Schema is generated from these."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model, model_validator

from buildmatrix import metrics, units
from buildmatrix.matrix import spellings
from buildmatrix.matrix.cuda_libraries import library_name

AXES = ("cuda", "torch", "compiler", "stdlib", "archs", "flags", "python", "images")
DEFAULT_IMAGE = "debian:bookworm-slim"


def _read_by(reader: Callable[[object], object], typed_as: Any = str) -> BeforeValidator:
    return BeforeValidator(reader, json_schema_input_type=typed_as)


_OneOrMore = str | float | list[str | float]
Listed = _read_by(spellings.listed, _OneOrMore)
CommaListed = _read_by(spellings.comma_listed, _OneOrMore)
Keyword = BeforeValidator(spellings.keyword)
Text = Annotated[str, _read_by(spellings.trimmed, str | float)]
Label = Annotated[str, _read_by(spellings.label)]
RelativePath = Annotated[str, _read_by(spellings.path)]
Version = Annotated[str, _read_by(spellings.version, str | float)]
PythonVersion = Annotated[str, _read_by(spellings.python_version, str | float)]
Flags = Annotated[list[str], _read_by(spellings.flag_list, str | list[str])]
Percent = Annotated[float, _read_by(units.parse_percent)]
Bytes = Annotated[int, _read_by(units.parse_bytes, str | int)]
Seconds = Annotated[float, _read_by(units.parse_seconds, str | float)]
Variables = dict[
    Annotated[str, _read_by(spellings.variable_name)],
    Annotated[str, _read_by(spellings.variable_value, str | float)],
]
SlurmName = Annotated[str, _read_by(spellings.slurm_name)]
ArchList = Annotated[str, _read_by(spellings.arch_list, _OneOrMore)]


class RecipeTable(BaseModel):
    """A table of a recipe. Unknown keys are refused, and each key's docstring goes into the JSON Schema."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Project(RecipeTable):
    """What is built, and how."""

    name: Text | None = None
    """The report's title. Default: the source folder's name."""
    source: RelativePath = "."
    """The folder that is copied for each build."""
    build: Annotated[Literal["setuptools", "cmake", "make", "wheel", "import", "command"], Keyword] = "setuptools"
    command: Text | None = None
    """With build = "command": a shell command, run in the copy. {archs} and its like are filled in."""
    args: Flags = []
    """More arguments for setup.py build_ext, CMake's configure step, make or pip wheel."""
    artifacts: Annotated[list[Annotated[str, _read_by(spellings.artifact_pattern)]], Listed] = []
    """The files to measure. Default: the wheel or shared libraries built, else the programs and archives."""
    load: Text | None = None
    """A module to import after each build. Default: each shared library is loaded.

    With build = "import": the modules whose import compiles, with commas between them.
    """
    impose_archs: bool = False
    """Build each variant's architecture list in place of the targets that the project chooses."""
    env: Variables = {}
    """Set for the build and the suite. {archs}, {archs_cmake} and {archs_numbers} are filled in."""
    pass_env: Annotated[list[Annotated[str, _read_by(spellings.variable_name)]], CommaListed] = []
    """Variables that the build and the suite inherit. Their values are never stored or shown."""
    jobs: Annotated[int, Field(ge=1)] | None = None
    """Parallel compiles. Default: one for each core."""
    timeout: Seconds | None = None
    """The limit for one build."""

    @model_validator(mode="before")
    @classmethod
    def _command_implies_its_build(cls, data: Any) -> Any:
        return {"build": "command", **data} if isinstance(data, dict) and "command" in data else data

    @model_validator(mode="after")
    def _command_matches_build(self) -> Self:
        if self.build == "command" and not self.command:
            raise ValueError('build = "command" needs a command, such as command = "make".')
        if self.build != "command" and self.command:
            raise ValueError(f'build = "{self.build}" would ignore the command. Set build = "command", or remove it.')
        if self.build == "command" and self.args:
            raise ValueError('build = "command" would ignore args. Put them in the command.')
        if self.build == "import" and (self.args or not self.load):
            raise ValueError('build = "import" takes no args, and needs the module to import, such as load = "ops".')
        return self


class Environment(RecipeTable):
    """Where the tools and packages of a build come from."""

    tools: Annotated[Literal["managed", "system"], Keyword] = "managed"
    """managed: installed by buildmatrix. system: the compilers, nvcc and python3 on PATH."""
    python: PythonVersion = "3.11"
    """The managed Python's version."""
    pip: Annotated[list[Annotated[str, _read_by(spellings.requirement)]], Listed] = []
    """More packages for the build and the suite."""
    cuda_libraries: Annotated[list[Annotated[str, _read_by(library_name)]], CommaListed] = []
    """Parts of a managed toolkit besides nvcc and the runtime, such as cublas or curand."""
    index_url: Text | None = None
    """The package index. Default: pip's own configuration."""
    extra_index_url: Text | None = None
    image: Annotated[str, _read_by(spellings.image)] = DEFAULT_IMAGE
    """Docker: the base image."""
    network: Text | None = None
    """Docker: the network on which toolchains are installed."""
    ca_bundle: RelativePath | None = None
    """Certificates to trust while installing. Default: $SSL_CERT_FILE."""
    template: RelativePath | None = None
    """Docker: your own Dockerfile template."""


class FlagSet(RecipeTable):
    """Flags and variables that a variant adds to the project's own."""

    nvcc: Flags = []
    cxx: Flags = []
    link: Flags = []
    env: Variables = {}


class Matrix(RecipeTable):
    """The axes, whose values are combined into variants."""

    cuda: Annotated[list[Version], CommaListed] = []
    torch: Annotated[list[Version], CommaListed] = []
    """Left out: a project that does not use torch."""
    compiler: Annotated[list[Annotated[str, _read_by(spellings.compiler)]], CommaListed] = []
    stdlib: Annotated[list[Annotated[str, _read_by(spellings.stdlib)]], CommaListed] = []
    archs: Annotated[dict[Label, ArchList], _read_by(spellings.arch_table, dict[str, _OneOrMore] | str | float)] = {}
    """label = architecture list. Left out: the project's own choice."""
    flags: dict[Label, FlagSet] = {}
    """label = flags added to the project's own."""
    python: Annotated[list[PythonVersion], CommaListed] = []
    """Versions of the managed Python. Default: environment.python."""
    images: dict[Label, Annotated[str, _read_by(spellings.image)]] = {}
    """label = base image, for Docker. Default: environment.image."""
    strategy: Annotated[Literal["product", "one-at-a-time"], Keyword] = "product"
    exclude: Annotated[
        list[dict[str, Annotated[list[Text], Listed]]], _read_by(spellings.listed, list[dict[str, _OneOrMore]])
    ] = []
    """Tables of axis = label. A variant that matches every key of one table is left out."""


class Bench(RecipeTable):
    """The benchmarks that each variant runs."""

    suite: RelativePath | None = None
    """A pytest-benchmark file or folder."""
    command: Text | None = None
    """In place of suite: a shell command that writes its results to the file $BUILDMATRIX_RESULTS."""
    timeout: Seconds = 120
    """The limit for one test in one process, or for one run of the command."""
    time_budget: Seconds = 600
    """No new processes are started after this much measuring."""
    clear_l2: bool = False
    """Clear the GPU's L2 cache before each timed call."""
    require_gpu: bool = False
    """Exit with 4 where there is no GPU."""


# One optional percentage for each metric that can have a budget. Type checkers cannot follow a class made from data.
if TYPE_CHECKING:

    class _MetricBudgets(RecipeTable): ...

else:
    _MetricBudgets = create_model(
        "_MetricBudgets", __base__=RecipeTable, **dict.fromkeys(metrics.recipe_keys(), (Percent | None, None))
    )


class Thresholds(_MetricBudgets, RecipeTable):
    max_size: Bytes | None = None
    """The most that a variant's artifacts may weigh together."""


class Override(Thresholds):
    """Budgets for some benchmarks, artifacts or variants."""

    name: Text = "*"
    """A pattern for the benchmark or artifact."""
    variant: Text = "*"
    """A pattern for the variant's id."""


class Gate(Thresholds):
    """How much worse than its base a change may be."""

    gpus: Annotated[list[Annotated[str, _read_by(spellings.gpu, str | float)]], CommaListed] = []
    """GPUs that must stay able to run every kernel. Default: all that the base could run on."""
    fail_on: Annotated[list[Annotated[str, _read_by(spellings.hazard_kind)]], CommaListed] = []
    """Kinds of hazard that fail, besides those that always do, such as stub and platform_tag."""
    overrides: list[Override] = []
    """Other budgets for some benchmarks, artifacts or variants. The last match wins."""


class Slurm(RecipeTable):
    """For --executor slurm. What is left out is the cluster's default."""

    partition: SlurmName | None = None
    gpu_partition: SlurmName | None = None
    """For the timing job. Default: partition."""
    memory: Annotated[Bytes, _read_by(spellings.with_unit)] | None = None
    """For each job."""
    time: Annotated[Seconds, _read_by(spellings.with_unit)] | None = None
    """For each job."""
    cpus: Annotated[int, Field(ge=1)] | None = None
    """For each job. A build runs as many compilers, unless project.jobs is set."""
    gres: SlurmName | None = None
    """For the timing job. Default: gpu:1, if the partition has GPUs."""


class Recipe(RecipeTable):
    """A buildmatrix recipe. Paths are relative to it."""

    format_version: Literal[1] = Field(alias="schema")
    project: Project
    environment: Environment = Environment()
    matrix: Matrix = Matrix()
    baseline: dict[str, Text] = {}
    """axis = label. Default: each axis's first value."""
    bench: Bench | None = None
    """Left out: build time and size only."""
    gate: Gate = Gate()
    slurm: Slurm = Slurm()
