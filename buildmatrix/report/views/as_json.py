"""The JSON of a comparison. Keys are only ever added."""

from typing import Any

from buildmatrix import metrics
from buildmatrix.binary.facts import Binary, Kernel
from buildmatrix.binary.names import demangle
from buildmatrix.judge.account import Account
from buildmatrix.judge.advice.waste import Family, families_that_grew
from buildmatrix.judge.causes import gains_of
from buildmatrix.judge.comparison import Comparison
from buildmatrix.judge.costs.build_cost import arch_seconds, job_count_that_fits
from buildmatrix.judge.costs.time_causes import baseline_causes
from buildmatrix.judge.delta import Delta, Verdict
from buildmatrix.judge.pairs import Pair
from buildmatrix.judge.summaries.kernel_use import KernelUse
from buildmatrix.judge.summaries.references import AgainstReference, against_references
from buildmatrix.judge.summaries.time_spent import time_spent
from buildmatrix.judge.variants.conditions import machine_of
from buildmatrix.judge.variants.outcomes import Outcome
from buildmatrix.report.findings.hazards import hazard_json
from buildmatrix.report.findings.loading import torch_json, versions_tried
from buildmatrix.report.findings.ranking import findings
from buildmatrix.report.render.document import plain
from buildmatrix.results.records import Command

Json = dict[str, Any]
_MOST_SLOW = 50


def comparison_json(comparison: Comparison) -> Json:
    """Return the whole comparison as data for `--format json` and report.json."""
    manifest, outcomes = comparison.run.manifest, comparison.outcomes.values()
    paired = [_delta(comparison, pair, delta) for pair in comparison.pairs for delta in pair.deltas]
    return {
        "schema": 1,
        "kind": manifest.kind,
        "verdict": comparison.verdict,
        "comparisons": _tally(comparison.account) if comparison.judges else None,
        "unchecked": [_unchecked(delta) for delta in comparison.account.unchecked],
        "findings": [plain(finding.text) for finding in findings(comparison)],
        "baseline": manifest.baseline,
        "base_commit": manifest.base_commit,
        "backend": manifest.backend or None,
        "variants": [_variant(comparison, outcome) for outcome in outcomes if outcome.entry.side == "head"],
        "base_variants": [_variant(comparison, outcome) for outcome in outcomes if outcome.entry.side == "base"],
        "deltas": [*paired, *(delta.to_json() for delta in comparison.unpaired)],
        "hazards": _hazards(comparison),
        "changes": [_changes(pair) for pair in comparison.pairs],
        "references": [_reference(row) for row in against_references(comparison)],
        **_time_spent(comparison),
    }


def _hazards(comparison: Comparison) -> list[Json]:
    found = [(comparison.outcomes[key].entry.id, each) for key, each in comparison.own_hazards.items()]
    found += [(pair.head.entry.id, pair.hazards) for pair in comparison.pairs]
    return [{**hazard_json(hazard), "variant": variant} for variant, hazards in found for hazard in hazards]


def _tally(account: Account) -> Json:
    return {
        "planned": account.planned,
        "measured": account.measured,
        "identical": account.identical,
        "unchecked": len(account.unchecked),
    }


def _unchecked(delta: Delta) -> Json:
    fields = ("variant", "metric", "name", "reason", "note", "accepted")
    return {name: getattr(delta, name) for name in fields}


def _time_spent(comparison: Comparison) -> Json:
    if comparison.run.origin.has_builds:
        return {}
    tests, families = time_spent(comparison)
    lists = {"slowest_tests": tests, "families": families} if tests else {}
    return {key: [row._asdict() for row in rows[:_MOST_SLOW]] for key, rows in lists.items()}


def _reference(row: AgainstReference) -> Json:
    theirs = {f"reference_{metric}": value for metric, value in row.reference_values.items()}
    return {"variant": row.key, "name": row.name, "reference": row.reference, **row.values, **theirs}


