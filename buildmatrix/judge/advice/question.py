"""Asks for advice: on the file or the run folder that `advise` is given, or on a variant that is past its limit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from buildmatrix.binary.facts import Binary, Depth, combined
from buildmatrix.binary.files import read_binary
from buildmatrix.binary.repacking import Repacked
from buildmatrix.errors import InputError
from buildmatrix.judge.advice.options import Advice, advise, served_gpus
from buildmatrix.judge.budgets import budget_for, held_to_budget
from buildmatrix.judge.costs.build_cost import arch_seconds
from buildmatrix.judge.costs.sizes import size_deltas
from buildmatrix.judge.delta import TOTAL
from buildmatrix.judge.variants.outcomes import Outcome
from buildmatrix.results.folder import RunFolder
from buildmatrix.results.records import Build, Manifest

_BYTES_TO_COMPRESS = 32 << 20
_NEEDS_GPUS = "name the GPUs that it must run on, as in --gpus T4,A100,H100"


@dataclass(frozen=True)
class AdviceOnRun:
    """Advice, and what a run folder adds to it."""

    advice: Advice
    title: str
    variant: str | None = None  # of several in a run folder, the one that the advice starts from
    compiler_seconds: dict[str, float] = field(default_factory=dict)  # by architecture, and for "host"


def answer_for(path: Path, gpus: list[str], max_size: int | None) -> AdviceOnRun:
    """Return advice on a library, a wheel or a run folder. A run folder has its own GPUs and limit, unless given."""
    if RunFolder(path).exists:
        return _of_a_run(path, gpus, max_size)
    if not gpus and path.is_file():
        raise InputError(f"{path}: {_NEEDS_GPUS}.")
    binary = read_binary(path, Depth.INSTRUCTIONS)
    repacked = Repacked(path, binary, _BYTES_TO_COMPRESS)
    binary.weights = repacked.weights
    return AdviceOnRun(advise([binary], gpus, max_size, repacked), binary.name)


def _of_a_run(path: Path, gpus: list[str], max_size: int | None) -> AdviceOnRun:
    run = RunFolder(path).read()
    manifest = run.manifest
    builds = {e.id: build for e in manifest.entries if e.side == "head" and (build := run.good_build(e.key))}
    if not builds:
        raise InputError(f"{path}: no variant of this run was built. Mend the build, and run it again.")
    if not (gpus := gpus or manifest.gpus):
        raise InputError(f"{path}: its recipe has no gate.gpus, so {_NEEDS_GPUS}.")
    # The widest shows the most targets. Of those that are as wide, the baseline is what the project ships.
    variant = max(builds, key=lambda name: (len(builds[name].binary.targets), name == manifest.baseline))
    build = builds[variant]
    if max_size is None:
        aliases = size_deltas(None, build, manifest.budgets, variant)[0].aliases
        limit = budget_for(manifest.budgets, "max_size", TOTAL, variant, aliases)
        max_size = None if limit is None else int(limit)
    advice = advise(build.artifacts, gpus, max_size)
    return AdviceOnRun(advice, manifest.project, variant if len(builds) > 1 else None, arch_seconds(build))


def limits_passed(build: Build, manifest: Manifest, variant: str) -> list[tuple[list[Binary], int]]:
    """Return each max_size that a build is past, after the artifacts that it is for."""
    passed = []
    for delta in size_deltas(None, build, manifest.budgets, variant):
        if (limit := held_to_budget(delta, manifest).max_size) is not None:
            passed.append(
                ([file for file in build.artifacts if delta.name == TOTAL or file.name in delta.aliases], limit)
            )
    return passed


def advice_past_the_limit(outcomes: list[Outcome], manifest: Manifest) -> Iterator[tuple[Outcome, Advice]]:
    """Yield advice for each variant that is past a max_size. With no gate.gpus it keeps every GPU that it serves."""
    for outcome in outcomes:
        for artifacts, limit in (
            limits_passed(outcome.good_build, manifest, outcome.entry.id)[:1] if outcome.good_build else []
        ):
            yield outcome, advise(artifacts, manifest.gpus or served_gpus(combined(artifacts)), limit)
