"""Time and memory on large inputs, each beside a peer or a floor measured in the same run."""

import itertools
import json
import multiprocessing
import random
import sys
import tempfile
from pathlib import Path

from timed import BUILDMATRIX, timed

LOAD_JSON = """import json, pathlib, sys
kept = [json.loads(file.read_bytes()) for folder in sys.argv[1:] for file in pathlib.Path(folder).rglob("*.json")]
"""
VARIANTS, BENCHMARKS, BLOCKS, SHARDS = 500, 100, 10, 10
BLOCKS_FOR_WORSE = 27  # what that verdict takes among so many comparisons


def write_results(path, count, seed):
    """A fifth of the benchmarks move by more than the threshold."""
    chance = random.Random(seed)

    def row(number):
        seconds = 1e-3 * chance.gauss(1, 0.03)
        stats = dict.fromkeys(("min", "max", "mean", "median", "q1", "q3", "ld15iqr", "hd15iqr", "total"), seconds)
        stats |= {"stddev": 1e-5, "iqr": 1e-5, "ops": 1 / seconds, "rounds": 5, "iterations": 1, "outliers": "0;0"}
        name = f"test_op[{number}]"
        return {"group": None, "name": name, "fullname": f"test_a.py::{name}", "param": None, "stats": stats}

    path.write_text(json.dumps({"machine_info": {}, "benchmarks": list(map(row, range(count)))}, indent=4))


def write_shards(folder):
    """Made-up records, in which one flag set in ten is slower in every benchmark."""
    from buildmatrix.binary.facts import Binary
    from buildmatrix.judge.budgets import budgets_of
    from buildmatrix.matrix.recipe import Gate
    from buildmatrix.results.folder import RunFolder
    from buildmatrix.results.records import Build, Cell, Entry, Machine, Manifest, Process

    chance, machine = random.Random(1), Machine(cpu="made up", cores=2, memory=8 << 30, kernel="Linux")
    labels = itertools.product(
        map("gcc@{}".format, range(10, 15)), map("a{}".format, range(10)), map("f{}".format, range(10))
    )
    axes = [dict(zip(("compiler", "archs", "flags"), values, strict=True)) for values in labels]
    entries = [
        Entry(key=(i := "-".join(a.values())), id=i, label=i, axes=a, shard=n % SHARDS + 1) for n, a in enumerate(axes)
    ]
    manifest = Manifest(
        kind="run", project="large", tool_version="0", started="", command="", backend="local", fingerprint="",
        entries=entries, pairs=[(entries[0].key, e.key) for e in entries[1:]], baseline=entries[0].key,
        has_suite=True, budgets=budgets_of(Gate()), shards=SHARDS,
    )  # fmt: skip
    timed_folder = RunFolder(folder / "timed")
    for entry in entries:
        size = 10**6 * (1 + int(entry.axes["archs"][1:]))
        artifacts = [Binary("lib.so", size, {"host code": size})]
        for target in (timed_folder, RunFolder(folder / f"shards/{entry.shard}")):
            if not target.exists:
                target.write_manifest(manifest)
            target.add_build(Build(variant=entry.key, status="ok", seconds=60, artifacts=artifacts, machine=machine))
    # As `bench` does it: the baseline is in every block, with seven others.
    groups = [[entries[0], *entries[start : start + 7]] for start in range(1, VARIANTS, 7)]
    slow = [entry for entry in entries if entry.axes["flags"] == "f7"]
    undecided = [[entries[0], *slow[start : start + 7]] for start in range(0, len(slow), 7)]
    for block, group in enumerate(groups * BLOCKS + undecided * (BLOCKS_FOR_WORSE - BLOCKS), start=1):
        for entry in group:
            level = 1e-3 * (1 + (entry.axes["flags"] == "f7"))
            cells = {
                f"test_a.py::test_op[{n}]": Cell(
                    "ok", duration=0.1, runtime=level * chance.gauss(1, 0.01), samples=40,
                    first_call=chance.gauss(0.02, 0.001), cpu_memory=10**7 + chance.randrange(10**5), gpu_memory=10**8,
                )
                for n in range(BENCHMARKS)
            }  # fmt: skip
            timed_folder.add_process(
                Process(variant=entry.key, block=block, block_seconds=1, cells=cells, machine=machine)
            )


def apart(function, *arguments):
    process = multiprocessing.Process(target=function, args=arguments)
    process.start()
    process.join()


def main(folder):
    def row(what, ours, peer, theirs):
        print(f"| {what} | {ours} | {peer} | {theirs} |", flush=True)

    print("| What | buildmatrix | Beside | Which takes |\n|---|---|---|---|")
    row(
        "`--help`",
        timed(*BUILDMATRIX, "--help", repeats=9),
        "`nox --help`",
        timed(sys.executable, "-m", "nox", "--help", repeats=9),
    )
    flags = "".join(f'f{n} = {{ cxx = "-DN={n}" }}\n' for n in range(500))
    archs = "".join(f'a{n} = "8.0;{n}.0"\n' for n in (9, 10, 11, 12))
    compilers = [f"gcc@{n}" for n in range(11, 16)]
    (folder / "buildmatrix.toml").write_text(
        f"schema = 1\n[project]\n[matrix]\ncompiler = {compilers}\n[matrix.archs]\n{archs}[matrix.flags]\n{flags}"
    )
    plan = [*BUILDMATRIX, "plan", folder]
    row(
        "`plan`, 10,000 variants",
        timed(*plan, repeats=5),
        "`plan` of the example",
        timed(*plan[:-1], "example", repeats=5),
    )
    for count in (10_000, 100_000):
        files = [folder / f"{count}/{side}.json" for side in ("old", "new")]
        files[0].parent.mkdir()
        for seed, path in enumerate(files):
            apart(write_results, path, count, seed)
        ours = timed(*BUILDMATRIX, "compare", *files, "--format", "markdown", codes=(1,), repeats=3)
        peer = [
            Path(sys.executable).with_name("pytest-benchmark"),
            "compare",
            "--columns=median",
            "--group-by=fullname",
        ]
        if count == 10_000:
            row(f"`compare`, {count:,} a side", ours, "`pytest-benchmark compare`", timed(*peer, *files))
        else:
            row(
                f"`compare`, {count:,} a side",
                ours,
                "parsing the JSON",
                timed(sys.executable, "-c", LOAD_JSON, files[0].parent),
            )
    apart(write_shards, folder)
    size = f"{VARIANTS} variants, {BENCHMARKS} benchmarks, {BLOCKS} to {BLOCKS_FOR_WORSE} processes each"
    shards = sorted((folder / "shards").iterdir())
    built = timed(*BUILDMATRIX, "merge", *shards, "--out", folder / "built")
    row(
        f"`merge` of {SHARDS} shards, {VARIANTS} builds",
        built,
        "parsing the JSON",
        timed(sys.executable, "-c", LOAD_JSON, *shards),
    )
    floor = timed(sys.executable, "-c", LOAD_JSON, folder / "timed")
    merged = timed(*BUILDMATRIX, "merge", folder / "timed", "--out", folder / "merged")
    row(f"`merge` and report, {size}", merged, "parsing the JSON", floor)
    comment = (folder / "merged/comment.md").read_text()
    print(f"\nThe comment has {len(comment):,} characters, and starts:\n\n{comment[:700]}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