def _delta(comparison: Comparison, pair: Pair, delta: Delta) -> Json:
    is_slower = delta.metric in metrics.CALL_TIMES and delta.verdict is Verdict.WORSE
    gains = gains_of(comparison.run, pair, delta.name) if is_slower else []
    if is_slower and comparison.run.surveys:
        changed = KernelUse(comparison.run, comparison.measurements, pair).changed_in(delta.name)
        delta = delta._replace(kernels=list(map(demangle, changed)))
    return {**delta.to_json(), "base_variant": pair.base.entry.id, "functions": [gain._asdict() for gain in gains]}


def _variant(comparison: Comparison, outcome: Outcome) -> Json:
    entry, build, seen = outcome.entry, outcome.build, comparison.measurements
    machine = machine_of(comparison.run, entry.key)
    facts: Json = {"id": entry.id, "axes": entry.axes, "status": outcome.status, "reason": outcome.reason}
    facts |= {
        "targets": entry.targets,
        "log": outcome.log,
        "machine": machine and machine.model_dump(exclude={"identity"}),
    }
    if build:
        facts |= build.model_dump(include={"reused", "image", "tools", "first_error", "jobs"}) | {
            "compiles": build.compiles,
            "build_time": build.seconds,
            "build_cpu_time": build.cpu,
            "build_wall_time": build.spent,
            "build_memory": build.peak_memory,
            "jobs_that_fit": job_count_that_fits(build.peak_memory, build.machine.memory)
            if build.peak_memory and build.machine
            else None,
            "arch_seconds": arch_seconds(build),
            "sources": list(map(_source, build.commands)),
            "size": build.binary.size if build.artifacts else None,
            **torch_json(build.binary, versions_tried(build.binary)),
            "artifacts": {artifact.name: _artifact(artifact) for artifact in build.artifacts},
        }
    if not comparison.judges and entry.key == comparison.run.manifest.baseline:
        facts["build_causes"] = [cause.model_dump() for cause in baseline_causes(comparison.run)]
    facts["tests"] = {test: _test(comparison, entry.key, test) for test in seen.tests(entry.key)}
    return facts


def _source(command: Command) -> Json:
    facts = command.model_dump(include={"sources", "seconds", "peak_memory", "reused"})
    if command.unmeasured:
        facts |= {"seconds": None, "peak_memory": command.peak_memory or None, "unmeasured": command.unmeasured}
    return facts


def _artifact(artifact: Binary) -> Json:
    files = {file.name: {"size": file.size, "parts": file.parts} for file in artifact.files}
    return {"size": artifact.size, "parts": artifact.parts, **({"files": files} if files else {})}


def _test(comparison: Comparison, key: str, test: str) -> Json:
    seen, surveyed = comparison.measurements, comparison.run.surveyed(key, test)
    problem = seen.problem(key, test)
    return {
        "status": problem.status if problem else "ok",
        "reason": problem and problem.reason,
        **{metric: seen.typical(key, test, metric) for metric in metrics.measured_per_benchmark()},
        "kernels": surveyed.kernels if surveyed else None,
        "processes": len(seen.cells(key, test)),
    }


def _instructions(kernel: Kernel) -> Json:
    return {"instructions": kernel.instructions and kernel.instructions._asdict()}


def _grown_families(pair: Pair) -> list[Family]:
    base, head = pair.base.good_build, pair.head.good_build
    return families_that_grew(base.binary, head.binary) if base and head and pair.kernels else []


def _changes(pair: Pair) -> Json:
    resources = ("size", "registers", "stack", "shared")
    return {
        "variant": pair.head.entry.id,
        "base_variant": pair.base.entry.id,
        "flags": [
            {"flag": c.flag, "change": "gained" if c.is_gained else "lost", "files": c.files} for c in pair.flags
        ],
        "needs": pair.needs,
        "families": [family._asdict() for family in _grown_families(pair)],
        "kernels": [
            {"target": change.target, "name": demangle(change.name), "change": change.kind}
            | {
                side: k and {f: getattr(k, f) for f in resources} | _instructions(k)
                for side, k in (("base", change.base), ("head", change.head))
            }
            for change in pair.kernels
        ],
    }
