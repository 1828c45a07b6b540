"""`bisect` on runtime: two slowdowns among 64 commits with broken ones, and a harmless history under load."""

import argparse
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import workload

SLOWDOWNS = {21: "integer_chain", 52: "sorting"}
BENCHMARKS = [*SLOWDOWNS.values(), "allocation"]
BROKEN = (15, 16, 32, 47)


def guilty_history():
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        commits = [workload.new_project(project, BENCHMARKS)]
        for number in range(1, 65):
            repeats = {name: 13 for first, name in SLOWDOWNS.items() if number >= first}
            workload.write_source(project, f"{number}\n#error broken" if number in BROKEN else number, repeats)
            commits.append(workload.commit(project, f"Step {number}"))
        started = time.monotonic()
        result = workload.buildmatrix(project, "bisect", "--good", commits[0], "--bad", commits[-1])
    named = [commits.index(c["commit"]) if c["commit"] else c["range"] for c in result["culprits"]]
    took = f"{result['builds']} builds, {time.monotonic() - started:.0f} s"
    print(f"+30% at commits {list(SLOWDOWNS)}, broken {list(BROKEN)}: named {named} in {took}", flush=True)


def harmless_history(_):
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder, "project")
        first = workload.new_project(project, BENCHMARKS)
        for number in range(1, 65):
            workload.write_source(project, number)
            last = workload.commit(project, f"Step {number}")
        result = workload.buildmatrix(project, "bisect", "--good", first, "--bad", last)
    print(f"harmless: {len(result['culprits'])} blamed, {result['builds']} builds", flush=True)
    return not result["culprits"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", type=int, default=20, help="of the harmless history")
    parser.add_argument("--together", type=int, default=3, help="tries at a time")
    parser.add_argument("--only-harmless", action="store_true")
    arguments = parser.parse_args()
    if not arguments.only_harmless:
        guilty_history()
    with workload.competing_load(), ThreadPoolExecutor(arguments.together) as pool:
        print(f"Nobody was named in {sum(pool.map(harmless_history, range(arguments.tries)))} of {arguments.tries}.")
