"""Histories made up in memory, for the tests of the page and for its benchmark."""

import hashlib
import random
from datetime import UTC, datetime, timedelta

from buildmatrix.results.history import History
from buildmatrix.results.nights import Commit, Night, RaisedSignal, Reading, TrackedVariant

START = datetime(2024, 1, 1, tzinfo=UTC)


def commit(number, subject=None):
    digest = hashlib.sha1(str(number).encode()).hexdigest()
    date = (START + timedelta(days=number)).isoformat()
    return Commit(hash=digest, date=date, subject=subject or f"Change {number}")


def variant(id="v", times=None, size=1000, **fields):
    """`times` gives a Reading, or the tuple for one, for each benchmark."""
    readings = {"runtime": {name: Reading(*reading) for name, reading in times.items()}} if times else {}
    defaults = {"was": id, "status": "ok", "readings": readings, "size_parts": {"host code": size} if size else {}}
    return TrackedVariant(id=id, size=size, **defaults | fields)


def night(number, variants, reference=None, **fields):
    defaults = {"commit": commit(number), "benchmarks": {}, "signals": [], "project": "project", "machine": "cpu"}
    return Night(
        id=f"{number:05}", tool_version="0", measured=START + timedelta(days=number), depth=number, variants=variants,
        reference=None if reference is None else f"{reference:05}", **defaults | fields,
    )  # fmt: skip


def slowdown(number, variant, name, **fields):
    culprit = commit(number, fields.pop("subject", None))
    return RaisedSignal(
        variant=variant, metric="runtime", name=name, base=1e-3, head=1.3e-3, ratio=1.3,
        cause="commit", good=commit(number - 1).hash, bad=culprit.hash, commit=culprit, **fields,
    )  # fmt: skip


def stored(path, nights):
    history = History(path)
    history.prepare()
    for one in nights:
        history.add(one, f"The report of {one.id}.\n")
    return history


def long_history(nights, variants, benchmarks):
    """Yield noisy nights, with a slowdown every 40th and a slower machine half-way."""
    noise = random.Random(0)
    names = [f"test_ops.py::test_op_{number}[4096]" for number in range(benchmarks)]
    costs, reference = {name: noise.uniform(1e-5, 1e-2) for name in names}, None
    for number in range(nights):
        slowed = names[number // 40 % benchmarks] if number % 40 == 39 else None
        costs = {name: cost * (1.3 if name == slowed else 1) for name, cost in costs.items()}
        records = []
        for index in range(variants):
            times = {}
            for name, cost in costs.items():
                ratio = round(noise.gauss(1.3 if name == slowed else 1, 0.01), 4)
                value = float(f"{cost * (1 + index / 10) * (2 if number > nights / 2 else 1):.5g}")
                times[name] = (value, ratio, round(ratio - 0.02, 4), round(ratio + 0.02, 4)) if number else (value,)
            parts = {"host code": 10**6, "device code sm_80": 4 * 10**6 + number * 99, "device code sm_90": 5 * 10**6}
            cover = {"T4": "none", "A100": "native", "H100": "native", "B200": "jit"}
            record = variant(f"cuda13-{index}", times, sum(parts.values()), size_parts=parts, cover=cover)
            record.readings["build_time"] = {"total": Reading(300.0, round(noise.gauss(1, 0.03), 4))}
            records.append(record)
        signals = [slowdown(number, record.id, slowed) for record in records] if slowed else []
        digests = {name.partition("[")[0]: f"{index:016x}" for index, name in enumerate(names)}
        is_reference = bool(slowed) or not number
        yield night(number, records, reference, signals=signals, benchmarks=digests, is_reference=is_reference)
        reference = number if is_reference else reference
