"""What `bisect` prints: markdown that is ready to file as an issue, and JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from buildmatrix.atomic import write_atomically
from buildmatrix.binary.names import brief
from buildmatrix.judge.bisect.culprits import Bisection, Commit, Culprit, Step
from buildmatrix.judge.causes import gains_of
from buildmatrix.judge.conditions import machine_of
from buildmatrix.judge.delta import TOTAL, Delta
from buildmatrix.report import phrases
from buildmatrix.report.document import (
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
from buildmatrix.report.markdown import to_markdown
from buildmatrix.report.publish import Report
from buildmatrix.units import format_seconds

_FULL_HASH = 40
_SHORT_HASH = 12
_DAY = len("YYYY-MM-DD")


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
    commits = [asdict(commit) for commit in culprit.candidates]
    return {
        "commit": commits[0]["hash"] if len(commits) == 1 else None,
        "range": f"{culprit.parent.hash}..{culprit.candidates[-1].hash}",
        "parent": asdict(culprit.parent),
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


def _commit(commit: Commit) -> str:
    return f"{code(commit.hash[:_SHORT_HASH])} ({commit.date[:_DAY]}, {code(commit.subject)})"


def _name(culprit: Culprit) -> str:
    if culprit.parent is None:
        names = listing([code(name) for name in [culprit.setting, *culprit.together_with]], 8)
        needs = f" (built with {listing([code(name) for name in culprit.requires])})" if culprit.requires else ""
        removing = "removing " if culprit.is_removal else ""
        together = " together" if culprit.together_with else ""
        return f"{removing}{names}{together}{needs}"
    if len(culprit.candidates) == 1:
        return _commit(culprit.candidates[0])
    span = code(f"{culprit.parent.hash[:_SHORT_HASH]}..{culprit.candidates[-1].hash[:_SHORT_HASH]}")
    return f"one of the {len(culprit.candidates)} commits in {span}"


def _subject(delta: Delta) -> str:
    metric = phrases.label(delta.metric)
    return metric if delta.name == TOTAL else f"{metric} of {code(delta.name.partition('::')[2] or delta.name)}"


def _table(deltas: list[Delta]) -> Table:
    rows = [
        [_subject(d), code(d.variant), phrases.before_and_after(d), phrases.change(d), phrases.interval(d)]
        for d in deltas
    ]
    return Table(["Metric", "Variant", "Before → after", "Change", "Interval"], rows)


def _explanations(culprit: Culprit) -> Iterator[str]:
    if len(culprit.candidates) > 1:
        yield f"All but the last cannot be measured: {listing([_commit(c) for c in culprit.candidates], 12)}."
    for pair in culprit.pairs:
        if pair.flags and culprit.parent:
            yield f"The compiler commands {phrases.flag_list(pair.flags)}."
        if kernels := list(dict.fromkeys(code(brief(change.name)) for change in pair.kernels)):
            yield f"Kernels that changed: {listing(kernels)}."
        for delta in pair.of("runtime"):
            for gain in gains_of(culprit.step.comparison.run, pair.base.entry, pair.head.entry, delta.name)[:2]:
                yield f"{code(brief(gain.name))} gained {format_seconds(gain.head - gain.base)} a call."


def bisection_blocks(result: Bisection) -> list[Block]:
    """Return the bisection's report: what moved, each culprit with its evidence, and how to repeat it."""
    # Settings that act together were confirmed together, and are shown once.
    by_step: dict[str, Culprit] = {}
    for culprit in result.culprits:
        by_step.setdefault(culprit.step.folder, culprit)
    culprits = list(by_step.values())
    first, last = (code(end[:_SHORT_HASH] if len(end) == _FULL_HASH else end) for end in result.ends)
    if result.failure:
        lead = f"No search was possible between {first} and {last}: {result.failure}"
    elif not result.moved:
        lead = f"Nothing is shown to differ between {first} and {last}, so nothing is blamed."
    else:
        found = (
            f"{counted(len(culprits), 'cause')}, confirmed with fresh processes" if culprits else "no cause confirmed"
        )
        lead = (
            f"Between {first} and {last}, {listing(list(dict.fromkeys(map(_subject, result.moved))))} moved: {found}."
        )
    summary = [
        f"{_name(c)}: "
        + listing(list({_subject(d): f"{_subject(d)} {phrases.change(d) or d.head}" for d in c.deltas}.values()))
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
            _table(culprit.deltas),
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
        *folded("The two ends", [_table(result.moved)]),
        *folded("Stepped over", [Table(["What", "Why"], [[code(name), why] for name, why in result.skipped.items()])]),
        Paragraph(f"It took {how}{where}. To repeat it:"),
        Verbatim(result.command),
    ]
