"""One variant of one source, with all that a backend needs to build it."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from buildmatrix import bundle
from buildmatrix.errors import InputError
from buildmatrix.execute import archives, git
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.requirements import local_requirement
from buildmatrix.execute.source import Snapshot, take_snapshot, with_requirements
from buildmatrix.execute.trees.copying import copy_exactly
from buildmatrix.execute.trees.exported import export_holding
from buildmatrix.matrix import archs, gpus, spellings
from buildmatrix.matrix.recipe import Environment, Project
from buildmatrix.matrix.recipe_file import RecipeFile
from buildmatrix.matrix.scaffold.project_files import ProjectFiles
from buildmatrix.matrix.variant import Variant
from buildmatrix.worker.spec import BuildSpec, Home

# What differs between machines can be set without editing a shared recipe.
_OVERRIDES = {"image": "BUILDMATRIX_IMAGE", "network": "BUILDMATRIX_NETWORK", "ca_bundle": "BUILDMATRIX_CA_BUNDLE"}
PLACEHOLDER = r"(?<!\$)\{(archs\w*)\}"
_QUOTED = r"'[^']*'" + r'|"(?:\\.|[^"\\])*"'
_SHELL_PART = re.compile(rf"(?P<shell>\b(?:ba|da|z)?sh +-\w*c +)?(?P<quoted>{_QUOTED})|\\.|{PLACEHOLDER}")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)")
_TAG_FOR_NO_RELEASE = "v0.0.0"


@dataclass(frozen=True)
class Prebuilt:
    """What a build wrote on another machine."""

    archive: Path
    digest: str
    artifacts: list[str]


@dataclass(frozen=True)
class Job:
    """One variant of one snapshot, with the environment to build it in."""

    variant: Variant
    spec: BuildSpec
    environment: Environment  # with absolute paths
    source: Snapshot
    locks: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # from a run folder, in place of the cache's
    prebuilt: Prebuilt | None = None
    recipe: RecipeFile | None = None  # that it was made from; a job from a run folder has none

    @property
    def tools_key(self) -> str:
        """Return a key that is the same for jobs that need the same tools installed."""
        names = ("system", "compiler", "compiler_version", "stdlib", "uses_cuda", "cuda", "torch")
        return key_of(self.environment, [getattr(self.spec, name) for name in names], bool(self.spec.git_tag))

    @property
    def packages(self) -> str:
        """Return a key for all that is installed for it, in which a local requirement counts by its content."""
        keys = {copy.text: copy.key for copy in self.source.requirements.values()}
        pip = [keys.get(text, text) for text in self.environment.pip]
        return key_of(self.environment.model_copy(update={"pip": pip}), self.locks)

    @property
    def wants_device_code(self) -> bool:
        """Return whether a build with no device code is a mismatch."""
        return bool(self.variant.targets) or ("cuda" in self.variant.axes and self.source.has_cuda)

    @property
    def identity(self) -> str:
        """Return a key that changes with anything, other than the toolchain, that could change the build."""
        built = self.prebuilt and self.prebuilt.digest
        # A new tag alone is no reason to build again.
        spec = asdict(replace(self.spec, timeout=None, git_tag=self.spec.git_tag and _TAG_FOR_NO_RELEASE))
        requirements = [copy.key for copy in self.source.requirements.values()]
        return key_of(spec, self.source.digest, _worker_digest(), built, *requirements)

    def differs_only_in_source_from(self, other: "Job") -> bool:
        """Return whether two jobs have the same settings and tools."""
        return replace(self, source=other.source).identity == other.identity and self.packages == other.packages

    def write_home(self, home: Path) -> None:
        """Fill a build's home with the source, the settings and the worker."""
        home.mkdir(parents=True, exist_ok=True)
        self.source.write(home / "src")
        if self.prebuilt:
            archives.unpack(self.prebuilt.archive, home / "src")
            Home(home).prebuilt.write_text(json.dumps(self.prebuilt.artifacts))
        (home / "spec.json").write_text(json.dumps(asdict(self.spec), indent=1))
        copy_exactly(bundle.WORKER, home / "worker/buildmatrix_worker", without="__pycache__")
        (home / "worker/__main__.py").write_text("import buildmatrix_worker.__main__\n")


@cache
def _worker_digest() -> str:
    return key_of(
        [path.read_text() for path in sorted(bundle.WORKER.rglob("*")) if path.suffix in (".py", ".c", ".cmake")]
    )


def resolved_environment(file: RecipeFile, source: Snapshot | None = None) -> Environment:
    """Return the recipe's [environment] with absolute paths and this machine's overrides.

    Local requirements name the snapshot's copies of them, if one is given.
    """
    environment = file.recipe.environment
    paths = {key: str(file.locate(path)) for key in ("ca_bundle", "template") if (path := getattr(environment, key))}
    pip = []
    for text in environment.pip:
        if source and text in source.requirements:
            pip.append(source.requirements[text].text)
        elif requirement := local_requirement(text):
            pip.append(requirement.at(file.locate(requirement.path)))
        else:
            pip.append(text)
    return with_overrides(environment.model_copy(update={**paths, "pip": pip}))


