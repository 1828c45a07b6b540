"""The answer of `jobs`."""

from collections.abc import Iterator
from typing import Any

from buildmatrix.judge.costs.jobs import JobPlan
from buildmatrix.report.render.document import Block, Paragraph, Table, Verbatim, code, counted, listing, strong
from buildmatrix.units import format_bytes, format_seconds


def jobs_blocks(plans: list[JobPlan], unbuilt: list[str], memory: int, cores: int) -> list[Block]:
    """Return a row for each variant, and then its lines to paste."""
    rows = [
        [
            code(plan.variant),
            str(plan.best.jobs) if plan.fits else "none fits",
            str(plan.threads),
            format_bytes(plan.best.peak_memory),
            format_seconds(plan.best.wall_time),
            "{}, {}".format(code((longest := _longest(plan))["name"]), format_seconds(longest["seconds"])),
        ]
        for plan in plans
    ]
    return [
        Paragraph(f"With {format_bytes(memory)} and {counted(cores, 'core')} as fast as those that made the builds:"),
        Table(["Variant", "Jobs", "nvcc threads", "Peak memory", "Wall time", "Longest file"], rows),
        *_advice(plans, memory),
        *([Paragraph(f"Not measured, for want of a good build: {listing([*map(code, unbuilt)])}.")] if unbuilt else []),
    ]


def _advice(plans: list[JobPlan], memory: int) -> Iterator[Block]:
    by_lines: dict[str, list[str]] = {}
    for plan in plans:
        unwrapped = plan.build.outside.compiler_memory if plan.build.outside else 0
        is_unseen = unwrapped >= max(command.peak_memory for command in plan.build.commands)
        if is_unseen:
            yield Paragraph(f"The largest compile of {code(plan.variant)} ran outside the wrappers, so this is rough.")
        if plan.lines:
            by_lines.setdefault("\n".join(plan.lines), []).append(code(plan.variant))
        elif not plan.fits:
            largest = max(plan.build.commands, key=lambda command: command.largest_process)
            name = "that" if is_unseen else code(largest.name)
            yield Paragraph(
                f"{strong('Does not fit:')} in {code(plan.variant)}, {name} needs "
                f"{format_bytes(plan.best.peak_memory)} with one job and one thread, and there is "
                f"{format_bytes(memory)}. Split that file, or add memory."
            )
    if serial := [code(plan.variant) for plan in plans if plan.is_serial]:
        yield Paragraph(f"{listing(serial)} ran one compile at a time, so more jobs will not help.")
    for lines, variants in by_lines.items():
        yield Paragraph(f"For {listing(variants)}:")
        yield Verbatim(lines)


def _longest(plan: JobPlan) -> dict[str, Any]:
    command = max(plan.build.commands, key=lambda command: command.seconds)
    return {"name": command.name, "seconds": command.seconds}


def jobs_json(plans: list[JobPlan], unbuilt: list[str]) -> dict[str, Any]:
    """Return the plans as data. A variant that does not fit has 0 jobs, and the memory that it needs."""
    variants = [
        {
            "id": plan.variant,
            "jobs": plan.best.jobs if plan.fits else 0,
            "threads": plan.threads,
            "peak_memory": plan.best.peak_memory,
            "wall_time": plan.best.wall_time,
            "longest_file": _longest(plan),
            "lines": plan.lines,
        }
        for plan in plans
    ]
    return {"schema": 1, "variants": variants, "not_measured": sorted(unbuilt)}
