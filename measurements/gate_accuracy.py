"""Live gates on real builds, beside pytest-benchmark's own gate and asv's rule.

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
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path
from statistics import median

import workload

THRESHOLD = 1.05
# How often the base and head run each body, and the budget.
CHANGES = {"identical": (10, 10, "5%"), "slower": (10, 11, "5%"), "doubled": (10, 20, "5%"), "slight": (33, 34, "1%")}
SUITES = {"c++": workload.SUITE, "torch": workload.TORCH_SUITE, "extension": workload.EXTENSION_SUITE}
MACHINES = "loaded adds a load of its own; busy names a machine that has other work"
NOT_MEASURED = "not measured"
COLUMNS = ["Suite", "Machine", "Rule", "False alarms", "+10% caught", "2x caught", "+3% caught", "Inconclusive"]
COLUMNS += ["Median blocks", "Median time"]


def timed_by_pytest(python, project, build, *options):
    """Return pytest-benchmark's samples by benchmark, and a line for each that failed its own gate."""
    output = build / "result.json"
    command = [python, "-m", "pytest", "-q", "suite", f"--benchmark-storage={project.parent / 'saved'}"]
    command += ["--benchmark-max-time=0.05", f"--benchmark-json={output}", *options]
    env = {**os.environ, "BUILDMATRIX_ARTIFACTS": str(build)}
    done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
    samples = {row["name"]: row["stats"]["data"] for row in json.loads(output.read_text())["benchmarks"]}
    flagged = [line for line in (done.stdout + done.stderr).splitlines() if " - Field 'median' has failed" in line]
    assert bool(flagged) == bool(done.returncode), done.stdout + done.stderr
    return samples, flagged


