"""Runs made up in memory, for the tests of logic that comes after the run folder."""

from buildmatrix.binary.facts import Binary
from buildmatrix.judge.budgets import budgets_of
from buildmatrix.matrix.recipe import Gate
from buildmatrix.results.folder import Run
from buildmatrix.results.records import Build, Cell, Command, Entry, Machine, Manifest, Outside, Process

MACHINE = Machine(cpu="cpu", cores=2, memory=8 << 30, kernel="Linux", identity="here")
TEST = "test_a.py::test_one"


def command(name, seconds, identity=None, memory=1 << 28, **fields):
    """Return a compile of one file, or a link if it has no name."""
    defaults = {"role": "host", "program": "c++", "arguments": [name], "exit_code": 0, "is_replayable": True}
    costs = {"seconds": seconds, "peak_memory": memory, "largest_process": memory}
    return Command(sources=[name] if name else [], identity=identity, **defaults | costs | fields)


def build(key, size=1000, seconds=10.0, **fields):
    """Return a good build with one artifact. With `commands`, `seconds` is its time outside them."""
    artifacts = [Binary("lib.so", size, {"host code": size})]
    commands = fields.get("commands", [])
    defaults = {
        "status": "ok", "artifacts": artifacts, "machine": MACHINE, "outside": Outside(cpu=seconds), "timed_by": "",
        "seconds": seconds + sum(each.seconds for each in commands),
        "peak_memory": max((each.peak_memory for each in commands), default=1 << 28),
    }  # fmt: skip
    return Build(variant=key, **defaults | fields)


def made_run(kind="gate", gate=None, **manifest):
    """Return a run of one variant against its base, both built and neither timed."""
    entries = [Entry(key="base/v", id="v", label="v", side="base"), Entry(key="v", id="v", label="v")]
    fields = {"entries": entries, "pairs": [("base/v", "v")], "baseline": "v"} | manifest
    described = Manifest(
        kind=kind, project="p", tool_version="0", started="", command="buildmatrix", backend="local", fingerprint="",
        budgets=budgets_of(Gate.model_validate(gate or {})), **fields,
    )  # fmt: skip
    return Run(described, {entry.key: build(entry.key) for entry in described.entries})


def measure(run, key, cells, blocks=20, machine=MACHINE, **fields):
    """Add the same cells to each of some blocks, and return the run. A float stands for a runtime."""
    cells = {test: Cell(status="ok", runtime=cell) if isinstance(cell, float) else cell for test, cell in cells.items()}
    fields = {"collected": list(cells)} | fields
    run.processes += [
        Process(variant=key, block=block, block_seconds=1, cells=cells, machine=machine, **fields)
        for block in range(1, blocks + 1)
    ]
    return run


def holds(read, stored):
    """Whether nothing stored was lost or changed. Later releases may add fields."""
    if isinstance(stored, dict):
        return all(key in read and holds(read[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        added = read[len(stored) :]  # a kernel is an array, so its new fields come last
        return len(read) >= len(stored) and not any(added) and all(map(holds, read, stored))
    return read == stored
