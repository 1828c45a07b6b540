"""Live gates on real builds, beside pytest-benchmark's own gate and asv's rule. Needs `pip install asv`.

Each gate's outcome is appended to the results file, so the same command carries on after a stop.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from statistics import median

import workload
from asv._stats import is_different
from asv_runner.statistics import compute_stats

THRESHOLD = 1.05


def timed_by_pytest(project, build, *options):
    """Its samples by benchmark, and a line for each that failed its own gate."""
    output = build / "result.json"
    command = [sys.executable, "-m", "pytest", "-q", "suite", f"--benchmark-storage={project.parent / 'saved'}"]
    command += ["--benchmark-max-time=0.05", f"--benchmark-json={output}", *options]
    env = {**os.environ, "BUILDMATRIX_ARTIFACTS": str(build)}
    done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
    samples = {row["name"]: row["stats"]["data"] for row in json.loads(output.read_text())["benchmarks"]}
    flagged = [line for line in (done.stdout + done.stderr).splitlines() if " - Field 'median' has failed" in line]
    assert bool(flagged) == bool(done.returncode), done.stdout + done.stderr
    return samples, flagged


def peers(project, repeats):
    base, head = project.parent / "base", project.parent / "head"
    for build, work in ((base, None), (head, repeats)):
        build.mkdir()
        workload.write_source(build, build.name, work)
        subprocess.run(["g++", *workload.COMPILE.split()], cwd=build, check=True)
    started = time.monotonic()
    old, _ = timed_by_pytest(project, base, "--benchmark-autosave")
    new, flagged = timed_by_pytest(project, head, "--benchmark-compare", "--benchmark-compare-fail=median:5%")
    pytest_seconds = time.monotonic() - started
    # asv's `continuous --interleave-rounds`: two rounds a side, in the order base, head, head, base.
    (new_again, _), (old_again, _) = timed_by_pytest(project, head), timed_by_pytest(project, base)
    by_asv = []
    for name in old:
        before, after = (ten(a[name]) + ten(b[name]) for a, b in ((old, old_again), (new, new_again)))
        (old_value, old_stats), (new_value, new_stats) = compute_stats(before, 1), compute_stats(after, 1)
        if new_value > old_value * THRESHOLD and is_different(before, after, old_stats, new_stats):
            by_asv.append(name)
    return {
        "pytest-benchmark": {"worse": len(flagged), "seconds": pytest_seconds},
        "asv": {"worse": len(by_asv), "seconds": time.monotonic() - started},
    }


def ten(rounds):
    """asv takes ten samples a process, each the mean of many calls."""
    size = max(1, len(rounds) // 10)
    return [sum(rounds[start : start + size]) / size for start in range(0, len(rounds) - size + 1, size)][:10]


def one_gate(machine, change, results):
    repeats = dict.fromkeys(workload.BODIES, 11) if change == "slower" else None
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        base = workload.new_project(project)
        workload.write_source(project, "head", repeats)
        started = time.monotonic()
        report = workload.buildmatrix(project, "gate", "--base", base)
        building = sum(variant["build_time"] for variant in report["variants"] + report["base_variants"])
        verdicts = [delta["verdict"] for delta in report["deltas"] if delta["metric"] == "runtime"]
        ours = {"worse": verdicts.count("worse"), "seconds": time.monotonic() - started - building}
        ours |= {"failed": report["verdict"] == "fail", "inconclusive": verdicts.count("inconclusive")}
        ours |= {"undecided": report["verdict"] == "inconclusive", "findings": report["findings"]}
        row = {"machine": machine, "change": change, "buildmatrix": ours, **peers(project, repeats)}
    with results.open("a") as file:
        file.write(json.dumps(row) + "\n")


def print_table(rows):
    print("| Machine | Rule | False alarms | +10% caught | Inconclusive | Median time: identical, slower |")
    print("|---" * 6 + "|")
    for machine in dict.fromkeys(row["machine"] for row in rows):
        for rule in ("buildmatrix", "pytest-benchmark", "asv"):
            same, slow = (
                [r[rule] for r in rows if (r["machine"], r["change"]) == (machine, c)] for c in ("same", "slower")
            )
            alarms = sum(bool(gate.get("failed") or gate["worse"]) for gate in same)
            caught = f"{sum(gate['worse'] for gate in slow)} of {len(slow) * len(workload.BODIES)}"
            undecided = "no such verdict"
            if rule == "buildmatrix":
                gates, slowdowns = sum(g["undecided"] for g in same), sum(g["inconclusive"] for g in slow)
                undecided = f"{gates} identical gates, {slowdowns} slowdowns"
            times = ", ".join(f"{median(g['seconds'] for g in gates):.0f} s" for gates in (same, slow) if gates)
            print(f"| {machine} | {rule} | {alarms} of {len(same)} | {caught} | {undecided} | {times} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--machine", choices=["quiet", "loaded"], action="append")
    parser.add_argument("--identical", type=int, default=50, help="gates of identical code, for each machine")
    parser.add_argument("--slower", type=int, default=8, help="gates in which all eight benchmarks do 10%% more work")
    parser.add_argument("--together", type=int, default=3, help="gates at a time on the loaded machine")
    arguments = parser.parse_args()

    def recorded():
        return list(map(json.loads, arguments.results.read_text().splitlines())) if arguments.results.exists() else []

    for machine in arguments.machine or ["quiet", "loaded"]:
        done = [row["change"] for row in recorded() if row["machine"] == machine]
        changes = ["slower"] * (arguments.slower - done.count("slower")) + ["same"] * (
            arguments.identical - done.count("same")
        )
        load, together = (workload.competing_load(), arguments.together) if machine == "loaded" else (nullcontext(), 1)
        with load, ThreadPoolExecutor(together) as pool:
            for gate in [pool.submit(one_gate, machine, change, arguments.results) for change in changes]:
                gate.result()
    print_table(recorded())


if __name__ == "__main__":
    main()
