"""What `bisect` prints: markdown that is ready to file as an issue, and JSON."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from buildmatrix.atomic import write_atomically
from buildmatrix.judge.search.culprits import Bisection, Culprit, Step
from buildmatrix.judge.variants.conditions import machine_of
from buildmatrix.report import phrases
from buildmatrix.report.findings.evidence import SHORT_HASH, change_table, commit_phrase, explanations, subject_of
from buildmatrix.report.findings.hazards import told
from buildmatrix.report.render.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Table,
    Verbatim,
    code,
    counted,
    folded,
    listing,
)
from buildmatrix.report.render.markdown import to_markdown
from buildmatrix.report.views.publish import Report

_FULL_HASH = 40


def write_bisection(result: Bisection, folder: Path) -> None:
    """Write the bisection's report, and that of each step that confirmed a culprit."""
    for culprit in result.culprits:
        Report(culprit.step.comparison).write(folder / culprit.step.folder)
    write_atomically(folder / "report.md", to_markdown(bisection_blocks(result)))
    write_atomically(folder / "report.json", json.dumps(bisection_json(result), indent=1) + "\n")


def bisection_json(result: Bisection) -> dict[str, Any]:
    """Return the bisection as data for `--format json` and report.json."""
    return {
        "schema": 1,
        "culprits": [_culprit_json(culprit) for culprit in result.culprits],
        "ends": result.ends,
        "moved": [delta.to_json() for delta in result.moved],
        "failure": result.failure,
        "skipped": result.skipped,
        "notes": result.notes,
        "builds": result.builds,
        "pairs": [pair for step in result.steps for pair in _pairs_json(step)],
    }


def _culprit_json(culprit: Culprit) -> dict[str, Any]:
    facts: dict[str, Any] = {"deltas": [delta.to_json() for delta in culprit.deltas], "folder": culprit.step.folder}
    if culprit.parent is None:
        setting = {"setting": culprit.setting, "change": "removed" if culprit.is_removal else "added"}
        return setting | {"together_with": culprit.together_with, "requires": culprit.requires} | facts
    commits = [commit.model_dump() for commit in culprit.candidates]
    return {
        "commit": commits[0]["hash"] if len(commits) == 1 else None,
        "range": f"{culprit.parent.hash}..{culprit.candidates[-1].hash}",
        "parent": culprit.parent.model_dump(),
        "candidates": commits,
    } | facts


def _pairs_json(step: Step) -> Iterator[dict[str, Any]]:
    run = step.comparison.run
    for pair in step.comparison.pairs:
        machine = machine_of(run, pair.head.entry.key)
        yield {
            "base": step.points[pair.base.entry.key],
            "head": step.points[pair.head.entry.key],
            "variant": pair.head.entry.id,
            "measured": run.manifest.started,
            "folder": step.folder,
            "machine": machine and machine.model_dump(exclude={"identity"}),
            "tools": {
                name: side.build and side.build.tools for name, side in (("base", pair.base), ("head", pair.head))
            },
            "deltas": [delta.to_json() for delta in pair.deltas],
        }


def _name(culprit: Culprit) -> str:
    if culprit.parent is None:
        names = listing([code(name) for name in [culprit.setting, *culprit.together_with]], 8)
        needs = f" (built with {listing([code(name) for name in culprit.requires])})" if culprit.requires else ""
        removing = "removing " if culprit.is_removal else ""
        together = " together" if culprit.together_with else ""
        return f"{removing}{names}{together}{needs}"
    if len(culprit.candidates) == 1:
        return commit_phrase(culprit.candidates[0])
    span = code(f"{culprit.parent.hash[:SHORT_HASH]}..{culprit.candidates[-1].hash[:SHORT_HASH]}")
    return f"one of the {len(culprit.candidates)} commits in {span}"


def _explanations(culprit: Culprit) -> Iterator[str]:
    if len(culprit.candidates) > 1:
        commits = listing([commit_phrase(commit) for commit in culprit.candidates], 12)
        yield f"Any of these may be the cause, since only the last can be measured: {commits}."
    hazards = [hazard for pair in culprit.pairs for hazard in pair.hazards if hazard.fails]
    yield from (sentence for _, sentence in told(hazards))
    yield from explanations(culprit.step.comparison.run, culprit.pairs, with_flags=culprit.parent is not None)


def bisection_blocks(result: Bisection) -> list[Block]:
    """Return the bisection's report: what moved, each culprit with its evidence, and how to repeat it."""
    # Settings that act together were confirmed together, and are shown once.
    by_step: dict[str, Culprit] = {}
    for culprit in result.culprits:
        by_step.setdefault(culprit.step.folder, culprit)
    culprits = list(by_step.values())
    first, last = (code(end[:SHORT_HASH] if len(end) == _FULL_HASH else end) for end in result.ends)
    if result.failure:
        lead = f"No search was possible between {first} and {last}: {result.failure}"
    elif not result.moved:
        lead = f"Nothing is shown to differ between {first} and {last}, so nothing is blamed."
    else:
        found = (
            f"{counted(len(culprits), 'cause')}, confirmed with fresh processes" if culprits else "no cause confirmed"
        )
        lead = (
            f"Between {first} and {last}, {listing(list(dict.fromkeys(map(subject_of, result.moved))))} moved: {found}."
        )
    summary = [
        f"{_name(c)}: "
        + listing(
            list(
                {
                    subject_of(d): f"{subject_of(d)} {phrases.change(d) or d.head or d.verdict}" for d in c.deltas
                }.values()
            )
        )
        for c in culprits
    ]
    blocks: list[Block] = [
        Heading(f"Bisection of {result.project}", 1),
        Paragraph(lead),
        Bullets(summary + result.notes),
    ]
    for culprit in culprits:
        blocks += [
            Heading(_name(culprit)),
            change_table(culprit.deltas),
            Bullets(list(dict.fromkeys(_explanations(culprit)))),
        ]
    run = result.steps[0].comparison.run
    machines = [machine for entry in run.manifest.entries if (machine := machine_of(run, entry.key))]
    how = f"{counted(len(result.steps), 'comparison')} and {counted(result.builds, 'new build')}"
    where = ""
    if machines:
        gpu = machines[0].gpu.name if machines[0].gpu else "no GPU in use"
        where = f", on {machines[0].cpu} with {gpu}"
    return [
        *blocks,
        *folded("The two ends", [change_table(result.moved)]),
        *folded("Stepped over", [Table(["What", "Why"], [[code(name), why] for name, why in result.skipped.items()])]),
        Paragraph(f"It took {how}{where}. To repeat it:"),
        Verbatim(result.command),
    ]
