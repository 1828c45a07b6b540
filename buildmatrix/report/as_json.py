"""The JSON of a comparison. Keys are only ever added."""

from typing import Any

from buildmatrix.binary.names import demangle
from buildmatrix.judge.benchmarks import METRICS, Measurements
from buildmatrix.judge.build_cost import job_count_that_fits
from buildmatrix.judge.causes import gains_of
from buildmatrix.judge.comparison import Comparison, Outcome, Pair
from buildmatrix.judge.conditions import machine_of
from buildmatrix.judge.delta import Delta
from buildmatrix.report.build_detail import arch_seconds
from buildmatrix.report.document import plain
from buildmatrix.report.findings import findings
from buildmatrix.report.result_files import time_spent
from buildmatrix.report.runtime_detail import reference_rows

Json = dict[str, Any]
_MOST_SLOW = 50


def comparison_json(comparison: Comparison) -> Json:
    manifest, outcomes = comparison.run.manifest, comparison.outcomes.values()
    paired = [_delta(comparison, pair, delta) for pair in comparison.pairs for delta in pair.deltas]
    tests, families = time_spent(comparison) if comparison.run.imported else ([], [])
    spent = {"slowest_tests": tests, "families": families} if tests else {}
    return {
        "schema": 1,
        "kind": manifest.kind,
        "verdict": comparison.verdict,
        "findings": [plain(finding.text) for finding in findings(comparison)],
        "baseline": manifest.baseline,
        "base_commit": manifest.base_commit,
        "backend": manifest.backend or None,
        "variants": [_variant(comparison, outcome) for outcome in outcomes if outcome.entry.side == "head"],
        "base_variants": [_variant(comparison, outcome) for outcome in outcomes if outcome.entry.side == "base"],
        "deltas": [*paired, *map(vars, comparison.unpaired)],
        "changes": [_changes(pair) for pair in comparison.pairs],
        "references": list(reference_rows(comparison)),
        **{key: [row._asdict() for row in rows[:_MOST_SLOW]] for key, rows in spent.items()},
    }


def _delta(comparison: Comparison, pair: Pair, delta: Delta) -> Json:
    is_slower = delta.metric == "runtime" and delta.verdict == "worse"
    gains = gains_of(comparison.run, pair.base.entry, pair.head.entry, delta.name) if is_slower else []
    return {**vars(delta), "base_variant": pair.base.entry.id, "functions": [gain._asdict() for gain in gains]}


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
        fits = (
            job_count_that_fits(build.peak_memory, build.machine.memory)
            if build.peak_memory and build.machine
            else None
        )
        facts |= build.model_dump(include={"reused", "image", "tools", "first_error", "jobs"}) | {
            "build_time": build.wall,
            "build_cpu_time": build.cpu,
            "build_memory": build.peak_memory,
            "jobs_that_fit": fits,
            "arch_seconds": arch_seconds(build),
            "sources": [c.model_dump(include={"sources", "seconds", "peak_memory"}) for c in build.commands],
            "size": build.binary.size if build.artifacts else None,
            "artifacts": {a.name: {"size": a.size, "parts": a.parts} for a in build.artifacts},
        }
    facts["tests"] = {test: _test(seen, entry.key, test) for test in seen.tests(entry.key)}
    return facts


def _test(seen: Measurements, key: str, test: str) -> Json:
    problem = seen.problem(key, test)
    return {
        "status": problem.status if problem else "ok",
        "reason": problem and problem.reason,
        **{metric: seen.typical(key, test, metric) for metric in METRICS},
        "processes": len(seen.cells(key, test)),
    }


def _changes(pair: Pair) -> Json:
    resources = ("size", "registers", "stack", "shared")
    return {
        "variant": pair.head.entry.id,
        "base_variant": pair.base.entry.id,
        "flags": [
            {"flag": c.flag, "change": "gained" if c.is_gained else "lost", "files": c.files} for c in pair.flags
        ],
        "needs": pair.needs,
        "kernels": [
            {"target": change.target, "name": demangle(change.name), "change": change.kind}
            | {
                side: k and {f: getattr(k, f) for f in resources}
                for side, k in (("base", change.base), ("head", change.head))
            }
            for change in pair.kernels
        ],
    }
