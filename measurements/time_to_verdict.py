"""How long a whole gate takes: of steady torch benchmarks, of very many, and of a README line in a large repository.

The first is held against an import of torch, and the last against git's own writing of the same files.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

import workload

MANY = """import ctypes, os
import pytest

library = ctypes.CDLL(os.path.join(os.environ["BUILDMATRIX_ARTIFACTS"], "libwork.so"))

@pytest.mark.parametrize("number", range({count}))
def test_work(benchmark, number):
    benchmark(library.float_chain)
"""


def seconds_of(work, *arguments, **options):
    started = time.monotonic()
    result = work(*arguments, **options)
    return time.monotonic() - started, result


def steady(project, options):
    """Gate identical code with six benchmarks. The base's build is cached, and head's is part of the time."""
    base = workload.new_project(project, list(workload.BODIES)[:6], workload.TORCH_SUITE)
    gates, imports = [], []
    for number in range(options.repeats + 1):
        workload.write_source(project, f"head {number}")
        seconds, report = seconds_of(workload.buildmatrix, project, "gate", "--base", base, python=options.python)
        assert report["verdict"] == "pass", report["findings"]
        gates.append(seconds)
        imports.append(seconds_of(subprocess.run, [options.python, "-c", "import torch"], check=True)[0])
    gate, one_import = median(gates[1:]), median(imports[1:])
    print(f"Six benchmarks: {gate:.1f} s, which is {gate / one_import:.1f} imports of torch, of {one_import:.2f} s")


def many(project, options):
    """Gate identical code with many benchmarks, and say how many each block still timed."""
    base = workload.new_project(project, suite=MANY.format(count=options.benchmarks))
    workload.write_source(project, "head")
    seconds, report = seconds_of(workload.buildmatrix, project, "gate", "--base", base, python=options.python)
    blocks = [delta["samples"] for delta in report["deltas"] if delta["metric"] == "runtime"]
    still_open = [sum(count > block for count in blocks) for block in range(max(blocks))]
    print(f"{len(blocks)} benchmarks: {report['verdict']} in {seconds:.0f} s; timed in each block: {still_open}")


def large(project, options):
    """Gate a README line among many small headers. The first gate builds the base."""
    for number in range(options.files):
        folder = project / "vendored" / str(number // 100)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.h").write_text(f"// {number}\n" * 100)
    (project / "README.md").write_text("A project.\n")
    base = workload.new_project(project)
    workload.git(project, "gc", "--quiet")
    gates = []
    for number in range(options.repeats + 1):
        (project / "README.md").write_text(f"Line {number}.\n")
        seconds, report = seconds_of(workload.buildmatrix, project, "gate", "--base", base, python=options.python)
        assert report["verdict"] == "pass", report["findings"]
        gates.append(seconds)
    by_git, _ = seconds_of(workload.git, project, "worktree", "add", "--quiet", str(project.with_name("copy")), base)
    cold, warm = gates[0], median(gates[1:])
    print(f"{options.files} files: {cold:.1f} s cold, {warm:.1f} s warm; git worktree add: {by_git:.1f} s")


def main():
    measures = {measure.__name__: measure for measure in (steady, many, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="+", choices=list(measures))
    parser.add_argument("--python", required=True, help="one that has torch and pytest-benchmark")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--benchmarks", type=int, default=500)
    parser.add_argument("--files", type=int, default=50_000)
    options = parser.parse_args()
    for name in options.measures:
        with tempfile.TemporaryDirectory() as folder:
            measures[name](Path(folder, "project"), options)


if __name__ == "__main__":
    main()
