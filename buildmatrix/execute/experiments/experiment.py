"""An experiment: the variants to build, the pairs to compare and the suite to run, all fixed before any work starts."""

import hashlib
import time
from dataclasses import dataclass, replace
from typing import Literal, NotRequired, TypedDict, Unpack

from buildmatrix import __version__
from buildmatrix.execute.experiments.workspace import Workspace
from buildmatrix.execute.identity import key_of
from buildmatrix.execute.job import Job, make_job
from buildmatrix.execute.timing.suites.suite import Suite, suite_of
from buildmatrix.judge.budgets import budgets_of
from buildmatrix.matrix.plan import Plan
from buildmatrix.matrix.recipe_file import RecipeFile
from buildmatrix.matrix.variant import Variant
from buildmatrix.results.records import Budget, Entry, Manifest, SettingsChange, UnseenChange


@dataclass(frozen=True)
class Experiment:
    """What a run, a gate or one step of a bisection sets out to measure."""

    manifest: Manifest
    jobs: dict[str, Job]  # by entry key; unsupported variants have none
    suite: Suite | None
    reuses_compiles: bool = False  # else every build is cold
    may_skip_timing: bool = False  # of a pair whose builds the suite cannot tell apart


class Outline(TypedDict):
    """The fields of the manifest that each kind of experiment fills in for itself."""

    kind: Literal["run", "gate"]
    project: str
    command: str
    entries: list[Entry]
    pairs: list[tuple[str, str]]
    baseline: str | None
    budgets: list[Budget]
    gpus: list[str]
    fail_on: NotRequired[list[str]]
    recipe_digest: NotRequired[str]
    accepted: NotRequired[list[str]]
    base_commit: NotRequired[str | None]
    edited_shared_code: NotRequired[list[str]]
    settings_changes: NotRequired[list[SettingsChange]]
    unseen: NotRequired[list[UnseenChange]]
    notes: NotRequired[list[str]]


def make_experiment(
    workspace: Workspace, jobs: dict[str, Job], suite: Suite | None, **outline: Unpack[Outline]
) -> Experiment:
    """Complete an outline with when and where it runs, and with the fingerprint that a resumed run must match."""
    manifest = Manifest(
        tool_version=__version__,
        started=time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime()),
        backend=workspace.backend.name,
        fingerprint=_fingerprint(outline["kind"], workspace.backend.name, jobs, suite),
        has_suite=suite is not None,
        benchmarks=suite.benchmark_names() if suite else [],
        **outline,
    )
    return Experiment(manifest, jobs, suite)


def matrix_experiment(workspace: Workspace, plan: Plan, command: str) -> Experiment:
    """Set up `run`: every variant of a plan, each paired with the baseline."""
    baseline, file = plan.require_buildable(), plan.file
    source = workspace.snapshot(file)
    baseline_first = sorted(plan.variants, key=lambda variant: variant is not baseline)
    return make_experiment(
        workspace,
        {variant.id: make_job(file, variant, source) for variant in plan.buildable},
        suite_of(file),
        kind="run",
        project=file.name,
        recipe_digest=recipe_digest(file),
        command=command,
        entries=entries_of(baseline_first),
        pairs=[(baseline.id, variant.id) for variant in plan.buildable if variant is not baseline],
        baseline=baseline.id,
        budgets=budgets_of(file.recipe.gate),
        gpus=file.recipe.gate.gpus,
        fail_on=file.recipe.gate.fail_on,
        notes=plan.notes,
    )


def entries_of(variants: list[Variant]) -> list[Entry]:
    """Return the manifest's entry for each variant. Its label names only the axes on which the variants differ."""
    varied = [axis for axis in variants[0].axes if len({variant.axes[axis] for variant in variants}) > 1]
    return [
        Entry(
            key=variant.id,
            id=variant.id,
            label="-".join(variant.axes[axis] for axis in varied) or variant.id,
            axes=variant.axes,
            targets=[str(target) for target in variant.targets],
            settings=_settings_of(variant),
            unsupported=variant.unsupported,
        )
        for variant in variants
    ]


def _settings_of(variant: Variant) -> dict[str, str]:
    """Return what the variant is on each axis, whatever its labels. Flags are a digest: variables may be secret."""
    flags = variant.flags
    return {
        "cuda": variant.cuda or "",
        "torch": variant.torch or "",
        "compiler": str(variant.compiler),
        "stdlib": variant.stdlib,
        "archs": " ".join(sorted(map(str, variant.targets))),
        "flags": key_of(flags.nvcc, flags.cxx, flags.link, sorted(flags.env.items())),
        "python": variant.python or "",
        "images": variant.image or "",
    }


def recipe_digest(file: RecipeFile) -> str:
    """Return a digest of the recipe, less the keys that may differ between the machines that build its shards."""
    here_only = {
        "project": {"source"},
        "bench": {"suite"},
        "environment": {"index_url", "extra_index_url", "ca_bundle"},
    }
    return key_of(file.recipe.model_dump(exclude=here_only))


def _fingerprint(kind: str, backend: str, jobs: dict[str, Job], suite: Suite | None) -> str:
    builds = {}
    for key, job in jobs.items():
        # Without their folders, which differ between the machines that build shards.
        requirements = [item.rpartition("/")[2] for item in job.environment.pip]
        # A run that ran out of memory resumes with fewer jobs. The runner sees which builds that outdates.
        identity = replace(job, spec=replace(job.spec, jobs=None)).identity
        environment = job.environment
        builds[key] = identity, requirements, environment.python, environment.cuda_libraries, job.variant.image
    if suite is None:
        return key_of(kind, backend, builds)
    files = {name: hashlib.sha256(content).hexdigest() for name, content in suite.files.items()}
    return key_of(kind, backend, builds, files, suite.settings.clear_l2, suite.settings.command)