def peers(project, repeats, python, compiler_options):
    """Return what pytest-benchmark's gate and asv's rule make of the same two sources."""
    from asv._stats import is_different
    from asv_runner.statistics import compute_stats

    base, head = project.parent / "base", project.parent / "head"
    for build, work in ((base, None), (head, repeats)):
        build.mkdir()
        workload.write_source(build, build.name, work)
        path = {"PATH": f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"}
        subprocess.run(f"g++ {workload.COMPILE} {compiler_options}", shell=True, cwd=build, env=path, check=True)
    started = time.monotonic()
    old, _ = timed_by_pytest(python, project, base, "--benchmark-autosave")
    new, flagged = timed_by_pytest(python, project, head, "--benchmark-compare", "--benchmark-compare-fail=median:5%")
    pytest_seconds = time.monotonic() - started
    # asv's `continuous --interleave-rounds`: two rounds a side, in the order base, head, head, base.
    (new_again, _), (old_again, _) = timed_by_pytest(python, project, head), timed_by_pytest(python, project, base)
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
    """Return the ten samples that asv would take in a process, each the mean of many calls."""
    size = max(1, len(rounds) // 10)
    return [sum(rounds[start : start + size]) / size for start in range(0, len(rounds) - size + 1, size)][:10]


def our_gate(project, base, options, checkout=None):
    """Return what buildmatrix's gate made of the project."""
    cache = os.environ["BUILDMATRIX_CACHE"] if uses_managed_torch(options) else None
    started = time.monotonic()
    python = options.python or sys.executable
    report = workload.buildmatrix(project, "gate", "--base", base, python=python, cache=cache, checkout=checkout)
    seconds = time.monotonic() - started
    wall_time = "build_time" if checkout else "build_wall_time"  # as the release calls it
    building = sum(variant[wall_time] for variant in report["variants"] + report["base_variants"])
    deltas = [delta for delta in report["deltas"] if delta["metric"] == "runtime" and delta["samples"]]
    if len(deltas) != len(workload.BODIES):
        raise SystemExit(f"The gate did not time every benchmark: {report['findings']}")
    verdicts = [delta["verdict"] for delta in deltas]
    return {
        "worse": verdicts.count("worse"),
        "inconclusive": verdicts.count("inconclusive"),
        "blocks": [delta["samples"] for delta in deltas],
        "seconds": seconds - building,
        "failed": report["verdict"] == "fail",
        "undecided": report["verdict"] == "inconclusive",
        "findings": report["findings"],
    }


def uses_managed_torch(options):
    """Return whether torch comes from the shared cache, and not from a given Python."""
    return options.suite != "c++" and not options.python


def one_gate(machine, change, with_peers, options):
    """Run one gate on a new project, and append its outcome to the results file."""
    *counts, budget = CHANGES[change]
    before, repeats = (dict.fromkeys(workload.BODIES, count) for count in counts)
    compiler_options = workload.LINK_TO_TORCH if options.suite == "extension" else ""
    suite = SUITES[options.suite]
    tools = workload.MANAGED_TORCH if uses_managed_torch(options) else workload.SYSTEM_TOOLS
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        recipe = workload.recipe(tools, options.time_budget, compiler_options, budget)
        base = workload.new_project(project, suite=suite, recipe_text=recipe, repeats=before)
        workload.write_source(project, "head", repeats)
        row = {"suite": options.suite, "machine": machine, "change": change}
        row["buildmatrix"] = our_gate(project, base, options)
        row["load_average"] = os.getloadavg()[0]
        if with_peers and change != "slight":
            row |= peers(project, repeats, options.python or sys.executable, compiler_options)
            row |= {"the release": our_gate(project, base, options, options.release)} if options.release else {}
    with options.results.open("a") as file:
        file.write(json.dumps(row) + "\n")
    ours = row["buildmatrix"]
    print(machine, change, f"{ours['worse']} worse, {ours['seconds']:.0f} s, blocks {ours['blocks']}", file=sys.stderr)


def recorded(results):
    """Return the gates in the results file."""
    return [json.loads(line) for line in results.read_text().splitlines()] if results.exists() else []


def gates_to_run(machine, options):
    """Return each gate that the results file lacks, as its change and whether the peers run too."""
    rows = [row for row in recorded(options.results) if (row["suite"], row["machine"]) == (options.suite, machine)]
    gates = []
    for change in CHANGES:
        done = [row for row in rows if row["change"] == change]
        peers_lacking = options.peers - sum("asv" in row for row in done)
        gates += [(change, number < peers_lacking) for number in range(getattr(options, change) - len(done))]
    return gates


def run_gates(machine, options):
    """Run the gates that one machine lacks, some at a time."""
    cores = cycle(sorted(os.sched_getaffinity(0)))

    def pin():
        if options.pin:
            os.sched_setaffinity(0, {next(cores)})  # of this thread, and so of the processes that it starts

    gates = gates_to_run(machine, options)
    load = workload.competing_load() if machine == "loaded" else nullcontext()
    with load, ThreadPoolExecutor(options.together, initializer=pin) as pool:
        list(pool.map(lambda gate: one_gate(machine, *gate, options), gates))


def table_cells(gates):
    """Return a row's figures, given one rule's gates by change."""
    identical = gates["identical"]
    alarms = sum(1 for gate in identical if gate.get("failed") or gate["worse"])
    cells = [f"{alarms} of {len(identical)}" if identical else NOT_MEASURED]
    for change in ("slower", "doubled", "slight"):
        caught = sum(gate["worse"] for gate in gates[change])
        cells.append(f"{caught} of {len(gates[change]) * len(workload.BODIES)}" if gates[change] else NOT_MEASURED)
    if any("blocks" in gate for some in gates.values() for gate in some):
        slowdowns = sum(gate["inconclusive"] for gate in gates["slower"] + gates["doubled"] + gates["slight"])
        cells.append(f"{sum(gate['undecided'] for gate in identical)} identical gates, {slowdowns} slowdowns")
        cells.append(medians([[count for gate in some for count in gate["blocks"]] for some in gates.values()], "{:g}"))
    else:
        cells += ["no such verdict", "fixed"]
    return [*cells, medians([[gate["seconds"] for gate in some] for some in gates.values()], "{:.0f} s")]


def medians(groups, form):
    """Return the median of each group of numbers, as text."""
    return ", ".join(form.format(median(group)) if group else NOT_MEASURED for group in groups)


def print_table(rows):
    """Print the table of docs/measurements.md."""
    lines = [COLUMNS, ["---" for _ in COLUMNS]]
    for suite, machine in dict.fromkeys((row["suite"], row["machine"]) for row in rows):
        for rule in ("buildmatrix", "the release", "pytest-benchmark", "asv"):
            here = [row for row in rows if (row["suite"], row["machine"]) == (suite, machine) and rule in row]
            if here:
                gates = {change: [row[rule] for row in here if row["change"] == change] for change in CHANGES}
                lines.append([suite, machine, rule, *table_cells(gates)])
    for line in lines:
        print(f"| {' | '.join(line)} |")


def main():
    """Run the gates that the results file lacks, and print the table of all that it has."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--suite", choices=list(SUITES), default="c++")
    parser.add_argument("--python", help="runs the suite; without it, torch is the managed one in $BUILDMATRIX_CACHE")
    parser.add_argument("--machine", choices=["quiet", "loaded", "busy"], action="append", help=MACHINES)
    parser.add_argument("--identical", type=int, default=50, help="gates of identical code, for each machine")
    parser.add_argument("--slower", type=int, default=5, help="gates in which all eight benchmarks do 10%% more work")
    parser.add_argument("--doubled", type=int, default=3, help="gates in which they do twice the work")
    parser.add_argument("--slight", type=int, default=0, help="gates with 3%% more work and a budget of 1%%")
    parser.add_argument("--release", type=Path, help="a checkout of an earlier buildmatrix, as one more peer")
    parser.add_argument("--peers", type=int, default=0, help="gates of each kind that the other two rules judge too")
    parser.add_argument("--together", type=int, default=1, help="gates at a time")
    parser.add_argument("--pin", action="store_true", help="keep each gate on one core")
    parser.add_argument("--time-budget", type=int, default=600, help="each gate's bench.time_budget, in seconds")
    parser.add_argument("--table", action="store_true", help="only print the table")
    options = parser.parse_args()
    if uses_managed_torch(options) and (options.peers or "BUILDMATRIX_CACHE" not in os.environ):
        parser.error("managed torch needs $BUILDMATRIX_CACHE, and the peers need a --python that has torch")
    if options.peers and not find_spec("asv"):
        parser.error("--peers needs `pip install asv`")
    if not options.table:
        for machine in options.machine or ["quiet", "loaded"]:
            run_gates(machine, options)
    print_table(recorded(options.results))


if __name__ == "__main__":
    main()