def environment_of(file: RecipeFile, variant: Variant, source: Snapshot | None = None) -> Environment:
    """Return the resolved [environment] with the variant's own Python and image."""
    chosen = {"python": variant.python, "image": variant.image}
    return resolved_environment(file, source).model_copy(update={key: chosen[key] for key in chosen if chosen[key]})


def with_overrides(environment: Environment) -> Environment:
    """Return the environment with the keys that this machine's BUILDMATRIX_* variables set."""
    overrides = {key: os.environ[name] for key, name in _OVERRIDES.items() if os.environ.get(name)}
    try:
        spellings.image(overrides.get("image", environment.image))
    except ValueError as error:
        raise InputError(f"BUILDMATRIX_IMAGE: {error}") from None
    if "ca_bundle" in overrides and not Path(overrides["ca_bundle"]).is_file():
        raise InputError(f"BUILDMATRIX_CA_BUNDLE: there is no file {overrides['ca_bundle']}. Correct or unset it.")
    return environment.model_copy(update=overrides)


def artifact_patterns(project: Project) -> list[str]:
    """Return the patterns of the files to measure. With none, the worker looks for libraries and programs."""
    return project.artifacts or (["dist/*.whl"] if project.build == "wheel" else [])


def make_spec(file: RecipeFile, variant: Variant, source_has_cuda: bool) -> BuildSpec:
    """Turn a variant of a recipe into the worker's instructions for building it."""
    project, flags, targets = file.recipe.project, variant.flags, variant.targets
    wants_wheel = project.build == "setuptools" and any(name.endswith(".whl") for name in project.artifacts)
    told = targets if project.build == "command" else archs.torch_stand_in(targets)
    spelled = {
        "archs": archs.torch_list(targets),
        "archs_cmake": archs.cmake_list(targets),
        "archs_numbers": archs.number_list(targets),
    }

    def filled(text: str) -> str:
        return re.sub(PLACEHOLDER, lambda name: spelled.get(name[1], name[0]), text)

    return BuildSpec(
        system="wheel" if wants_wheel else project.build,
        command=project.command and _filled_for_a_shell(project.command, filled),
        args=[filled(argument) for argument in project.args],
        artifacts=artifact_patterns(project),
        load=project.load,
        env={name: filled(value) for name, value in (project.env | flags.env).items()},
        pass_env=project.pass_env,
        jobs=project.jobs,
        timeout=project.timeout,
        managed=file.recipe.environment.tools == "managed",
        compiler=variant.compiler.family,
        compiler_version=variant.compiler.version,
        stdlib=variant.stdlib,
        uses_cuda=bool(source_has_cuda or targets or "cuda" in variant.axes),
        cuda=variant.cuda,
        torch=variant.torch,
        gencode=archs.gencode_flags(targets),
        stand_in_targets=[str(target) for target in told],
        torch_archs=archs.torch_list(told),
        cmake_archs=archs.cmake_list(told),
        nvcc_flags=flags.nvcc,
        cxx_flags=flags.cxx,
        link_flags=flags.link,
        impose_archs=project.impose_archs,
        gpus={gpus.name_of(number): number for number in sorted({target.number for target in targets})},
    )


def _filled_for_a_shell(command: str, filled: Callable[[str], str]) -> str:
    """Fill in a command's placeholders. Where a shell reads one outside quotes, its semicolons are escaped."""

    def fill(part: re.Match[str]) -> str:
        quoted = part["quoted"]
        if quoted is None:
            return part[0] if part[0].startswith("\\") else filled(part[0]).replace(";", "\\;")
        if part["shell"]:
            return part["shell"] + quoted[0] + _filled_for_a_shell(quoted[1:-1], filled) + quoted[-1]
        if quoted.startswith('"'):
            quoted = _SUBSTITUTION.sub(lambda inner: _filled_for_a_shell(inner[0], filled), quoted)
        return filled(quoted)

    return _SHELL_PART.sub(fill, command)


def snapshot_of(file: RecipeFile, folder: Path, like: Snapshot | None = None) -> Snapshot:
    """Take all that a recipe's jobs are made from, with an empty folder for it: source and local requirements."""
    source = take_snapshot(file.source, folder / "src", file.path, artifact_patterns(file.recipe.project), like)
    if ProjectFiles(file.source, among=source.files).asks_git(file.recipe.project.command):
        # Every commit gets the checkout's tag, so that two sides never differ by their version alone.
        export = export_holding(file.source)
        tag = git.latest_version_tag(export.checkout if export else file.source)
        source = replace(source, git_tag=tag or _TAG_FOR_NO_RELEASE)
    return with_requirements(source, file, folder / "requirements")


def make_job(file: RecipeFile, variant: Variant, source: Snapshot) -> Job:
    """Return the job that builds a variant from a snapshot."""
    spec = replace(make_spec(file, variant, source.has_cuda), git_tag=source.git_tag)
    return Job(variant, spec, environment_of(file, variant, source), source, recipe=file)
