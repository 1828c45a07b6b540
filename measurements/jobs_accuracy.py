"""What `jobs` foretells from a run folder, beside the project's own build at one and at two jobs.

COMMAND builds a fresh copy of SOURCE as the folder's first variant was built, with {jobs} for the number of jobs. Its
memory is the largest sum of its processes' resident sizes, sampled every 20 ms.
"""

import argparse
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from timed import BUILDMATRIX, timed


def resident(pid):
    try:
        own = int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096
        children = [
            child for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()
        ]
    except OSError:
        return 0
    return own + sum(map(resident, children))


def by_hand(source, command):
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(source, Path(scratch, "copy"), symlinks=True)
        started, peak = time.perf_counter(), 0
        build = subprocess.Popen(command, shell=True, cwd=copy, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while build.poll() is None:
            peak = max(peak, resident(build.pid))
            time.sleep(0.02)
        assert build.returncode == 0, command
        return peak, time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("folder", "source", "command"):
        parser.add_argument(name)
    arguments = parser.parse_args()
    for cores in (1, 2):
        told = timed(*BUILDMATRIX, "jobs", arguments.folder, "--memory", "99GB", "--cores", cores, "--format", "json")
        plan = json.loads(told.output)["variants"][0]
        threads = "".join(f"{line}; " for line in plan["lines"] if "--threads" in line)
        memory, wall = by_hand(arguments.source, threads + arguments.command.replace("{jobs}", str(plan["jobs"])))
        print(
            f"{plan['jobs']} jobs, {plan['threads']} threads: {memory / 1e6:.0f} MB, foretold "
            f"{plan['peak_memory'] / memory - 1:+.1%}; {wall:.1f} s, foretold {plan['wall_time'] / wall - 1:+.1%}"
        )
