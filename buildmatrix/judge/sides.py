"""The work of the `compare` command: reads two sides, chooses their budgets, and judges them as one run."""

from collections.abc import Callable
from dataclasses import replace

from buildmatrix.binary.facts import Binary
from buildmatrix.errors import InputError
from buildmatrix.judge.budgets import budgets_of
from buildmatrix.judge.comparison import Comparison, compare
from buildmatrix.judge.variants.pairing import on_base_side, pair_entries
from buildmatrix.matrix.recipe import Gate
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Budget, Entry
from buildmatrix.results.sides import read_side


def compare_sides(
    old: str,
    new: str,
    limit: float | None,
    gpus: list[str],
    accepted: list[str],
    command: str,
    try_on_torch: Callable[[list[Binary]], None],
) -> Comparison:
    """Compare two run folders, binaries or sets of result files, named as on the command line."""
    old_kind, before = read_side(old)
    new_kind, after = read_side(new)
    if old_kind != new_kind:
        raise InputError(f"{old} is {old_kind}, and {new} is {new_kind}. Compare two of one kind.")
    for build in (build for side in (before, after) for build in side.builds.values()):
        try_on_torch(build.artifacts)
    budgets = before.manifest.budgets or budgets_of(Gate())
    if limit is not None:
        budgets = [*budgets, *(Budget(metric=metric, limit=limit) for metric in before.origin.threshold_metrics)]
    run = joined(before, after, budgets, gpus or before.manifest.gpus, command)
    run.manifest.accepted = accepted
    return compare(run)


def joined(old: Run, new: Run, budgets: list[Budget], gpus: list[str], command: str) -> Run:
    """Return one run whose base is the head side of `old`, and whose head is the head side of `new`."""
    base = [on_base_side(entry) for entry in _recipes_variants(old)]
    head = _recipes_variants(new)
    origin = replace(
        new.origin,
        metric_by_name=old.origin.metric_by_name | new.origin.metric_by_name,
        notes=list(dict.fromkeys(old.origin.notes + new.origin.notes)),
    )
    changes = {
        "kind": "compare",
        "command": command,
        "entries": [*base, *head],
        "pairs": pair_entries(base, head, (old.manifest.baseline, new.manifest.baseline)),
        "has_suite": old.manifest.has_suite or new.manifest.has_suite,
        "budgets": budgets,
        "gpus": gpus,
        "fail_on": old.manifest.fail_on,
        "accepted": [],
        "base_commit": None,
        "shards": None,
        "settings_changes": [],
        "unseen": [],
        "notes": origin.notes,
    }
    builds = {entry.key: old.builds[entry.id] for entry in base if entry.id in old.builds}
    builds |= {entry.key: new.builds[entry.key] for entry in head if entry.key in new.builds}
    # Negative block numbers keep the two runs' processes from being taken for pairs.
    processes = [
        process.model_copy(update={"variant": f"base/{process.variant}", "block": -1 - process.block})
        for process in old.processes
        if not process.variant.startswith("base/")
    ]
    processes += [process for process in new.processes if not process.variant.startswith("base/")]
    return Run(new.manifest.model_copy(update=changes), builds, processes, origin=origin)


def _recipes_variants(run: Run) -> list[Entry]:
    return [entry for entry in run.manifest.entries if entry.side == "head" and not entry.is_projects_own]
