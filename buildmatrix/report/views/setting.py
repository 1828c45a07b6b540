"""The folded sections on where a run was made, and how to make it again."""

from collections.abc import Iterator

from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.variants.conditions import machine_of
from buildmatrix.report.phrases import side_label
from buildmatrix.report.render.document import (
    Block,
    Bullets,
    Paragraph,
    Table,
    Verbatim,
    code,
    counted,
    folded,
    listing,
)
from buildmatrix.results.records import RECORDED
from buildmatrix.units import format_bytes

_HERTZ_IN_MEGAHERTZ = 10**6


def setting_sections(comparison: Comparison) -> list[Block]:
    """Return the sections on the machine and the tools, and on how to reproduce the run."""
    machine = folded("The machine and the tools", _machine(comparison))
    return [*machine, *folded("How to reproduce", _reproduce(comparison))]


def _machine(comparison: Comparison) -> Iterator[Block]:
    run = comparison.run
    lines = []
    for machine in filter(None, (machine_of(run, key) for key in comparison.outcomes)):
        gpu = f"{machine.gpu.name}, driver {machine.gpu.driver}" if machine.gpu else "no GPU"
        gpu = gpu if run.processes else "GPU not used"
        lines.append(
            f"{machine.cpu}, {counted(machine.cores, 'core')}, {format_bytes(machine.memory)}, {machine.kernel}; {gpu}."
        )
    timers = {process.machine.identity for process in run.processes}
    builders = {b.machine.identity: b.machine for b in run.builds.values() if b.machine}
    if timers and (others := [machine for identity, machine in builders.items() if identity not in timers]):
        kinds = list(dict.fromkeys(f"{machine.cpu} with {counted(machine.cores, 'core')}" for machine in others))
        lines.append(f"Built on {counted(len(others), 'other machine')}: {listing(kinds)}.")
    if not lines:
        return
    clocks = sorted(
        {p.gpu_state.sm_clock // _HERTZ_IN_MEGAHERTZ for p in run.processes if p.gpu_state and p.gpu_state.sm_clock}
    )
    if clocks:
        lines.append(f"GPU clock: {clocks[0]} to {clocks[-1]} MHz.")
    lines.append(
        f"buildmatrix {run.manifest.tool_version}, {run.manifest.backend} backend, started {run.manifest.started}."
    )
    if any(outcome.entry.axes.get("stdlib") == "libc++" for outcome in comparison.outcomes.values()):
        lines.append("libc++ applies to .cpp files only: nvcc refuses it, so .cu files keep libstdc++.")
    yield Bullets(list(dict.fromkeys(lines)))
    rows = [
        [
            side_label(comparison, outcome),
            code(outcome.entry.id),
            ", ".join(version if name == "compiler" else f"{name} {version}" for name, version in build.tools.items())
            or "not read",
            listing(list(build.binary.targets), 20) or "none",
            code(place) if (place := build.image or build.log) else "none",
        ]
        for outcome in comparison.outcomes.values()
        if (build := outcome.good_build)
    ]
    yield Table(["Variant", "Id", "Tools found", "Targets found", "Image or log"], rows)


def _reproduce(comparison: Comparison) -> Iterator[Block]:
    manifest = comparison.run.manifest
    yield Verbatim(manifest.command)
    if manifest.kind != "compare" and manifest.backend != RECORDED:
        files = "Dockerfile, package locks and log" if manifest.backend == "docker" else "log and package locks"
        yield Paragraph(f"Each variant's {files} are under {code('variants/')} in the run folder.")
